"""Load tests: concurrent streams, random arrivals, changing shapes and long runs.

They time one cell at a time, with no turns and nothing filtered out, after a benchmark's rounds.
"""
