"""The HTTP API and the rules of a lab, with one folder for each feature.

The features are `runs`, `models`, `hosts`, `results`, `gate`, `watch`, `alerts`, `access` and
`monitoring`. Where a feature has them, `routes.py` holds its HTTP routes and `service.py` the
functions that routes and pages call for the feature's main object. Only the routes, `web/` and
`app.py` import FastAPI. `context.py` has the `Lab` that the rules work with, and
`periodic_tasks.py` what a server does by itself.

A function that takes a `Lab` alone opens its own transactions. One that takes a `Session` works in
its caller's, and the caller commits.
"""
