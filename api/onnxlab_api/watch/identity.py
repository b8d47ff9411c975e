"""What puts results in one series, and what only happens to a series."""

import hashlib
import json

from onnxlab.providers.names import CPU
from onnxlab.schema.config import AXES
from onnxlab.schema.input_plan import InputPlan, Scenario
from onnxlab.schema.results import THROTTLING, Environment, Result
from onnxlab.schema.runs import Run
from onnxlab.schema.series import Conditions, Exclusion, SetupChange, SetupPart
from onnxlab_db.tables import AttemptRow, Json, VersionRow

_FED = {"name", "dtype", "shape", "length", "keys", "values"}
_CHOOSING_CELLS = {
    *(axis.spec_key for axis in AXES),
    *("provider_options", "dims", "shapes", "values"),
}
_KINDS: tuple[SetupPart, ...] = ("runtime", "driver", "kernel", "host")


def hashed(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def configuration(result: Result) -> Conditions:
    return Conditions.model_validate(dict(result) | {"runtime": result.runtime.name})


def fed(scenario: Scenario) -> Json:
    found = {}
    for each in scenario.inputs:
        found[each.name] = each.model_dump(mode="json", include=_FED, exclude_defaults=True)
        if each.values.kind == "splits":  # They follow the thresholds, which every training moves.
            found[each.name]["values"] = {"kind": "splits"}
    return found


def digest(result: Result, plan: InputPlan, method_version: int) -> str:
    """Return the key of a result's series. It is stored, so it must never change."""
    scenario = next(each for each in plan.scenarios if each.name == result.scenario)
    conditions = result.model_dump(include={"emulated", "shapes", "real_samples"})
    return hashed(result.config.identity | conditions, fed(scenario), method_version)


def asked(run: Run) -> str:
    choices = run.spec.model_dump(mode="json", include=_CHOOSING_CELLS, exclude_defaults=True)
    return hashed(choices, run.real_samples and run.real_samples.id)


def flaw(result: Result) -> Exclusion | None:
    if result.emulated:
        return "emulated"
    if result.wrong:
        return "wrong_outputs"
    throttled = any(each.code in THROTTLING for each in result.warnings)
    return "disturbed" if result.disturbed or throttled else None


def circumstances(attempt: AttemptRow, environment: Environment | None, of: Conditions) -> Json:
    """By kind of change, an identity and a label: a host that is renamed is the same host."""
    found = {"host": [attempt.host_id, attempt.host_name]}
    if environment:
        versions = {runtime.name: runtime.version for runtime in environment.runtimes}
        labels = {"runtime": versions.get(of.runtime) or "none", "kernel": environment.host.system}
        if of.provider != CPU:
            drivers = sorted({gpu.driver for gpu in environment.host.gpus if gpu.driver})
            labels["driver"] = ", ".join(drivers) or "none"
        found |= {kind: [label, label] for kind, label in labels.items()}
    return found


def changes(before: Json, after: Json) -> list[SetupChange]:
    return [
        SetupChange(kind=kind, before=before[kind][1], after=after[kind][1])
        for kind in _KINDS
        if kind in before and kind in after and before[kind][0] != after[kind][0]
    ]


def _model_label(version: VersionRow) -> str:
    label = version.run.model.digest.removeprefix("sha256:")[:8]
    return f"{label} (commit {version.commit[:12]})" if version.commit else label


def model_change(before: VersionRow, after: VersionRow) -> list[SetupChange]:
    if before.run.model_id == after.run.model_id:
        return []
    return [SetupChange(kind="model", before=_model_label(before), after=_model_label(after))]
