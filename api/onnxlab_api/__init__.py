"""The HTTP API, with one folder for each feature. Only `web/` and the routes speak HTTP."""
