"""Thin HTTP callers of the lab's rules."""
