"""The panels that show a name's badge, and that rename, archive and remove the name."""

from onnxlab.report.badge import badge_markdown, badge_url
from onnxlab.report.lab.names import remarks
from onnxlab.report.sections import Code, small_print
from onnxlab.schema.names import NameInfo, name_in_path
from onnxlab_api.access.permissions import Caller
from onnxlab_dashboards.view import Action, Field, Form, Panel, Part, Picture


def _route(info: NameInfo) -> str:
    return f"/api/v1/names/{name_in_path(info.name)}"


def badge_panel(info: NameInfo, caller: Caller, lab_url: str, *, needs_token: bool) -> Panel:
    """Show a name's badge. `needs_token` says that nobody can read the project without one."""
    branches = [each.target_branch for each in info.baselines]
    usable, parts = bool(info.public_badge) or not needs_token, list[Part]()
    for branch in branches if branches[1:] else [None]:
        parts += [small_print(f"On {branch}:")] if branch else []
        parts.append(Picture(f"The status of {info.name}", badge_url(info, branch)))
        parts += [Code(badge_markdown(lab_url, info, branch))] * usable
    about = "Paste this into a README."
    if info.public_badge:
        about += " Whoever has its address sees this name and its status, and nothing else."
    elif not usable:
        about = "A README can show it once an admin has made it public. Its address then shows "
        about += "this name and its status to whoever has it, and nothing else."
    parts.append(small_print(about))
    if "admin" in caller.roles:
        public, route = bool(info.public_badge), f"{_route(info)}/badge"
        question = "End this address for good? READMEs that use it will show no badge."
        opening = Action("Make it public", f"PUT {route}", enabled=not public)
        closing = Action("Make it private", f"DELETE {route}", confirm=question, enabled=public)
        parts += [Form(action=opening), Form(action=closing)]
    return Panel("badge", f"Badge of {info.name}", parts, half=True)


def changes_panel(info: NameInfo, caller: Caller) -> Panel:
    route, archived = _route(info), bool(info.archived_at)
    rename = Action("Rename", f"POST {route}/rename", then="/settings?name={name}")
    parts: list[Part] = [
        remarks(info),
        small_print("All that it has follows a renaming, and the former name keeps leading to it."),
        Form([Field("name", "New name", example="vision/detector", required=True)], rename),
        small_print("An archived name is hidden from lists, is not watched and opens no alerts."),
        Form(action=Action("Archive", f"PUT {route}/archive", enabled=not archived)),
        Form(action=Action("Restore", f"DELETE {route}/archive", enabled=archived)),
    ]
    if "admin" in caller.roles:
        remove = Action("Remove for good", f"DELETE {route}", sends="query", then="/settings")
        about = "Removing deletes its versions, baselines, policy, series and alerts. Runs stay."
        field = Field("confirm", "Type its name", required=True)
        parts += [small_print(about), Form([field], remove)]
    return Panel("changes", f"Rename, archive or remove {info.name}", parts)
