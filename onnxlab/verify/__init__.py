"""Checks that outputs are right, as pure functions of graphs and arrays."""
