"""What the host is, and what disturbed it during a measurement."""
