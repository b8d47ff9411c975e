"""Reports on what a lab holds: hosts, runs, named models, series, alerts and tokens."""
