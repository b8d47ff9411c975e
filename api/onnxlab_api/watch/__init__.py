"""Watches each name's latency and tracked metrics over time, and alerts when they change.

A *series* is the figures of one name in one configuration on one pool, and each result in it is a
*point*. A *change point* is a step in one metric of a series, which is first suspected and then
confirmed or dismissed. A *watch run* measures a baseline again, to add points.

- `routes`, `service`, `wording`: series as documents and in words.
- `identity`: which series a result belongs to.
- `points`: adds the points of a run that has ended.
- `reading`: a series' latest points, and the events between them.
- `review`, `exact_steps`, `losses`: find steps, and cells that no longer run.
- `new_versions`: what checks have measured between two points.
- `runtime_changes`: compares a new onnxruntime with the one before.
- `alerting`: turns confirmed change points into alerts.
- `schedules`, `remeasuring`: when watch runs are due, and queuing them.
- `upgrades`: compares every baseline on two runtimes, when a user asks for that.
"""
