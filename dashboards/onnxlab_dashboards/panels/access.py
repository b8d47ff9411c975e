"""What an admin manages: channels, tokens, trusts and projects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import get_args

from onnxlab.report import cells
from onnxlab.report.lab.access import (
    last_admin_warning,
    quota,
    token_kind_text,
    token_state,
    trust_claims_text,
)
from onnxlab.report.sections import Line, small_print
from onnxlab.report.table import Cell, Table
from onnxlab.schema.alerts import Channel
from onnxlab.schema.tokens import ANYONE, ProjectInfo, ProjectList, Role, TokenInfo
from onnxlab.schema.trusts import JobRole, Trust
from onnxlab.schema.wording import ABSENT, counted
from onnxlab_api.access.permissions import Caller
from onnxlab_dashboards.view import Action, ButtonsCell, Field, Form, Panel, Part

_SOON = timedelta(days=14)


def _options(names: Sequence[str]) -> dict[str, str]:
    return {name: name for name in names}


def _buttons(*actions: Action) -> Cell:
    return ButtonsCell(forms=[Form(action=action) for action in actions])


def channel_panels(channels: Sequence[Channel]) -> Iterator[Panel]:
    outcomes = {"error": "It failed: {}", "delivered": "It was delivered."}
    rows = [
        [
            *(Cell(each.name), Cell(each.kind), Cell(each.service), cells.count(each.waiting)),
            Cell(each.error or ABSENT, tone="error" if each.error else "plain"),
            _buttons(
                Action("Send a test", f"POST /api/v1/channels/{each.name}/test", shows=outcomes),
                Action(
                    "Remove",
                    f"DELETE /api/v1/channels/{each.name}",
                    confirm=f"Remove {each.name}? What still waits for it is not sent.",
                ),
            ),
        ]
        for each in channels
    ]
    header = ["name", "kind", "service", "waiting", "last error", ""]
    empty = "Alerts are shown here, and sent nowhere. Add a channel below."
    yield Panel("channels", "Notification channels", [Table(header, rows, empty=empty)])
    fields = [
        Field("name", "Channel's name", required=True, example="team-chat"),
        Field("url", "URL", required=True, example="https:// for a webhook, slack://, mailto://"),
    ]
    add = Action(
        "Add the channel",
        "POST /api/v1/channels",
        secret={"secret": "The signing secret of {name}."},
    )
    yield Panel("new-channel", "Add a channel", [Form(fields, add)])


def _revoke_button(token: TokenInfo, tokens: Sequence[TokenInfo]) -> Cell:
    what = "the former secret of " * bool(token.former_secret_of) + (token.name or token.id)
    question = f"Revoke {what}? Whoever holds it is shut out for good."
    if token.source == "sign_in":
        question = f"Sign {what} out of {token.project}? Their groups let them sign in again."
    question = f"{question} {last_admin_warning(token, tokens)}".strip()
    revoke = Action("Revoke", f"DELETE /api/v1/tokens/{token.id}", confirm=question)
    return _buttons(revoke) if token.in_force else Cell("")


def _end_of_validity(token: TokenInfo) -> Cell:
    if not (end := token.revoked_at or token.expires_at):
        return Cell("never")
    if not token.in_force:
        return replace(cells.when(end), note=token_state(token), tone="quiet")
    soon = token.source == "admin" and end - datetime.now(UTC) < _SOON
    return replace(cells.when(end), note="soon" * soon, tone="warning" if soon else "plain")


def tokens_panel(tokens: Sequence[TokenInfo], caller: Caller) -> Panel:
    rows = [
        [
            Cell(
                each.name or ABSENT,
                note="yours" if each.id == caller.id else token_kind_text(each),
            ),
            Cell(each.role, note="" if each.advances else "may not move baselines"),
            *(Cell(each.project), cells.when(each.created_at), cells.when(each.last_used_at)),
            *(_end_of_validity(each), Cell(each.id, tone="quiet"), _revoke_button(each, tokens)),
        ]
        for each in sorted(tokens, key=lambda each: (not each.in_force, each.source == "exchange"))
    ]
    header = ["holder", "role", "project", "made", "last used", "ends", "id", ""]
    empty = "This lab has no tokens, so it is open to everyone on its machine."
    return Panel("tokens", "Tokens", [Table(header, rows, empty=empty, most_rows=25)])


def new_token_panel(projects: Sequence[str], caller: Caller) -> Panel:
    first = caller.id == ANYONE
    roles = {role: role for role in (("admin",) if first else get_args(Role))}
    fields = [
        Field("name", "Holder", example="a person, or ci"),
        Field("role", "Role", "select", "", roles),
    ]
    if caller.lab_wide and not first:
        fields.append(Field("project", "Project", "select", caller.project, _options(projects)))
    fields.append(Field("expires", "Expires after", example="never, or 90d"))
    fields += [] if first else [Field("advances", "May move baselines", "flag", True)]
    about = {"token": "The token {id}, with the role {role}."}
    make = Action("Make the token", "POST /api/v1/tokens", {"makes_project": False}, secret=about)
    locks = Line(
        "From the first token on, everyone needs one. Sign in with it afterwards.", "warning"
    )
    return Panel("new-token", "Make a token", [Form(fields, make), [locks] * first])


def rotation_panel(tokens: Sequence[TokenInfo]) -> Panel:
    """Return the form that rotates a token.

    Rotation is not a button in the table of tokens, whose rows move: a new secret must stay where
    it is shown.
    """
    choices = {
        each.id: ", ".join(filter(None, [each.name, f"{each.role} of {each.project}", each.id]))
        for each in tokens
        if each.in_force and each.source == "admin" and not each.former_secret_of
    }
    fields = [
        Field("id", "Token to rotate", "select", "", {"": "Choose one"} | choices),
        Field("overlap", "Former secret works for", value="1d", required=True),
        Field("expires", "New secret lasts", example="as before"),
    ]
    secret = {"token": "The new secret of the token {id}."}
    rotate = Action("Rotate the token", "POST /settings/rotations", secret=secret)
    about = small_print(
        "The token gets a new secret and keeps its hosts. If the former secret has leaked, enter 0."
    )
    return Panel("rotation", "Rotate a token", [Form(fields, rotate), about])


def trusts_panel(trusts: Sequence[Trust]) -> Panel:
    rows = []
    for each in trusts:
        question = f"Stop trusting {each.repository}? Its running jobs lose their tokens."
        remove = Action("Remove", f"DELETE /api/v1/trusts/{each.id}", confirm=question)
        rows.append(
            [
                Cell(each.repository, note=f"number {each.repository_id} at {each.issuer}"),
                Cell(each.role, note=trust_claims_text(each)),
                *(Cell(each.project), Cell(", ".join(each.branches) or "none")),
                *(cells.when(each.last_used_at), Cell(each.id, tone="quiet"), _buttons(remove)),
            ]
        )
    header = ["repository", "role", "project", "may move baselines", "last used", "id", ""]
    empty = "Trust a repository below, and its CI jobs need no stored token."
    return Panel("trusts", "Trusted repositories", [Table(header, rows, empty=empty)])


def new_trust_panel(projects: Sequence[str], caller: Caller) -> Panel:
    project = Field("project", "For the project", "select", caller.project, _options(projects))
    fields = [
        Field("platform", "Platform", "select", "", {"github": "GitHub", "gitlab": "GitLab"}),
        Field("repository", "Repository", example="acme/models", required=True),
        Field("repository_id", "Repository's number", example="123456789", required=True),
        *[project] * caller.lab_wide,
        Field("role", "Its jobs are", "select", "submitter", _options(get_args(JobRole))),
        Field("branches", "Trusted branches", value="main", required=True),
        Field("advances", "Let them move baselines", "flag", True),
        Field("expires", "A job's access lasts", value="6h", required=True),
        Field("issuer", "Issuer", example="the platform's"),
        Field("audience", "Audience", example="the lab's address"),
        Field("claims", "Further claims, one a line", "area", example="environment=lab"),
    ]
    trust = Action(
        "Trust the repository", "POST /api/v1/trusts", shows={"repository": "Trusted {}."}
    )
    about = small_print(
        "The number is GitHub's id of the repository, or GitLab's project ID. A pull request's job "
        "can never move a baseline. For another project than default, a job sets ONNXLAB_PROJECT."
    )
    return Panel("new-trust", "Trust a repository", [Form(fields, trust), about])


def _project_buttons(project: ProjectInfo, tokens: int, *, opened: bool) -> Cell:
    name = project.name
    question = f"Let whoever reaches this server read {name}, its models' weights included?"
    opening = Action(
        "Open reading",
        "PUT /api/v1/open-reading",
        {"project": name},
        confirm=question,
        enabled=not opened,
    )
    closing = Action("Close reading", "DELETE /api/v1/open-reading", enabled=opened)
    question = f"Remove the empty project {name}?"
    question += f" This revokes its {counted(tokens, 'token')}." * bool(tokens)
    removing = Action("Remove", f"DELETE /api/v1/projects/{name}", confirm=question)
    return _buttons(opening, closing, *[removing] * project.removable)


def projects_panel(found: ProjectList, tokens: Sequence[TokenInfo], caller: Caller) -> Panel:
    rows = []
    for project in found.details:
        opened = project.name == found.open_reading
        count = sum(each.project == project.name and each.in_force for each in tokens)
        sizes = cells.size(project.stored_bytes), quota(project)
        readers = Cell("the whole network", tone="warning") if opened else Cell("its tokens")
        button = _project_buttons(project, count, opened=opened) if caller.manages_lab else Cell("")
        rows.append([Cell(project.name), cells.count(count), *sizes, readers, button])
    header = ["project", "tokens", "stored", "share", "read by", ""]
    parts: list[Part] = [Table(header, rows)]
    if caller.manages_lab:
        parts.append(
            small_print(
                "Only one project can be open for reading. Only an empty project can be removed."
            )
        )
        field = Field("name", "New project", example="vision", required=True)
        make = Action("Make the project", "POST /api/v1/projects", shows={"name": "Made {}."})
        parts.append(Form([field], make))
    return Panel("projects", "Projects", parts)


def pruning_panel(projects: Sequence[str], caller: Caller) -> Panel:
    fields = [
        Field("project", "Files of", "select", caller.project, _options(projects)),
        Field("unused", "Unused for", value="30d", required=True),
    ]
    question = "Remove these files for good? To measure their models again, upload them again."
    prune = Action(
        "Remove the files", "POST /settings/prunings", shows={"done": "{}"}, confirm=question
    )
    about = small_print(
        "Results stay, and so do the files of baselines, pins, kept models and open runs."
    )
    return Panel("pruning", "Free room in the store", [Form(fields, prune), about])
