"""The report on a run. `kinds` says which of these modules reports on each kind of run."""
