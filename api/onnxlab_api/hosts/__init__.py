"""The hosts that have joined the lab."""
