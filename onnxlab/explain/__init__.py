"""Explains where a model's time goes and why it changed: profiles, diffs, causes and advice."""
