"""Times models: the pilot run, the rounds, and the results that they give."""
