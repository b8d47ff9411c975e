"""Reports on tokens, trusts, projects and the audit log."""

from collections.abc import Iterable

from onnxlab.report import cells
from onnxlab.report.lab.series import interval_text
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
from onnxlab.schema.trusts import Trust, TrustList
from onnxlab.schema.wording import counted, local_time, size_text

_WITHOUT_TOKEN = {OWN: "the operator", ANYONE: "anyone on the machine", THE_LAB: "the lab"}


def last_admin_warning(token: TokenInfo, tokens: Iterable[TokenInfo]) -> str:
    """Return a warning if revoking a token leaves its project with no admin, and else nothing."""
    lasting = (t for t in tokens if t.source == "admin" and not t.former_secret_of)
    admins = (each for each in lasting if each.role == "admin" and each.in_force)
    if [each.id for each in admins if each.project == token.project] != [token.id]:
        return ""
    again = f"onnxlab token create --role admin --project {token.project}"
    return f"It is the project's last admin token. To make another, run on the server: {again}"


def token_state(token: TokenInfo) -> str:
    """Return `active`, `overlapping` (a rotated token's former secret), `expired` or `revoked`."""
    if token.in_force:
        return "overlapping" if token.former_secret_of else "active"
    return "expired" if token.expired else "revoked"


def token_kind_text(token: TokenInfo) -> str:
    """Say what a token is, unless it is simply one that an admin made."""
    if token.former_secret_of:
        return f"former secret of {token.former_secret_of}"
    return {"sign_in": "signed in", "exchange": "a CI job"}.get(token.source, "")


def tokens_section(found: TokenList) -> Section:
    rows = [
        [
            one.id,
            one.project,
            one.role + ("" if one.advances else ", no advance"),
            ", ".join(filter(None, [one.name, token_kind_text(one)])),
            *map(local_time, (one.created_at, one.revoked_at, one.expires_at, one.last_used_at)),
            token_state(one),
        ]
        for one in found.tokens
    ]
    header = ["id", "project", "role", "name", "made", "revoked", "expires", "last used", "state"]
    return Section("Tokens", [listing_table(header, rows)])


def trust_claims_text(trust: Trust) -> str:
    """Say what a job's identity token must have, beside its issuer and repository."""
    audience = {"aud": trust.audience} if trust.audience else {}
    return ", ".join(f"{name}={value}" for name, value in (trust.claims | audience).items())


def trust_text(trust: Trust) -> str:
    claims, branches = trust_claims_text(trust), ", ".join(trust.branches)
    return (
        f"jobs of {trust.repository} (number {trust.repository_id} at {trust.issuer})"
        + f" with {claims}" * bool(claims)
        + f" are {trust.role}s for {interval_text(trust.expires)}, and "
        + (f"those of {branches} may move baselines" if branches else "may not move baselines")
    )


def trusts_section(found: TrustList) -> Section:
    rows = [
        [
            *(one.id, one.project, one.repository, one.repository_id, one.issuer),
            *(trust_claims_text(one), one.role, ", ".join(one.branches)),
            *(interval_text(one.expires), local_time(one.last_used_at)),
        ]
        for one in found.trusts
    ]
    header = ["id", "project", "repository", "number", "issuer", "claims", "role"]
    header += ["may move baselines", "lasts", "last used"]
    return Section("Trusts", [listing_table(header, rows, "No repository's jobs are trusted.")])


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
