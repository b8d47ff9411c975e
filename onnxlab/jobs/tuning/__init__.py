"""The search for the settings to ship, and the proof that they beat the defaults."""
