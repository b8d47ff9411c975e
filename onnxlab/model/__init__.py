"""Model files: what belongs to one, whether it is sound, and what is in it."""
