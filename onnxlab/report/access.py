"""Tokens, projects and the audit log, as tables."""

from collections.abc import Iterable

from onnxlab.report.listings import plain_table
from onnxlab.report.outline import Line, Section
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
    """Empty unless revoking it leaves its project with no admin."""
    admins = (t for t in tokens if t.role == "admin" and t.in_force and not t.former_secret_of)
    if [each.id for each in admins if each.project == token.project] != [token.id]:
        return ""
    again = f"onnxlab token create --role admin --project {token.project}"
    return f"It is the project's last admin token. For another, run beside the server: {again}"


def token_state(token: TokenInfo) -> str:
    if token.in_force:
        return "overlapping" if token.former_secret_of else "active"
    return "expired" if token.expired else "revoked"


def former_text(token: TokenInfo) -> str:
    return f"former secret of {token.former_secret_of}" if token.former_secret_of else ""


def tokens_section(found: TokenList) -> Section:
    rows = [
        [
            one.id,
            one.project,
            one.role + ("" if one.advances else ", no advance"),
            ", ".join(filter(None, [one.name, former_text(one)])),
            *map(local_time, (one.created_at, one.revoked_at, one.expires_at, one.last_used_at)),
            token_state(one),
        ]
        for one in found.tokens
    ]
    header = ["id", "project", "role", "name", "made", "revoked", "expires", "last used", "state"]
    return Section("Tokens", [plain_table(header, rows)])


def share_text(project: ProjectInfo) -> str:
    return "the whole disk" if project.share_bytes is None else size_text(project.share_bytes)


def projects_section(found: ProjectList) -> Section:
    sizes = {each.name: [size_text(each.stored_bytes), share_text(each)] for each in found.details}
    rows = [[name, *sizes.get(name, ["", ""])] for name in found.projects]
    return Section("Projects", [plain_table(["name", "stored", "share"], rows)])


def pruned_text(pruned: Pruned) -> str:
    if not pruned.files:
        return "Nothing was removed: every file was used since, or is still needed."
    return f"Removed {counted(pruned.files, 'file')}, {size_text(pruned.freed_bytes)}."


def caller_text(entry: AuditEntry) -> str:
    if entry.caller_name:
        return f"{entry.caller_name} ({entry.caller_id})"
    return _WITHOUT_TOKEN.get(entry.caller_id, entry.caller_id)


def audit_section(page: AuditPage) -> Section:
    rows = [
        [local_time(one.at), one.project, caller_text(one), one.action, one.subject, one.detail]
        for one in page.entries
    ]
    notes = [Line(f"For older ones: --before {page.next}", "quiet")] if page.next else []
    notes += [] if rows else [Line("There are no such entries.")]
    header = ["when", "project", "who", "action", "subject", "detail"]
    return Section("Audit log", [plain_table(header, rows), *filter(None, [notes])])
