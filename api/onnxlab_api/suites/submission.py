"""Submits a suite: a check for each model that has changed, all in one transaction."""

import hashlib
import logging
import secrets
from dataclasses import dataclass

from sqlalchemy.orm import Session

from onnxlab.errors import BusyError, InputError, OnnxlabError
from onnxlab.schema.ancestry import MAX_COMMITS
from onnxlab.schema.document import Notice
from onnxlab.schema.manifest import ModelRef
from onnxlab.schema.runs import NewCheck
from onnxlab.schema.samples import SampleSet
from onnxlab.schema.suites import SUITE_ID_PREFIX, NewSuite, NewSuiteModel
from onnxlab_api.access.permissions import Caller
from onnxlab_api.context import Lab
from onnxlab_api.gate import names
from onnxlab_api.gate import service as gate
from onnxlab_api.models import samples
from onnxlab_api.models.service import find_model
from onnxlab_api.runs import idempotency, locks
from onnxlab_api.runs.dispatch import dispatching
from onnxlab_api.runs.submission import await_own_worker
from onnxlab_api.suites import history, unchanged
from onnxlab_api.suites.entries import Entry, entries_of, store_entries
from onnxlab_db.database import now
from onnxlab_db.tables import Json, RunRow, SuiteRow, VersionRow

log = logging.getLogger(__name__)


@dataclass
class _Asked:
    """A model's check, ready to be queued if it is needed."""

    new: NewCheck
    with_policy: NewCheck
    real_samples: SampleSet | None


def _refused(name: str, error: OnnxlabError) -> Entry:
    return Entry(name=name, error=Notice.of(error), is_bad_input=isinstance(error, InputError))


def _real_samples(lab: Lab, project_id: int, new: NewCheck) -> SampleSet | None:
    """Read a check's samples, unless the lab has read the same for this model and spec before."""
    if not (given := samples.files_for(lab, project_id, new)):
        return None
    with lab.database.read() as session:
        name = names.lookup(session, project_id, new.name)
        for baseline in names.baselines(session, name) if name else ():
            if baseline.run.model.digest == new.model and (
                had := unchanged.samples_as_read_by(baseline, new.spec, given)
            ):
                return had
    return samples.validate(lab, project_id, new)


def _ask(lab: Lab, project_id: int, source: NewSuite, model: NewSuiteModel) -> _Asked | Entry:
    if model.error:
        return Entry(name=model.name, error=model.error, is_bad_input=True)
    keys = {key: value for key, value in (*source, *model) if key in NewCheck.model_fields}
    new = NewCheck.model_construct(**keys)  # All of it has been validated, as part of the suite.
    try:
        with_policy = gate.with_policy(lab, project_id, new)
        return _Asked(new, with_policy, _real_samples(lab, project_id, with_policy))
    except InputError as error:
        return _refused(model.name, error)


def _unless_changed(
    lab: Lab, session: Session, caller: Caller, suite: SuiteRow, asked: _Asked
) -> Entry | None:
    """Return the entry of a model that needs no check, or None if it needs one."""
    new = asked.new
    model = find_model(session, suite.project_id, new.model)
    if not (name := names.lookup(session, suite.project_id, new.name)):
        return None
    run = RunRow(model_id=model.id, created_at=suite.created_at, transient=lab.transient)
    version = gate.new_version(caller, new, name.id, run)  # It is never added to the session.
    given = asked.real_samples.files if asked.real_samples else None
    spec = asked.with_policy.spec
    if entry := unchanged.entry_if_unchanged(session, version, spec, given, lands=suite.landed):
        file_name = new.file_name or model.file_name
        entry.model = ModelRef(id=model.digest, file_name=file_name, size_bytes=model.size_bytes)
        entry.name, entry.overrides = new.name, version.overrides
        gate.supersede(session, version, f"the suite {suite.id}")
    return entry


def _queue(lab: Lab, session: Session, caller: Caller, asked: _Asked, shares: int) -> VersionRow:
    with session.begin_nested():  # A refusal leaves nothing behind, and the other checks stay.
        new, with_policy = asked.new, asked.with_policy
        return gate.queue_check(lab, session, caller, new, with_policy, asked.real_samples, shares)


def _check_outdated(
    lab: Lab, session: Session, caller: Caller, suite: SuiteRow, added: dict[str, VersionRow]
) -> None:
    """Check the models that later commits only seemed to leave unchanged, as this one was late."""
    later = [(each, entries_of(each)) for each in history.later_suites(session, suite)]
    for name, version in added.items():
        if not (outdated := [*history.outdated_entries(session, later, name, version)]):
            continue
        first, entry, copied = outdated[0]
        keys = {"name": entry.name, "model": copied.run.model.digest, "spec": entry.overrides}
        new = NewCheck.model_validate(first.source | keys | {"file_name": copied.run.file_name})
        try:
            new_spec = {"spec": names.effective_spec(version.name.policy, entry.overrides)}
            asked = _Asked(new, new.model_copy(update=new_spec), unchanged.samples_of(copied))
            run_id = _queue(lab, session, caller, asked, version.risk_shares).run_id
        except (InputError, BusyError) as error:  # The next commit's suite will measure it.
            log.warning("%s of %s cannot be checked. %s", entry.name, first.id, error.message)
            continue
        for _, each, _ in outdated:
            each.stands_on = each.run = run_id
            each.decided_by_run = True
            message = "An earlier commit that changed it arrived late, so it was checked after all."
            each.note = Notice(code="checked_later", message=message)
    for row, entries in later:
        store_entries(row, entries)


def _require_own_name(session: Session, project_id: int, given: str, listed: set[str]) -> None:
    """Refuse a former name that leads to another model's of the suite, and else claim its name."""
    name = names.lookup(session, project_id, given)
    if name and name.name != given:
        if name.name in listed:
            message = f"{given} was renamed to {name.name}, which the suite has for another model."
            hint = f"List a model once. To use the former name anew: onnxlab names remove {given}"
            raise InputError("name_taken", message, hint)
        listed.add(name.name)


def _entries(
    lab: Lab, session: Session, caller: Caller, suite: SuiteRow, models: list[_Asked | Entry]
) -> list[Entry]:
    entries = {each.name: each for each in models if isinstance(each, Entry)}
    distant, changed = history.distant_ancestors(session, suite), []
    all_asked = [each for each in models if isinstance(each, _Asked)]
    listed = {*entries, *(each.new.name for each in all_asked)}
    for asked in all_asked:
        new, more = asked.new, distant.get(asked.new.name, [])
        new.merges = [*dict.fromkeys([*more, *new.merges])][:MAX_COMMITS]
        try:
            _require_own_name(session, suite.project_id, new.name, listed)
            if entry := _unless_changed(lab, session, caller, suite, asked):
                entries[new.name] = entry
            else:
                changed.append(asked)
        except InputError as error:
            entries[new.name] = _refused(new.name, error)
    added = {}
    for asked in changed:
        try:
            added[asked.new.name] = version = _queue(lab, session, caller, asked, len(changed))
        except (InputError, BusyError) as error:
            entries[asked.new.name] = _refused(asked.new.name, error)
        else:
            entries[asked.new.name] = Entry(name=asked.new.name, run=version.run_id)
    if landed := {name: version for name, version in added.items() if version.landed}:
        _check_outdated(lab, session, caller, suite, landed)
    return [*entries.values()]


def submit_suite(lab: Lab, caller: Caller, new: NewSuite, key: str | None = None) -> str:
    """Queue a check for each model that has changed, and return the suite's id.

    A model that is refused gets an entry that says why, and the others are checked all the same.
    """
    project_id = caller.project_id
    digest = hashlib.sha256(new.model_dump_json().encode()).hexdigest()
    with lab.database.read() as session:
        if earlier := idempotency.repeated(session, SuiteRow, project_id, key, digest):
            return earlier.id
    models = [_ask(lab, project_id, new, each) for each in new.models]
    if lab.transient:
        await_own_worker(lab)
    source: Json = new.model_dump(mode="json", exclude={"name", "models"}, exclude_defaults=True)
    held = locks.of_submission(project_id, *(each.name for each in new.models))
    with dispatching(lab, held) as session:
        if earlier := idempotency.repeated(session, SuiteRow, project_id, key, digest):
            return earlier.id
        suite = SuiteRow(
            id=SUITE_ID_PREFIX + secrets.token_hex(8),
            project_id=project_id,
            name=new.name,
            target_branch=new.target_branch,
            commit=new.commit,
            built_commit=new.built_commit or new.commit,
            landed=new.on_target_branch and caller.advances,
            source=source,
            idempotency_key=key,
            request_digest=digest,
            created_at=now(session),
        )
        store_entries(suite, _entries(lab, session, caller, suite, models))
        session.add(suite)
        return suite.id
