"""Finds and installs builds of onnxruntime, and starts and supervises probes in them."""
