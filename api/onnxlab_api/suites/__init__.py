"""Suites: the checks of many names at one commit, with one outcome.

A model that has changed gets an ordinary check, so baselines, approvals, alerts and rechecks know
nothing of suites. One that has not gets no run and no version, only an *entry* in its suite.

- `routes`, `forms`: the REST API, and a suite that is sent as a form.
- `submission`: queues the checks of the models that have changed.
- `entries`: what a suite stores of each model.
- `unchanged`: decides which models need no check.
- `history`: keeps the order of commits whole, although unchanged models leave no version.
- `service`: reads, waits for, cancels and accepts a suite.
"""
