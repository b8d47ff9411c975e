"""Names' policies and schedules, channels, tokens and projects."""

from collections.abc import Iterator
from typing import Annotated

import yaml
from fastapi import APIRouter, Body, Request, Response

from onnxlab.names import Name, NameInfo, NewPolicy
from onnxlab.report.names import samples_text
from onnxlab.report.outline import Code
from onnxlab.report.series import interval_text
from onnxlab.report.wording import ABSENT
from onnxlab.series import Schedule
from onnxlab.spec import parse_spec
from onnxlab.spec_file import read_spec
from onnxlab_api.lab import names, tokens
from onnxlab_api.lab.access import Caller
from onnxlab_api.lab.alerts import channels
from onnxlab_api.lab.watch import schedules
from onnxlab_api.routes.dependencies import Submitter, TheLab, Viewer
from onnxlab_dashboards.pages.paging import paged
from onnxlab_dashboards.panels import access, cells
from onnxlab_dashboards.rendering import respond
from onnxlab_dashboards.sheets import said
from onnxlab_dashboards.view import Action, Cell, Field, Form, Page, Panel, Part, Sheet, href

_PER_PAGE = 25

router = APIRouter(prefix="/settings")


def _may_set(caller: Caller) -> bool:
    return "submitter" in caller.roles and caller.advances


def _policy_keys(info: NameInfo) -> dict[str, object]:
    return info.policy.model_dump(mode="json", exclude_unset=True)


def _names_sheet(found: list[NameInfo], watched: dict[str, Schedule]) -> Sheet:
    rows = []
    for info in found:
        timing = [Cell(ABSENT)] * 2
        if each := watched.get(info.name):
            problem = f"{each.problem.message} {each.problem.hint}" if each.problem else ""
            every = Cell(interval_text(each.every_s), each.every_s, note=problem, unit="s")
            timing = [every, cells.when(each.due_at)]
        name = Cell(info.name, url=f"{href('settings', name=info.name)}#policy")
        rows.append([name, Cell(", ".join(_policy_keys(info)) or "the defaults"), *timing])
    empty = "There are no names. Start one with `onnxlab check MODEL --name NAME`."
    return Sheet(["name", "its policy sets", "measured every", "next"], rows, empty=empty)


def _of_name(info: NameInfo, schedule: Schedule | None, caller: Caller) -> Iterator[Panel]:
    text = yaml.safe_dump(keys, default_flow_style=False) if (keys := _policy_keys(info)) else ""
    fed = said(samples_text(info.real_samples)) if info.real_samples else []
    if not _may_set(caller):
        who = said("Changing it takes a submitter's token that may move baselines.")
        yield Panel("policy", f"Policy of {info.name}", [Code(text or "The defaults."), fed, who])
        return
    field = Field("text", "A spec in YAML, TOML or JSON", "area", text, example="threshold_pct: 5")
    saved = {"name": "Saved. It holds from the next check on."}
    save = Action("Save the policy", f"PUT /settings/policies/{info.name}", shows=saved)
    yield Panel("policy", f"Policy of {info.name}", [Form([field], save), fed], half=True)
    path, every = (
        f"/api/v1/names/{info.name}/watch",
        interval_text(schedule.every_s) if schedule else "",
    )
    field = Field("every", "Measure every", value=every, example="6h", required=True)
    parts: list[Part] = [Form([field], Action("Save the schedule", f"PUT {path}"))]
    parts += [Form(action=Action("Stop watching", f"DELETE {path}"))] if schedule else []
    if info.baselines:
        parts.append(Form(action=Action("Measure now", f"POST {path}/runs", then="/runs")))
    yield Panel("schedule", f"Schedule of {info.name}", parts, half=True)


@router.get("")
def settings_page(lab: TheLab, caller: Viewer, request: Request, name: str = "") -> Response:
    project_id, watched = caller.project_id, dict[str, Schedule]()

    def read(limit: int, after: str | None) -> tuple[list[NameInfo], str | None]:
        found = schedules.list_schedules(lab, project_id, limit, after).schedules
        watched.update((each.name, each) for each in found)
        page = names.list_names(lab, project_id, limit, after)
        return page.names, page.next

    named, more = paged(request, ["names"], "after", _PER_PAGE, read)
    sheet = _names_sheet(named, watched)
    hint = said("Choose a name to see its policy and its schedule.") if sheet.rows else []
    panels = [Panel("names", "Policies and schedules", [sheet, more, hint])]
    if name:
        info = names.get_name(lab, project_id, name)
        panels += _of_name(info, schedules.get_schedule(lab, project_id, name), caller)
    if "admin" in caller.roles:
        issued = tokens.list_tokens(lab, caller).tokens
        panels += access.channel_panels(channels.list_channels(lab, project_id).channels)
        panels += access.token_panels(issued, caller)
        panels.append(access.projects_panel(tokens.list_projects(lab, caller), issued, caller))
    else:
        about = said("Sign in with an admin's token to manage channels, tokens and projects.")
        panels.append(Panel("admin", "Channels, tokens and projects", [about]))
    return respond(request, Page("Settings", panels))


@router.put("/policies/{name}")
def save_policy(
    lab: TheLab, caller: Submitter, name: Name, text: Annotated[str, Body(embed=True)] = ""
) -> NameInfo:
    """Unlike the API's route, it takes text and leaves the name's real samples as they are."""
    policy = parse_spec(read_spec(text.encode(errors="replace"), "The policy"))
    samples = names.get_name(lab, caller.project_id, name).real_samples
    return names.set_policy(lab, caller, name, NewPolicy(policy=policy, real_samples=samples))
