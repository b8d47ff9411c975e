"""What onnxlab knows about each execution provider."""
