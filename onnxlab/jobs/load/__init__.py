"""Load tests: concurrent streams, random arrivals, changing shapes and long runs.

They follow a benchmark's rounds, and filter nothing out. Each test is a generator that says what
one cell does next, and `turns.py` lets the generators of all cells take turns.
"""
