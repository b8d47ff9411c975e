"""What belongs to a name and not to one of its versions: its policy and its schedule."""

import yaml

from onnxlab.report.names import samples_text
from onnxlab.report.outline import Code, Line
from onnxlab.report.series import interval_text
from onnxlab.schema.names import NameInfo
from onnxlab.schema.runs import RunSummary
from onnxlab.schema.series import Schedule
from onnxlab_dashboards.panels import cells
from onnxlab_dashboards.sheets import said
from onnxlab_dashboards.view import Cell, Facts, Part, href


def settings_url(name: str, panel: str = "policy") -> str:
    return f"{href('settings', name=name)}#{panel}"


def policy_keys(info: NameInfo) -> dict[str, object]:
    return info.policy.model_dump(mode="json", exclude_unset=True)


def real_samples(info: NameInfo) -> list[Line]:
    return said(samples_text(info.real_samples)) if info.real_samples else []


def policy_parts(info: NameInfo) -> list[Part]:
    text = yaml.safe_dump(keys, default_flow_style=False) if (keys := policy_keys(info)) else ""
    shown: Part = Code(text) if text else [Line("It has no policy, so checks use the defaults.")]
    return [shown, real_samples(info)]


def schedule_parts(schedule: Schedule | None, latest: RunSummary | None) -> list[Part]:
    """`latest` is the name's latest watch run, whether it was scheduled or asked for."""
    facts = {"Measured": Cell("not on a schedule")}
    if schedule:
        facts["Measured"] = Cell(f"every {interval_text(schedule.every_s)}")
        facts["Next"] = cells.when(schedule.due_at)
    if latest:
        submitted, url = cells.when(latest.created_at).text, href("runs", latest.id)
        facts["Latest run"] = Cell(submitted, url=url, note=cells.run_state(latest).text)
    problem = cells.problem(schedule.problem, "warning") if schedule and schedule.problem else []
    return [Facts(facts), problem]
