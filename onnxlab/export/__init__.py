"""Exports a PyTorch model to ONNX, on the user's own machine. No server imports this."""
