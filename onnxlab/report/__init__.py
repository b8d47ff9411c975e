"""Reports: documents become sections of text and tables, and writers lay those out.

- `table`, `cells` and `sections` are what a report is made of.
- `runs/` builds the report on a run, and `results/` holds the phrases that its parts share.
- `models/` reports on model files, and `lab/` on what a lab holds, such as hosts and alerts.
- `writers/` has one module for each format, and `formats.render` chooses among them.
"""
