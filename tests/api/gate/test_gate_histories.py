"""Random histories of a team's work, against what the gate promises. HISTORIES sets how many,
HISTORY_STEPS how long and HISTORIES_SEED which.

A model's speed is a *level*: each one up is 25% slower, far past the threshold."""

import contextlib
import math
import os
import sys
from dataclasses import dataclass, field

import hypothesis
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from onnxlab.errors import InputError
from onnxlab_api.gate import acceptance
from onnxlab_api.results import latest_results
from onnxlab_api.runs import dispatch
from onnxlab_api.runs import service as run_service
from onnxlab_api.watch import points
from tests.api.team import TeamLab

STEP = 1.25
QUIET, NOISY = 0.005, 0.6
CHANGES = st.sampled_from([1, -1, None, 0, 2, -2])
"""In levels. None leaves the model's bytes as they are."""
PICKS = st.integers(0, 5)


def pick(items, number):
    """Counting back from the newest."""
    return items[-1 - number % len(items)]


@dataclass(eq=False)
class Pull:
    number: int
    change: int | None
    head: "Commit"
    merged: bool = False
    allowed: int = 0
    """The levels that were accepted."""


@dataclass(eq=False)
class Commit:
    hash: str
    time: int
    parents: list["Commit"]
    level: int
    model: str
    merges: Pull | None = None
    accepted: bool = False
    arrived: bool = False

    @property
    def line(self):
        """It and its first parents."""
        return [self, *self.parents[0].line] if self.parents else [self]


@dataclass(eq=False)
class Job:
    """One of CI's."""

    built: Commit
    origin: dict = field(default_factory=lambda: {"branch": "main"})
    pull: Pull | None = None
    fair: bool = False
    """The lab had all that it needs to tell the job's own change from its branch's."""


class Team(RuleBasedStateMachine):
    def __init__(self, lab):
        super().__init__()
        lab.start_over()
        self.lab, self.commits, self.pulls, self.on_the_way, self.jobs = lab, {}, [], [], {}
        self.main, self.accepted_models = [self.commit([], 0)], {}

    def commit(self, parents, change, merges=None):
        level = (parents[0].level if parents else 0) + (change or 0)
        model = parents[0].model if change is None else self.lab.model(10 * STEP**level)
        number = len(self.commits)
        self.commits[f"c{number}"] = Commit(f"c{number}", number, parents, level, model, merges)
        return self.commits[f"c{number}"]

    def merge_onto(self, parent, pull, squash):
        return self.commit([parent] if squash else [parent, pull.head], pull.change, pull)

    def what_git_knows(self, commit):
        seen = commit.line[:1] if self.clone == "shallow" else commit.line
        merged = (each for each in seen if each.merges)
        return {
            "parents": [each.hash for each in commit.parents],
            "ancestors": [each.parents[0].hash for each in seen if each.parents],
            "merges": [c.parents[1].hash if c.parents[1:] else c.merges.number for c in merged],
            "commit_time": 1 if self.clone == "whole, with one time" else commit.time + 1,
        }

    def send(self, job):
        built = job.built
        fields = {"model": built.model, "commit": built.hash, **self.what_git_knows(built)}
        self.jobs[self.lab.submit(**fields | job.origin)] = job
        if job.pull:
            fork = next(each for each in built.line[1:] if each in self.main)
            in_queue = "merge_queue" in job.origin
            job.fair = fork.arrived and (not in_queue or fork is self.main[-1])
        else:
            built.arrived = True

    def run_ci(self, job, delayed):
        self.on_the_way.append(job) if delayed else self.send(job)

    def land(self, commit, ci):
        self.main.append(commit)
        if ci != "skipped":
            self.run_ci(Job(commit), ci == "late")

    @initialize(
        clone=st.sampled_from(["whole", "shallow", "whole, with one time"]), late=st.booleans()
    )
    def begin(self, clone, late):
        self.clone, first = clone, self.main[0]
        if late:
            self.on_the_way.append(Job(first))
        else:
            self.lab.remember("first commit", lambda: (self.send(Job(first)), self.work_off()))
            first.arrived = True

    CI = st.sampled_from(["at once", "late", "at once", "late", "skipped"])

    @rule(burst=st.lists(st.tuples(CHANGES, CI), min_size=1, max_size=3))
    def push(self, burst):
        for change, ci in burst:
            self.land(self.commit(self.main[-1:], change), ci)

    @rule(fork=PICKS, change=CHANGES, trial_merge=st.booleans(), accept=st.booleans())
    def open_a_pull_request(self, fork, change, trial_merge, accept):
        head = self.commit([pick(self.main, fork)], change)
        self.pulls.append(pull := Pull(len(self.pulls) + 1, change, head))
        built = self.merge_onto(self.main[-1], pull, squash=False) if trial_merge else head
        origin = {"pull_request": pull.number, "commit": head.hash, "built_commit": built.hash}
        self.send(Job(built, origin, pull))
        if accept:
            self.work_off()
            self.accept_run([*self.jobs][-1])

    def unmerged(self):
        return [pull for pull in self.pulls if not pull.merged]

    @precondition(unmerged)
    @rule(which=PICKS, squash=st.booleans(), ci=CI)
    def merge(self, which, squash, ci):
        (pull := pick(self.unmerged(), which)).merged = True
        self.land(self.merge_onto(self.main[-1], pull, squash), ci)

    def mergeable(self):
        return [pull for pull in self.unmerged() if (pull.change or 0) <= pull.allowed]

    @precondition(mergeable)
    @rule(squash=st.booleans(), backwards=st.booleans(), lands=st.booleans(), ci=CI)
    def use_the_merge_queue(self, squash, backwards, lands, ci):
        """Its entries land with one push, so only the last is checked on the target branch."""
        entries = self.main[-1:]
        for pull in self.mergeable()[:3]:
            entries.append(self.merge_onto(entries[-1], pull, squash))
        for entry in entries[:0:-1] if backwards else entries[1:]:
            origin = {"pull_request": entry.merges.number, "merge_queue": True}
            self.send(Job(entry, origin, entry.merges))
        self.work_off()
        for entry in entries[1:] if lands else ():
            entry.merges.merged = True
            self.land(entry, ci if entry is entries[-1] else "skipped")

    @precondition(lambda self: self.on_the_way)
    @rule(which=PICKS)
    def arrive(self, which):
        self.on_the_way.remove(job := pick(self.on_the_way, which))
        self.send(job)

    @rule(which=PICKS)
    def rerun(self, which):
        if (commit := pick(self.main, which)).arrived:
            self.send(Job(commit))

    @rule(which=PICKS, ends=st.booleans(), noisy=st.booleans())
    def start_a_job(self, which, ends, noisy):
        queued = self.lab.queued()
        turn = which % len(queued) if queued else 0
        if any(map(self.lab.start, queued[turn:] + queued[:turn])) and ends:
            self.end_a_job(0, noisy)

    @precondition(lambda self: self.lab.running)
    @rule(which=PICKS, noisy=st.booleans())
    def end_a_job(self, which, noisy):
        run = self.lab.finish(pick([*self.lab.running], which), NOISY if noisy else QUIET)
        if (job := self.jobs.get(run)) and job.pull and job.fair and not noisy:
            self.judge_pull_request(job, self.get(run))

    @rule(noisy=st.sampled_from([False, False, True]))
    def let_the_hosts_work(self, noisy):
        self.work_off(noisy)

    @rule()
    def let_time_pass(self):
        self.lab.let_time_pass()

    @rule(which=PICKS)
    def cancel(self, which):
        if unfinished := [c for c in self.lab.checks() if not (c.outcome or c.recheck)]:
            run = pick(unfinished, which).run
            run_service.cancel_run(self.lab.lab, self.lab.caller.project_id, run)

    @rule(which=PICKS)
    def accept(self, which):
        if failed := [each for each in self.lab.checks() if each.outcome == "fail"]:
            self.accept_run(pick(failed, which).run)

    def accept_run(self, run):
        with contextlib.suppress(InputError):  # As for a pass, or a change that has been merged.
            found = acceptance.accept_run(self.lab.lab, self.lab.caller, run, "It is worth it.")
            if (job := self.jobs.get(run)) and job.pull:
                size = max(each.up_to_pct for each in found.gate.acceptance.allowances)
                job.pull.allowed = max(job.pull.allowed, round(math.log(1 + size / 100, STEP)))
                self.accepted_models[job.built.model] = job.pull.allowed
            else:
                self.commits[found.version.commit].accepted = True

    def get(self, run):
        return run_service.get_run(self.lab.lab, self.lab.caller.project_id, run)

    def work_off(self, noisy=False):
        while self.lab.running or self.lab.queued():
            assert self.lab.running or any(map(self.lab.start, self.lab.queued())), "A deadlock."
            self.end_a_job(0, noisy)

    # The oracle.

    def judge_pull_request(self, job, run):
        """It fails for its own slowdown, unless that was accepted, and for nothing else."""
        if run.state != "done" or not run.rivals:
            return
        base = self.commits[run.rivals[0].version.commit]
        if (job.pull.change or 0) <= job.pull.allowed:
            assert run.gate.outcome == "pass", run.gate.reasons
        elif job.built.level > base.level:
            assert run.gate.outcome == "fail"

    @invariant()
    def no_commit_is_blamed_that_is_no_slower_than_its_parent(self):
        for _, alert in self.lab.alerts():
            line, clear = self.commits[alert["commit"]].line, alert["after_commit"]
            blamed = line[: line.index(self.commits[clear])] if clear else line[:1]
            assert any(each.level > each.parents[0].level for each in blamed), alert

    def no_slowdown_became_a_baseline_unseen(self):
        checks = [each for each in self.lab.checks() if each.landed or each.recheck]
        base, allowed, failed, same, behind = None, 0, set(), set(), False
        for commit in self.main:
            allowed += commit.merges.allowed if commit.merges else 0
            allowed += self.accepted_models.get(commit.model, 0)
            own = [each for each in checks if each.commit == commit.hash]
            failed |= {commit.model for each in own if each.outcome == "fail"}
            too_slow = base is not None and commit.level > base.level + allowed
            if any(each.approved for each in own):
                assert commit.accepted or not too_slow, commit.hash
                base, allowed, behind = commit, 0, False
            elif own and own[-1].outcome in ("pass", "fail"):
                assert commit.level > base.level or commit.model in same, commit.hash
                assert commit.model in failed or not too_slow, commit.hash
                behind = too_slow
            if own:
                same = {commit.model}
        baselines = [each.commit for each in checks if each.is_baseline]
        assert baselines == ([base.hash] if base else [])
        unresolved = [alert for state, alert in self.lab.alerts() if state == "open"]
        assert all(self.commits[each["commit"]].time > base.time for each in unresolved)
        assert unresolved or not behind

    def teardown(self):
        """Every job arrives in the end, and the hosts fall quiet."""
        if not hasattr(self, "clone") or sys.exception():
            return None
        while self.on_the_way:
            self.arrive(0)
        for _ in range(len(self.commits) + 3):
            self.work_off()
            self.no_commit_is_blamed_that_is_no_slower_than_its_parent()
            self.lab.let_time_pass()
            if not self.lab.queued():
                return self.no_slowdown_became_a_baseline_unseen()
        raise AssertionError("The lab never stops checking again.")


def test_any_history_keeps_the_gates_promises(tmp_path, host, measurement, monkeypatch):
    # These take a fifth of the time, and the gate reads nothing that they write.
    monkeypatch.setattr(latest_results, "record", lambda *_: None)
    monkeypatch.setattr(points, "after_run", lambda *_: None)
    monkeypatch.setattr(dispatch, "_make_offers", lambda *_: [])
    lab = TeamLab(tmp_path, host, measurement)
    settings = hypothesis.settings(
        max_examples=int(os.environ.get("HISTORIES", "300")),
        stateful_step_count=int(os.environ.get("HISTORY_STEPS", "14")),
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    seeded = hypothesis.seed(int(os.environ.get("HISTORIES_SEED", "0")))(lambda: Team(lab))
    run_state_machine_as_test(seeded, settings=settings)
