"""Puts a lab together and serves it: for good, or for the duration of one command."""
