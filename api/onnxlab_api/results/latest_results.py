"""Keeps and finds the latest result of each model, pool, set of inputs and configuration."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, Text, cast, select
from sqlalchemy.orm import Session

from onnxlab.jobs.kinds import KINDS
from onnxlab.providers.catalog import CPU
from onnxlab.report.lab.hardware import hardware_label
from onnxlab.schema.input_plan import InputPlan
from onnxlab.schema.latest_results import LatestResult
from onnxlab.schema.metrics import COMPARED_METRICS
from onnxlab.schema.quality import by_labels
from onnxlab.schema.results import METHOD_VERSION, Environment, Figures, Measurement, Result
from onnxlab.schema.runtimes import is_kept
from onnxlab.schema.wording import is_tie
from onnxlab_api.context import Lab
from onnxlab_api.runs import repeats
from onnxlab_api.watch import identity
from onnxlab_db.database import now, upsert
from onnxlab_db.tables import FilterValueRow, LatestResultRow, ModelRow, RunRow


@dataclass(frozen=True)
class Filters:
    """The Lab page's filters. Each field is a column of the table, and None lets any value pass."""

    provider: str | None = None
    level: str | None = None
    precision: str | None = None
    batch: int | None = None

    def conditions(self) -> list[ColumnElement[bool]]:
        """Return the filters as SQL. Results of an earlier method of measuring never pass."""
        given = {key: value for key, value in asdict(self).items() if value is not None}
        chosen = [getattr(LatestResultRow, key) == value for key, value in given.items()]
        return [LatestResultRow.method_version == METHOD_VERSION, *chosen]


def summarize_results(
    run_id: str, results: list[Result], plan: InputPlan, environment: Environment, at: datetime
) -> Iterator[LatestResult]:
    """Yield one attempt's results in the short form that is kept for the Lab page.

    A provider that the host lacks is left out, as that says nothing about the model.
    """
    scenarios = {scenario.name: scenario for scenario in plan.scenarios}
    for result in results:
        if result.state == "unavailable" or not (scenario := scenarios.get(result.scenario)):
            continue
        configuration, on_cpu = identity.conditions_of(result), result.provider == CPU
        yield LatestResult(
            **dict(configuration),
            **{key: getattr(result, key) for key in Figures.model_fields if key != "quality"},
            quality=[*filter(None, [by_labels(result.quality)])],
            model=result.model,
            pool=environment.host.pool,
            hardware=hardware_label(environment.host),
            inputs=identity.hashed(identity.fed_inputs(scenario), result.real_samples),
            setting=identity.hashed(configuration.session_identity),
            run=run_id,
            result=result.id,
            host=result.host,
            at=at,
            version=result.runtime.version,
            precision=result.outputs.precision if result.outputs else None,
            energy_mj=result.energy_per_call_mj,
            energy_of="CPU packages" if on_cpu else "GPU board",
            outputs=result.outputs.verdict if result.outputs else None,
            warnings=[warning.code for warning in result.warnings],
            error=result.error,
        )


def _add_filter_values(session: Session, project_id: int, made: Collection[LatestResult]) -> None:
    values = ((key, getattr(each, key)) for each in made for key in asdict(Filters()))
    if found := sorted({(key, str(value)) for key, value in values if value is not None}):
        rows = [{"project_id": project_id, "key": key, "value": value} for key, value in found]
        session.execute(upsert(session, FilterValueRow).on_conflict_do_nothing(), rows)


def _lock(session: Session, models: Iterable[ModelRow]) -> None:
    """Wait for any other completion that is storing results of these models."""
    query = select(ModelRow.id).where(ModelRow.id.in_([each.id for each in models]))
    session.execute(query.order_by(ModelRow.id).with_for_update(key_share=True))


def _with_verdicts(every: Iterable[LatestResult], found: Measurement) -> Iterator[LatestResult]:
    """Add what the run concluded about its own cells, so that the Lab page agrees with it."""
    compared = {
        each.candidate: each
        for each in found.comparisons
        if each.against is None and COMPARED_METRICS[each.metric].timed
    }
    for each in every:
        each.recommended = bool(found.tuning and found.tuning.winner == each.result)
        if comparison := compared.get(each.result):
            each.compared_with = comparison.base
            each.tied = is_tie(comparison)
        yield each


def _is_kept(row: LatestResultRow, new: LatestResult, method_version: int) -> bool:
    """Return whether the stored result stays: a disturbed time does not replace a clean one.

    Wrong outputs do replace it, whatever else the host was doing.
    """
    if not new.disturbed or row.method_version != method_version:
        return False
    return LatestResult.model_validate(row.document).counts


def _store(
    session: Session, model: ModelRow, new: LatestResult, method_version: int
) -> LatestResultRow:
    key = {"model_id": model.id, **new.model_dump(include={"pool", "inputs", "copies", "setting"})}
    if (row := session.get(LatestResultRow, key)) is None:
        session.add(row := LatestResultRow(**key))
    elif _is_kept(row, new, method_version):
        return row
    row.method_version, row.document = method_version, new.model_dump(mode="json")
    for column in ("at", *asdict(Filters())):
        setattr(row, column, getattr(new, column))
    return row


def record(session: Session, run: RunRow, found: Measurement) -> None:
    """Store a measurement's results as the latest, and plan a repeat of those disturbed."""
    if found.bisection or any(is_kept(result.runtime.name) for result in found.results):
        return  # A version of onnxruntime that is no longer in use says nothing of today.
    given = run.model, *(reference.model for reference in run.rivals)
    models = {each.digest: each for each in given}
    if built := [each.manifest.id for each in found.variants if each.manifest]:
        query = select(ModelRow).filter_by(project_id=run.project_id)
        models |= {
            each.digest: each for each in session.scalars(query.where(ModelRow.digest.in_(built)))
        }
    _lock(session, models.values())
    for model in given:
        model.listed |= not KINDS[run.kind].of_version
    every = summarize_results(run.id, found.results, found.inputs, found.environment, now(session))
    known = (each for each in _with_verdicts(every, found) if each.model in models)
    # A model that is held against itself gives each cell twice, and the undisturbed one is kept.
    made = {(s.task, s.setting): s for s in sorted(known, key=lambda s: not s.disturbed)}.values()
    _add_filter_values(session, run.project_id, made)
    disturbed = []
    for each in made:
        models[each.model].measured_at = each.at
        row = _store(session, models[each.model], each, found.environment.method_version)
        row.disturbed_run_id = row.repeat_at = None
        disturbed += [row] * each.disturbed
    repeats.plan_repeat(session, run, found.environment.host.pool, disturbed)


def of_models(
    lab: Lab, project_id: int, models: Collection[str], filters: Filters | None = None
) -> list[LatestResult]:
    """Return the latest results of the models with these ids."""
    query = select(cast(LatestResultRow.document, Text), LatestResultRow.repeat_at)
    query = query.join(ModelRow)
    query = query.where(ModelRow.project_id == project_id, ModelRow.digest.in_(models))
    query = query.where(*(filters or Filters()).conditions())
    with lab.database.read() as session:
        rows = session.execute(
            query.order_by(LatestResultRow.inputs, LatestResultRow.setting)
        ).all()
    found = []
    for document, repeat_at in rows:
        found.append(latest := LatestResult.model_validate_json(document))
        latest.will_be_repeated = bool(repeat_at) and lab.repeat_disturbed
    return found


def filter_choices(lab: Lab, project_id: int) -> dict[str, list[str]]:
    """Return the values that each field of `Filters` has had in a project."""
    query = select(FilterValueRow.key, FilterValueRow.value).filter_by(project_id=project_id)
    with lab.database.read() as session:
        rows = session.execute(query).all()
    rows = sorted(rows, key=lambda row: row.value.zfill(20 * (row.key == "batch")))
    return {key: [row.value for row in rows if row.key == key] for key in asdict(Filters())}
