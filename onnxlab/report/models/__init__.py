"""Reports on model files: an inspection, a diff of two graphs, and an export."""
