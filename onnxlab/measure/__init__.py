"""Runs probes, interleaves them, and turns their timings into results."""
