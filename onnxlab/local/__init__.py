"""The Python API: measures on this machine, with no server."""
