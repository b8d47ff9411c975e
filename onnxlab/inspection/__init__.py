"""What is in a model, what it costs and what will hurt, worked out without running it."""
