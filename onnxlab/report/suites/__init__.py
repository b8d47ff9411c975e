"""Reports on a suite: its summary, and that summary in each format."""
