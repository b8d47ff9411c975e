"""What belongs to a name and not to one of its versions: its policy and its schedule."""

import yaml

from onnxlab.report import cells
from onnxlab.report.cells import href
from onnxlab.report.lab.names import NO_POLICY, samples_text
from onnxlab.report.lab.series import interval_text
from onnxlab.report.sections import Code, Line, notice_line, small_print
from onnxlab.report.table import Cell
from onnxlab.schema.names import NameInfo
from onnxlab.schema.runs import RunSummary
from onnxlab.schema.series import Schedule
from onnxlab_dashboards.panels import naming
from onnxlab_dashboards.view import Facts, Part


def settings_url(name: str, panel: str = "policy") -> str:
    return f"{href('settings', name=name)}#{panel}"


def policy_keys(info: NameInfo) -> dict[str, object]:
    """Return the keys that a name's policy sets."""
    return info.policy.model_dump(mode="json", exclude_unset=True)


def real_samples_note(info: NameInfo) -> list[Line]:
    return small_print(samples_text(info.real_samples)) if info.real_samples else []


def policy_parts(info: NameInfo) -> list[Part]:
    text = yaml.safe_dump(keys, default_flow_style=False) if (keys := policy_keys(info)) else ""
    shown: Part = Code(text) if text else [Line(NO_POLICY)]
    return [shown, real_samples_note(info)]


def schedule_parts(schedule: Schedule | None, latest: RunSummary | None) -> list[Part]:
    """Show a name's schedule. `latest` is its latest watch run, whether scheduled or asked for."""
    facts = {"Measured": Cell("not on a schedule")}
    if schedule:
        facts["Measured"] = Cell(f"every {interval_text(schedule.every_s)}")
        facts["Next"] = cells.when(schedule.due_at)
    if latest:
        submitted, url = cells.when(latest.created_at).text, href("runs", latest.id)
        facts["Latest run"] = Cell(submitted, url=url, note=naming.run_state(latest).text)
    problem = [notice_line(schedule.problem, "warning")] if schedule and schedule.problem else []
    return [Facts(facts), problem]
