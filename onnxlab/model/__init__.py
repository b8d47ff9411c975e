"""Opens models: finds their files, checks them, and reads them into one graph."""
