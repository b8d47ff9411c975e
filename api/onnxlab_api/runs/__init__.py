"""A run from its submission to its results.

A *run* has one *job* for each pool of like hosts, and a job has one *attempt* for each time that a
worker claims it. A worker holds its attempt by a *lease*, which it must keep renewing.

In the order in which a run meets them:

- `routes`, `submission`, `idempotency`: admit a run, once. `placement` splits it into jobs.
- `queue`, `dispatch`, `offer_rounds`: order the waiting jobs, and offer them to idle hosts.
- `waits`: why a job has not started, and when it gives up.
- `attempts`, `job_requests`: a worker claims a job, and hands in its results.
- `states`, `conclusion`: end jobs and runs, and decide the gate.
- `service`, `search`, `result_lists`, `documents`, `profiles`, `bug_reports`: read runs and their
  results back.

`reaper` recovers from lost workers and messages, `repeats` measures disturbed results again,
`events` tells the log and waiting clients what happened, and `locks` says which of these steps may
run side by side.
"""
