"""Reports on tokens, projects and the audit log."""

from collections.abc import Iterable

from onnxlab.report import cells
from onnxlab.report.sections import Section, listing_section, listing_table
from onnxlab.report.table import Cell, Row, Table
from onnxlab.schema.audit import THE_LAB, AuditEntry, AuditPage
from onnxlab.schema.tokens import (
    ANYONE,
    OWN,
    ProjectInfo,
    ProjectList,
    Pruned,
    TokenInfo,
    TokenList,
)
from onnxlab.schema.wording import counted, local_time, size_text

_WITHOUT_TOKEN = {OWN: "the operator", ANYONE: "anyone on the machine", THE_LAB: "the lab"}


def last_admin_warning(token: TokenInfo, tokens: Iterable[TokenInfo]) -> str:
    """Return a warning if revoking a token leaves its project with no admin, and else nothing."""
    admins = (t for t in tokens if t.role == "admin" and t.in_force and not t.former_secret_of)
    if [each.id for each in admins if each.project == token.project] != [token.id]:
        return ""
    again = f"onnxlab token create --role admin --project {token.project}"
    return f"It is the project's last admin token. To make another, run on the server: {again}"


def token_state(token: TokenInfo) -> str:
    """Return `active`, `overlapping` (a rotated token's former secret), `expired` or `revoked`."""
    if token.in_force:
        return "overlapping" if token.former_secret_of else "active"
    return "expired" if token.expired else "revoked"


def former_secret_text(token: TokenInfo) -> str:
    return f"former secret of {token.former_secret_of}" if token.former_secret_of else ""


def tokens_section(found: TokenList) -> Section:
    rows = [
        [
            one.id,
            one.project,
            one.role + ("" if one.advances else ", no advance"),
            ", ".join(filter(None, [one.name, former_secret_text(one)])),
            *map(local_time, (one.created_at, one.revoked_at, one.expires_at, one.last_used_at)),
            token_state(one),
        ]
        for one in found.tokens
    ]
    header = ["id", "project", "role", "name", "made", "revoked", "expires", "last used", "state"]
    return Section("Tokens", [listing_table(header, rows)])


def quota(project: ProjectInfo) -> Cell:
    """Return how much of the store a project may fill."""
    limit = project.share_bytes
    return Cell("the whole disk") if limit is None else cells.size(limit)


def projects_section(found: ProjectList) -> Section:
    sizes = {each.name: [size_text(each.stored_bytes), quota(each).text] for each in found.details}
    rows = [[name, *sizes.get(name, ["", ""])] for name in found.projects]
    return Section("Projects", [listing_table(["name", "stored", "share"], rows)])


def pruned_text(pruned: Pruned) -> str:
    """Say what removing a project's unused files has freed."""
    if not pruned.files:
        return "Nothing was removed: every file was used since, or is still needed."
    return f"Removed {counted(pruned.files, 'file')}, {size_text(pruned.freed_bytes)}."


def _caller_text(entry: AuditEntry) -> str:
    if entry.caller_name:
        return f"{entry.caller_name} ({entry.caller_id})"
    return _WITHOUT_TOKEN.get(entry.caller_id, entry.caller_id)


def audit_table(entries: Iterable[AuditEntry], *, in_words: bool = False) -> Table:
    """Return the log's entries.

    With `in_words`, as on a page, actions have spaces for underscores and times have no seconds.
    """
    rows: list[Row] = [
        [
            cells.when(one.at, seconds=not in_words),
            one.project,
            _caller_text(one),
            one.action.replace("_", " ") if in_words else one.action,
            one.subject,
            one.detail,
        ]
        for one in entries
    ]
    header = ["when", "project", "who", "action", "subject", "detail"]
    return listing_table(header, rows, "There are no such entries.")


def audit_section(page: AuditPage) -> Section:
    return listing_section("Audit log", audit_table(page.entries), page.next)
