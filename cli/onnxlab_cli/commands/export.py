def export() -> None:
    """Turn a PyTorch model into ONNX."""
