"""The `onnxlab` command."""
