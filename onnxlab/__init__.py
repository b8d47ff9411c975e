"""Benchmarks and profiles ONNX models. This is the library: no web server, database or queue."""

__version__ = "0.1.0"
