"""Measures what a host can do, on generated models."""
