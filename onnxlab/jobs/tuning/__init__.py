"""The search for the configuration to ship, and the proof that it beats the defaults."""
