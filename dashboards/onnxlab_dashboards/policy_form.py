"""A name's policy as a form, and the policy that the form's fields stand for."""

from collections.abc import Mapping
from typing import Any

import yaml

from onnxlab.errors import InputError
from onnxlab.report.results import further_metrics
from onnxlab.schema.metrics import BUDGET_METRICS, TRACKED_METRICS
from onnxlab.schema.names import NameInfo, name_in_path
from onnxlab.schema.spec import Spec, parse_spec
from onnxlab.schema.spec_file import read_spec
from onnxlab_dashboards.messages import for_form
from onnxlab_dashboards.panels.names import policy_keys
from onnxlab_dashboards.view import OTHER_KEYS, Action, Field, FieldGroup, Form

_PERCENTAGES = {
    "threshold_pct": ("Threshold in %", f"{Spec().threshold_pct:g}"),
    "pinned_threshold_pct": ("Pinned threshold in %", "the threshold"),
    "max_drift": ("Allowed drift in %", "any"),
    "max_loss": ("Allowed loss of quality in %", "any"),
}
_INCREASES = {
    f"max_increase_pct.{key}": f"Allowed increase of {metric.label} in %"
    for key, metric in TRACKED_METRICS.items()
}
_BUDGET_FIELDS = {
    **{
        key: (further_metrics.title(metric) + f" in {metric.unit}" * bool(metric.unit), "")
        for key, metric in BUDGET_METRICS.items()
    },
    "on": ("Hosts", "all, or pi-1; rack=b"),
    "provider": ("Provider", "all"),
    "scenario": ("Scenario", "all"),
}
"""For each key of a budget, the field's label and what it means to leave the field empty."""
_OTHER = "Other settings"
_BETWEEN_TARGETS = ";"


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"{_BETWEEN_TARGETS} ".join(value)
    return f"{value:.15g}" if isinstance(value, int | float) else value or ""


def _budget_group(number: int, budget: Mapping[str, Any], title: str) -> FieldGroup:
    fields = [
        Field(f"budgets.{number}.{key}", label, value=_text(budget.get(key)), example=example)
        for key, (label, example) in _BUDGET_FIELDS.items()
    ]
    return FieldGroup(title, fields, f"budgets.{number}")


def _fields(keys: dict[str, Any]) -> list[Field | FieldGroup]:
    keys |= {key: 100 * keys[key] for key in ("max_drift", "max_loss") if keys.get(key)}
    fields: list[Field | FieldGroup] = [
        Field(key, label, value=_text(keys.pop(key, None)), example=example)
        for key, (label, example) in _PERCENTAGES.items()
    ]
    increases = keys.pop("max_increase_pct", {})
    fields += [
        Field(key, label, value=_text(increases.get(key.partition(".")[2])), example="any")
        for key, label in _INCREASES.items()
    ]
    fields.append(Field("strict", "An undecided check fails", "flag", keys.pop("strict", False)))
    data_set = _text(keys.pop("dataset", None))
    fields.append(Field("dataset", "Data set", value=data_set, example="a stored one's name"))
    budgets = keys.pop("budgets", [])
    fields += [_budget_group(n, each, f"Budget {n + 1}") for n, each in enumerate(budgets)]
    fields.append(_budget_group(len(budgets), {}, "New budget"))
    text = yaml.safe_dump(keys, default_flow_style=False) if keys else ""
    label = f"{_OTHER}, as a spec in YAML, TOML or JSON"
    return [*fields, Field("text", label, "area", text, example="threads: 1", sets=OTHER_KEYS)]


def policy_form(info: NameInfo) -> Form:
    revision = Field("revision", "", "hidden", info.revision or "")
    saved = {"name": "Saved. It holds from the next check on."}
    request = f"PUT /settings/policies/{name_in_path(info.name)}"
    save = Action("Save the policy", request, shows=saved)
    return Form([*_fields(policy_keys(info)), revision], save)


def _typed_budgets(typed: Mapping[str, str]) -> dict[int, dict[str, Any]]:
    """Return the budgets that were typed, by their number in the form, without the empty ones."""
    budgets: dict[int, dict[str, Any]] = {}
    for name, text in typed.items():
        match name.split("."):
            case ["budgets", number, key] if number.isdecimal() and len(number) < 4:
                targets = [each for each in text.split(_BETWEEN_TARGETS) if each.strip()]
                budgets.setdefault(int(number), {})[key] = targets if key == "on" else text
    return dict(sorted(budgets.items()))


def _parsed(keys: Mapping[str, Any], labels: Mapping[str, str]) -> dict[str, Any]:
    try:
        return parse_spec(keys).model_dump(mode="json", exclude_unset=True)
    except InputError as error:
        raise InputError(error.code, for_form(error, labels).message) from None


def read_policy(sent: Mapping[str, str | bool], budget_count: int) -> Spec:
    """Return the policy that was typed into a form which showed `budget_count` budgets.

    The box of other settings never shows a key that has a field. So if it holds one, the user has
    just typed it: that key wins, and its budgets are added.
    """
    typed = {k: v.strip() for k, v in sent.items() if isinstance(v, str) and v.strip()}
    keys: dict[str, Any] = {k: f"{typed[k].rstrip('% ')}%" for k in _PERCENTAGES if k in typed}
    keys |= {"strict": True} if sent.get("strict") else {}
    keys |= {"dataset": typed["dataset"]} if "dataset" in typed else {}
    increases = {key.partition(".")[2]: typed[key] for key in _INCREASES if key in typed}
    keys |= {"max_increase_pct": increases} if increases else {}
    keys = _parsed(keys, {key: label for key, (label, _) in _PERCENTAGES.items()} | _INCREASES)
    budgets = []
    for number, budget in _typed_budgets(typed).items():
        title = f"Budget {number + 1}" if number < budget_count else "New budget"
        if budget.keys().isdisjoint(BUDGET_METRICS):
            hint = "Fill in a limit, or empty all its fields to remove it."
            raise InputError("invalid_spec", f"{title} has no limit.", hint)
        labels = Form([_budget_group(0, {}, title)]).labels
        budgets += _parsed({"budgets": [budget]}, labels)["budgets"]
    text = str(sent.get("text", "")).encode(errors="replace")
    increases = keys.get("max_increase_pct", {})
    keys |= _parsed(read_spec(text, f"“{_OTHER}”"), {OTHER_KEYS: _OTHER})
    keys |= {"max_increase_pct": increases | keys["max_increase_pct"]} if increases else {}
    budgets += [each for each in keys.pop("budgets", []) if each not in budgets]
    return parse_spec(keys | {"budgets": budgets or None})
