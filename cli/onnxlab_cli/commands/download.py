def download() -> None:
    """Write a model's files."""
