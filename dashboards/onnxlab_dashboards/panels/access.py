"""What an admin manages: channels, tokens and projects."""

from collections.abc import Iterator, Sequence
from typing import get_args

from onnxlab.alerts import Channel
from onnxlab.report.access import last_admin_warning
from onnxlab.report.outline import Line
from onnxlab.report.wording import ABSENT
from onnxlab.tokens import ANYONE, ProjectList, Role, TokenInfo
from onnxlab_api.lab.access import Caller
from onnxlab_dashboards.panels import cells
from onnxlab_dashboards.sheets import said
from onnxlab_dashboards.view import Action, Cell, Field, Form, Panel, Part, Sheet


def _buttons(*actions: Action) -> Cell:
    return Cell("", forms=[Form(action=action) for action in actions])


def channel_panels(channels: Sequence[Channel]) -> Iterator[Panel]:
    tried = {"error": "It failed: {}", "delivered": "It was delivered."}
    rows = [
        [
            *(Cell(each.name), Cell(each.kind), Cell(each.service), Cell(str(each.waiting))),
            Cell(each.error or ABSENT, tone="error" if each.error else "plain"),
            _buttons(
                Action("Send a test", f"POST /api/v1/channels/{each.name}/test", shows=tried),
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
    yield Panel("channels", "Notification channels", [Sheet(header, rows, frozenset({3}), empty)])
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


def _revoking(token: TokenInfo, tokens: Sequence[TokenInfo]) -> Cell:
    sure = f"Revoke {token.name or token.id}? Whoever holds it is shut out for good."
    sure = f"{sure} {last_admin_warning(token, tokens)}".strip()
    revoke = Action("Revoke", f"DELETE /api/v1/tokens/{token.id}", confirm=sure)
    return Cell("") if token.revoked_at else _buttons(revoke)


def token_panels(tokens: Sequence[TokenInfo], caller: Caller) -> Iterator[Panel]:
    rows = [
        [
            Cell(each.name or ABSENT, note="yours" * (each.id == caller.id)),
            Cell(each.role, note="" if each.advances else "may not move baselines"),
            *(Cell(each.project), cells.when(each.created_at), cells.when(each.revoked_at)),
            *(Cell(each.id, tone="quiet"), _revoking(each, tokens)),
        ]
        for each in sorted(tokens, key=lambda each: bool(each.revoked_at))
    ]
    header = ["holder", "role", "project", "made", "revoked", "id", ""]
    empty = "This lab has no tokens, so it is open to everyone on its machine."
    yield Panel("tokens", "Tokens", [Sheet(header, rows, empty=empty, most=25)])
    first = caller.id == ANYONE
    roles = {role: role for role in (("admin",) if first else get_args(Role))}
    fields = [
        Field("name", "Holder", example="a person, or ci"),
        Field("role", "Role", "select", "", roles),
    ]
    if caller.lab_wide and not first:
        fields.append(Field("project", "Project", value=caller.project))
    fields += [] if first else [Field("advances", "May move baselines", "flag", True)]
    about = {"token": "The token {id}, with the role {role}."}
    make = Action("Make the token", "POST /api/v1/tokens", secret=about)
    locks = Line(
        "From the first token on, everyone needs one. Sign in with it afterwards.", "warning"
    )
    yield Panel("new-token", "Make a token", [Form(fields, make), [locks] * first])


def projects_panel(found: ProjectList, tokens: Sequence[TokenInfo], caller: Caller) -> Panel:
    rows = []
    for name in found.projects:
        opened = name == found.open_reading
        sure = f"Let whoever reaches this server read {name}, its models' weights included?"
        opening = Action(
            "Open reading",
            "PUT /api/v1/open-reading",
            {"project": name},
            confirm=sure,
            enabled=not opened,
        )
        closing = Action("Close reading", "DELETE /api/v1/open-reading", enabled=opened)
        count = sum(each.project == name and not each.revoked_at for each in tokens)
        readers = Cell("the whole network", tone="warning") if opened else Cell("its tokens")
        button = _buttons(opening, closing) if caller.manages_lab else Cell("")
        rows.append([Cell(name), Cell(str(count)), readers, button])
    parts: list[Part] = [Sheet(["project", "tokens", "read by", ""], rows, frozenset({1}))]
    if caller.manages_lab:
        parts.append(said("A project begins with its first token. One at a time can be open."))
    return Panel("projects", "Projects", parts)
