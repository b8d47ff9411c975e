"""Works out what is in a model, what it costs and what will slow it down, without running it."""
