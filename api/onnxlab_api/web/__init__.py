"""The HTTP plumbing that all routes share.

- `guard`: the middleware that identifies the caller, and limits rates and bodies.
- `name_paths`: the middleware that lets a name in a path hold slashes.
- `dependencies`: the parameters by which a route gets the lab, its caller and a page.
- `uploads`: streams files and forms into the store.
- `submitting`: reads a request for a run.
- `text_fields`: reads a request that has no files, as a form or as JSON.
- `reports`: replies with a run's report.
- `problems`: replies with an error.
"""
