"""The HTTP API. `routes` speaks HTTP; `lab` holds the rules."""
