"""Stored results as the pages show them, across runs. This feature has no routes of its own.

- `latest_results`: the latest result of each model, pool and configuration, for the Lab page.
- `side_by_side`: compares any two models, pools or configurations, for the Compare page.
"""
