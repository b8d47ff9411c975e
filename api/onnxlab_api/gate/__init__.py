"""The CI gate: checks, and the baselines and approvals that they are held against.

A *name* stands for a model as it changes, and each check of it adds a *version*. A version has
*landed* if it is on its target branch. A check's *references* are the versions that it is compared
with: the `base`line, the `head` that it was built on, and a `pinned` one. `onnxlab.gate` decides
the outcome, and this package keeps the history that the decision needs.

- `routes`, `service`: submit comparisons and checks.
- `names`: names with their policies, pins and lists of versions.
- `name_routes`, `name_changes`, `joining`: rename, archive and remove names.
- `commit_checks`, `badges`: how a commit stands across its models, and a name on its branch.
- `commits`: puts versions in the order of their commits.
- `references`: chooses what a check is compared with.
- `baselines`: moves the baseline after a verdict.
- `acceptance`, `approvals`: accept a slowdown, and follow it until its change lands.
- `rechecks`: decides when the lab must check a landed version again.
- `notes`: the remarks that a check's report has besides its verdict.
"""
