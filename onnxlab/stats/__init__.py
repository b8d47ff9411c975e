"""Intervals, tail percentiles and verdicts, as pure functions of numbers."""
