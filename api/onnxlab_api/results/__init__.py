"""Finds stored results, and sets them side by side."""
