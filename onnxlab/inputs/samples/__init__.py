"""Real input samples: finding, reading and checking them."""
