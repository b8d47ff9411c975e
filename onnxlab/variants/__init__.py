"""Other forms of a model: simplified, with fixed shapes, or in fewer bits."""
