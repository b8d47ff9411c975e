"""Checks, and the versions, baselines and approvals that they are held against."""
