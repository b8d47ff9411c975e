"""Plans valid, meaningful inputs from a model's graph."""
