"""Real inputs, and the outputs expected of them: found, read, and fitted to a model."""
