"""Keeps the processes that parse or run a model away from everything else on the host."""
