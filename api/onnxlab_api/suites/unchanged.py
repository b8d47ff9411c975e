"""Decides which models of a suite need no check, since an earlier one stands for it.

In doubt a model is measured, which costs time but is never wrong.
"""

from typing import Any

from sqlalchemy.orm import Session

from onnxlab.schema.document import Notice
from onnxlab.schema.samples import SampleFiles, SampleSet
from onnxlab.schema.spec import Spec
from onnxlab_api.gate import commits, names, rechecks
from onnxlab_api.suites.entries import Entry
from onnxlab_db.tables import VersionRow

_OF_THE_QUEUE = {"priority", "wait_s", "effort", "profile"}
"""The keys of a spec that say how a verdict is reached, and not which."""
_OF_A_CHANGE = {"threshold_pct", "max_increase_pct", "max_drift", "strict"}
"""The keys that judge a difference from the baseline, of which the baseline itself has none."""
_INHERITED: dict[object, str] = {"fail": "failed", "error": "could not be measured"}


def samples_of(check: VersionRow) -> SampleSet | None:
    return SampleSet(**check.run.real_samples) if check.run.real_samples else None


def _contents(files: SampleFiles | None) -> object:
    """Return samples without their names, which hold that of the folder of a CI job's checkout."""
    unnamed: Any = {key: {"__all__": {"name"}} for key in ("inputs", "expected")}
    unnamed |= {"labels": {"name"}, "tokenizer": {"name"}}
    return files.model_dump(exclude=unnamed) if files else None


def _asks_the_same(
    check: VersionRow, spec: Spec, samples: SampleFiles | None, ignored: set[str]
) -> bool:
    had, earlier = samples_of(check), Spec.model_validate(check.run.spec)
    same_spec = earlier.model_dump(exclude=ignored) == spec.model_dump(exclude=ignored)
    return same_spec and _contents(had.files if had else None) == _contents(samples)


def samples_as_read_by(check: VersionRow, spec: Spec, files: SampleFiles) -> SampleSet | None:
    """Return a check's samples, if reading `files` for its model and `spec` would give the same."""
    had = samples_of(check)
    same = had and had.files == files
    return (
        had if same and _asks_the_same(check, spec, files, _OF_THE_QUEUE | _OF_A_CHANGE) else None
    )


def _has_new_pin(session: Session, version: VersionRow, check: VersionRow) -> bool:
    """Return whether a version must be held to a pin that its check did not measure."""
    pin = names.pinned(session, version.name, version.target_branch)
    if not (pin and commits.is_built_on(session, version, pin)):
        return False
    return pin.run.model_id not in {
        check.run.model_id,
        *(each.model_id for each in check.run.rivals),
    }


def _may_move_baseline(session: Session, new: VersionRow) -> bool:
    """Return whether a landing may undo the branch's newest version, as after a force push."""
    newest = commits.newest(session, new)
    if newest is None or newest is new.previous:
        return False
    same = (newest.run.model_id, newest.approved) == (new.run.model_id, True)
    return not (same or new.built_commit in commits.ancestry_of(newest).contained)


def _can_be_carried_on(check: VersionRow, new: VersionRow) -> bool:
    """Return whether a check that has not passed can give its outcome to a later commit too."""
    if check.original.built_commit == new.built_commit:  # Whoever runs a job again wants that.
        return False
    if new.run.transient and (check.run.gate is None or check.original.recheck_due_at):
        return False  # A command's own lab would never come to a verdict on it.
    return check.run.gate is None or check.run.gate["outcome"] != "error"


def entry_if_unchanged(
    session: Session, new: VersionRow, spec: Spec, samples: SampleFiles | None, *, lands: bool
) -> Entry | None:
    """Return the entry for a version that is not stored, or None if it has to be checked."""
    commits.link(session, new)
    if not ((version := new.previous) and commits.has_unchanged_model(new)):
        return None
    if lands and _may_move_baseline(session, new):
        return None
    checks = rechecks.checks_of(session, version)
    check = next((each for each in reversed(checks) if each.run.gate), version)
    inherits = not lands and commits.baseline_left_by(version) is not None
    passes = version.approved or inherits
    ignored = _OF_THE_QUEUE | (_OF_A_CHANGE if passes else set())
    if not _asks_the_same(check, spec, samples, ignored):
        return None
    if (lands and _has_new_pin(session, version, check)) or not (
        passes or _can_be_carried_on(check, new)
    ):
        return None
    entry = Entry(name=version.name.name, run=check.run_id, unchanged=True)
    entry.decided_by_run, entry.stands_on = not passes, version.run_id
    since = f"It is unchanged since {commits.label(version)}"
    if not passes:
        entry.note = Notice(code="earlier_verdict", message=f"{since}, whose verdict stands.")
    elif not version.approved and (fate := _INHERITED.get((check.run.gate or {}).get("outcome"))):
        message = f"{since}, where it {fate}. That does not count against this change."
        entry.note = Notice(code="inherited", message=message)
    return entry
