"""The hosts that have joined the lab, each through a worker.

- `routes`, `service`: what people do with hosts: list, price, calibrate, drain and remove them.
- `worker_routes`: every route that a worker calls, for its host and for its jobs.
- `enrolment`: a host joins, sends heartbeats and leaves.

Which host gets which job is decided in `onnxlab_api.runs`.
"""
