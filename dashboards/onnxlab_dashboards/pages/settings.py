"""Names' policies and schedules, channels, tokens and projects."""

import json
from typing import Annotated

from fastapi import APIRouter, Body, Request, Response

from onnxlab.errors import ConflictError, InputError
from onnxlab.report import cells
from onnxlab.report.lab.access import pruned_text
from onnxlab.report.lab.names import NO_NAMES
from onnxlab.report.lab.series import interval_text
from onnxlab.report.sections import notice_line, small_print
from onnxlab.report.table import Cell, Table
from onnxlab.schema.names import NameInfo, NewPolicy, name_in_path
from onnxlab.schema.series import Schedule
from onnxlab.schema.tokens import ProjectName, Pruning, RotatedToken, Rotation
from onnxlab.schema.wording import ABSENT, counted
from onnxlab_api.access import projects, tokens, trusts
from onnxlab_api.access.permissions import Caller
from onnxlab_api.alerts import channels
from onnxlab_api.context import Lab
from onnxlab_api.gate import names
from onnxlab_api.watch import remeasuring, schedules
from onnxlab_api.web.dependencies import Admin, Submitter, TheLab, ValidName, Viewer
from onnxlab_dashboards.messages import without_flags
from onnxlab_dashboards.pages.paging import paged
from onnxlab_dashboards.panels import access
from onnxlab_dashboards.panels.name_changes import changes_panel
from onnxlab_dashboards.panels.names import (
    policy_keys,
    policy_parts,
    real_samples_note,
    schedule_parts,
    settings_url,
)
from onnxlab_dashboards.policy_form import policy_form, read_policy
from onnxlab_dashboards.rendering import respond
from onnxlab_dashboards.view import Action, Field, Form, Link, Page, Panel

_PER_PAGE = 25

router = APIRouter(prefix="/settings")


class _RotationForm(Rotation):
    id: str


class _PruningForm(Pruning):
    project: ProjectName


def tabs(current: str) -> list[Link]:
    """Return the tabs of the settings, which only an admin sees."""
    pages = {"Settings": "/settings", "Audit log": "/settings/audit"}
    return [Link(title, url, title == current) for title, url in pages.items()]


def _may_set(caller: Caller) -> bool:
    return "submitter" in caller.roles and caller.advances


def _names_table(found: list[NameInfo], watched: dict[str, Schedule]) -> Table:
    rows = []
    for info in found:
        timing = [Cell(ABSENT)] * 2
        if each := watched.get(info.name):
            problem = without_flags(notice_line(each.problem).text) if each.problem else ""
            every = Cell(interval_text(each.every_s), each.every_s, note=problem, unit="s")
            timing = [every, cells.when(each.due_at)]
        name = Cell(info.name, url=settings_url(info.name))
        rows.append([name, Cell(", ".join(policy_keys(info)) or "the defaults"), *timing])
    return Table(["name", "its policy sets", "measured every", "next"], rows, empty=NO_NAMES)


def _policy_panel(info: NameInfo, caller: Caller) -> Panel:
    title = f"Policy of {info.name}"
    if not _may_set(caller):
        who = small_print("Changing it takes a submitter's token that may move baselines.")
        return Panel("policy", title, [*policy_parts(info), who])
    about = small_print(
        "A check fails if the model is slower than its baseline by more than the threshold, or "
        "over a budget. To remove a budget, empty its fields."
    )
    return Panel("policy", title, [about, policy_form(info), real_samples_note(info)])


def _schedule_panel(lab: Lab, caller: Caller, info: NameInfo) -> Panel:
    schedule = schedules.get_schedule(lab, caller.project_id, info.name)
    parts = schedule_parts(schedule, schedules.latest_run(lab, caller.project_id, info.name))
    if _may_set(caller):
        segment = name_in_path(info.name)
        path = f"/api/v1/names/{segment}/watch"
        every = interval_text(schedule.every_s) if schedule else ""
        field = Field("every", "Measure every", value=every, example="6h", required=True)
        parts.append(Form([field], Action("Save the schedule", f"PUT {path}")))
        now = Action("Measure now", f"POST /settings/watches/{segment}", shows={"queued": "{}"})
        parts += [Form(action=now)] if info.baselines else []
        parts += [Form(action=Action("Stop watching", f"DELETE {path}"))] if schedule else []
    return Panel("schedule", f"Schedule of {info.name}", parts)


def _admin_panels(lab: Lab, caller: Caller) -> list[Panel]:
    issued, found = tokens.list_tokens(lab, caller).tokens, projects.list_projects(lab, caller)
    return [
        *access.channel_panels(channels.list_channels(lab, caller.project_id).channels),
        access.tokens_panel(issued, caller),
        access.new_token_panel(found.projects, caller),
        *[access.rotation_panel(issued)] * bool(issued),
        access.trusts_panel(trusts.list_trusts(lab, caller).trusts),
        access.new_trust_panel(found.projects, caller),
        access.projects_panel(found, issued, caller),
        access.pruning_panel(found.projects, caller),
    ]


@router.get("")
def settings_page(lab: TheLab, caller: Viewer, request: Request, name: str = "") -> Response:
    project_id, watched = caller.project_id, dict[str, Schedule]()

    def read(limit: int, after: str | None) -> tuple[list[NameInfo], str | None]:
        found = schedules.list_schedules(lab, project_id, limit, after).schedules
        watched.update((each.name, each) for each in found)
        page = names.list_names(lab, project_id, limit, after)
        return page.names, page.next

    named, more = paged(request, ["names"], "after", _PER_PAGE, read)
    table = _names_table(named, watched)
    hint = small_print("Choose a name to see its policy and its schedule.") if table.rows else []
    panels = [Panel("names", "Policies and schedules", [table, more, hint])]
    if name:
        info = names.get_name(lab, project_id, name)
        panels += [_policy_panel(info, caller), _schedule_panel(lab, caller, info)]
        panels += [changes_panel(info, caller)] if _may_set(caller) else []
    if is_admin := "admin" in caller.roles:
        panels += _admin_panels(lab, caller)
    else:
        about = small_print("Sign in as an admin to manage channels, tokens and projects.")
        panels.append(Panel("admin", "Channels, tokens and projects", [about]))
    return respond(request, Page("Settings", panels, tabs=tabs("Settings") * is_admin, live_s=15))


@router.post("/rotations")
def rotate_token(lab: TheLab, caller: Admin, sent: _RotationForm, reply: Response) -> RotatedToken:
    """Rotate a token. Unlike the API's route, this takes the token's id from a form's field."""
    reply.headers["Cache-Control"] = "no-store"
    return tokens.rotate(lab, caller, sent.id, sent)


@router.post("/prunings")
def prune_project(lab: TheLab, caller: Admin, sent: _PruningForm) -> dict[str, str]:
    """Remove unused files.

    Unlike the API's route, this takes a form's fields and answers in words.
    """
    return {"done": pruned_text(projects.prune(lab, caller, sent.project, sent))}


@router.put("/policies/{name}")
def save_policy(
    lab: TheLab, caller: Submitter, name: ValidName, sent: Annotated[dict[str, str | bool], Body()]
) -> NameInfo:
    """Save a policy.

    Unlike the API's route, this takes a form's fields and keeps the real samples.
    """
    stored = names.get_name(lab, caller.project_id, name)
    policy = read_policy(sent, len(stored.policy.budgets))
    revision = str(sent["revision"]) if "revision" in sent else None
    real_samples = None if policy.dataset else stored.real_samples
    new = NewPolicy(policy=policy, real_samples=real_samples, revision=revision)
    try:
        return names.set_policy(lab, caller, name, new)
    except ConflictError as error:
        now = json.dumps(policy_keys(stored), ensure_ascii=False)
        message = f"Nothing was saved: someone else has changed this policy meanwhile, to {now}."
        hint = "Copy what you wrote, reload the page, and make your change again."
        raise ConflictError(error.code, message, hint) from error


@router.post("/watches/{name}")
def measure_now(lab: TheLab, caller: Submitter, name: ValidName) -> dict[str, str]:
    """Queue watch runs.

    Unlike the API's route, this answers in words, and fails if none was queued.
    """
    found = remeasuring.measure_now(lab, caller.project_id, name)
    problems = " ".join(f"{each.message} {each.hint}".strip() for each in found.problems)
    if not found.runs:
        raise InputError(found.problems[0].code, f"Nothing was queued. {problems}")
    new = len(found.runs) - len(found.already_open)
    sentences = [f"Queued {counted(new, 'run')}." if new else "Nothing new was queued."]
    sentences += [f"Run {each} is waiting or running already." for each in found.already_open]
    return {"queued": without_flags(" ".join([*sentences, problems]).strip())}
