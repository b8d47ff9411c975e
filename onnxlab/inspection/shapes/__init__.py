"""Traces the shapes of a model's tensors at given inputs, with the rules for each kind of node."""
