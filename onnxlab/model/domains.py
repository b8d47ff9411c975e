"""The names of the operator domains that ONNX itself defines."""

STANDARD = "ai.onnx"
"""The full name of the standard domain, which files mostly leave empty."""
ML = "ai.onnx.ml"
