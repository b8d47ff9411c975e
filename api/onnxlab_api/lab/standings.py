"""Keeps, and finds, the latest result of each model on each pool."""

from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, Text, cast, select
from sqlalchemy.orm import Session

from onnxlab.inputs.plan import InputPlan, Scenario
from onnxlab.providers import CPU
from onnxlab.report.alerts import hardware
from onnxlab.results import METHOD_VERSION, Environment, Measurement, Result
from onnxlab.standings import Standing
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.watch import identity
from onnxlab_db.database import now
from onnxlab_db.tables import FacetRow, ModelRow, RunRow, StandingRow

_SETTING = {"runtime", "provider", "level", "threads", "provider_options", "session_options"}


@dataclass(frozen=True)
class Filters:
    provider: str | None = None
    level: str | None = None
    precision: str | None = None
    batch: int | None = None

    def conditions(self) -> list[ColumnElement[bool]]:
        given = {key: value for key, value in asdict(self).items() if value is not None}
        chosen = [getattr(StandingRow, key) == value for key, value in given.items()]
        return [StandingRow.method_version == METHOD_VERSION, *chosen]


def batch_of(scenario: Scenario) -> int | None:
    """The size of an axis that is called so, or else the first of the first input with several."""
    named = (
        a.size for each in scenario.inputs for a in each.free_axes if "batch" in a.name.lower()
    )
    leading = (shape[0] for shape in scenario.shapes.values() if shape[1:])
    return next(named, next(leading, None))


def standings_of(
    run_id: str, results: list[Result], plan: InputPlan, environment: Environment, at: datetime
) -> Iterator[Standing]:
    """Of one attempt's results. A provider that the host lacks says nothing about the model."""
    scenarios = {scenario.name: scenario for scenario in plan.scenarios}
    for result in results:
        if result.state == "unavailable" or not (scenario := scenarios.get(result.scenario)):
            continue
        configuration, on_cpu = identity.configuration(result), result.provider == CPU
        meter = result.cpu if on_cpu else result.gpu
        yield Standing(
            **dict(configuration),
            model=result.model,
            pool=environment.host.pool,
            hardware=hardware(environment.host),
            inputs=identity.hashed(identity.fed(scenario), result.real_samples),
            setting=identity.hashed(configuration.model_dump(include=_SETTING)),
            run=run_id,
            result=result.id,
            host=result.host,
            at=at,
            version=result.runtime.version,
            batch=batch_of(scenario),
            precision=result.outputs.precision if result.outputs else None,
            latency_ms=result.latency_ms,
            throughput_per_s=result.throughput_per_s,
            peak_memory_mb=result.peak_memory_mb,
            energy_mj=meter.energy_mj if meter else None,
            energy_of="CPU packages" if on_cpu else "GPU board",
            outputs=result.outputs.verdict if result.outputs else None,
            warnings=[warning.code for warning in result.warnings],
            error=result.error,
        )


def _add_facets(session: Session, project_id: int, made: Collection[Standing]) -> None:
    values = ((key, getattr(each, key)) for each in made for key in asdict(Filters()))
    known = select(FacetRow.key, FacetRow.value).filter_by(project_id=project_id)
    new = {(key, str(value)) for key, value in values if value is not None}
    new -= {(key, value) for key, value in session.execute(known)}
    session.add_all(FacetRow(project_id=project_id, key=key, value=value) for key, value in new)


def record(session: Session, run: RunRow, found: Measurement) -> None:
    models = {each.digest: each for each in (run.model, *(rival.model for rival in run.rivals))}
    for model in models.values():
        model.listed |= run.kind not in ("check", "watch")
    if built := [each.manifest.id for each in found.variants if each.manifest]:
        query = select(ModelRow).filter_by(project_id=run.project_id)
        models |= {
            each.digest: each for each in session.scalars(query.where(ModelRow.digest.in_(built)))
        }
    every = standings_of(run.id, found.results, found.inputs, found.environment, now(session))
    made = {(each.task, each.setting): each for each in every if each.model in models}.values()
    _add_facets(session, run.project_id, made)
    for each in made:
        models[each.model].measured_at = each.at
        columns = {"pool", "inputs", "copies", "setting", "at", *asdict(Filters())}
        row = StandingRow(
            model_id=models[each.model].id,
            method_version=found.environment.method_version,
            document=each.model_dump(mode="json"),
            **each.model_dump(include=columns),
        )
        session.merge(row)


def of_models(
    lab: Lab, project_id: int, models: Collection[str], filters: Filters | None = None
) -> list[Standing]:
    query = select(cast(StandingRow.document, Text)).join(ModelRow)
    query = query.where(ModelRow.project_id == project_id, ModelRow.digest.in_(models))
    query = query.where(*(filters or Filters()).conditions())
    with lab.database.read() as session:
        found = session.scalars(query.order_by(StandingRow.inputs, StandingRow.setting))
        return [*map(Standing.model_validate_json, found)]


def filter_choices(lab: Lab, project_id: int) -> dict[str, list[str]]:
    """By the fields of `Filters`, the values that have occurred."""
    query = select(FacetRow.key, FacetRow.value).filter_by(project_id=project_id)
    with lab.database.read() as session:
        rows = session.execute(query).all()
    rows = sorted(rows, key=lambda row: row.value.zfill(20 * (row.key == "batch")))
    return {key: [row.value for row in rows if row.key == key] for key in asdict(Filters())}
