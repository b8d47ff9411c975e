"""Tokens and projects, as tables."""

from collections.abc import Iterable

from onnxlab.report.listings import local_time, plain_table
from onnxlab.report.outline import Section
from onnxlab.tokens import ProjectList, TokenInfo, TokenList


def last_admin_warning(token: TokenInfo, tokens: Iterable[TokenInfo]) -> str:
    """Empty unless revoking it leaves its project with no admin."""
    admins = (each for each in tokens if each.role == "admin" and not each.revoked_at)
    if [each.id for each in admins if each.project == token.project] != [token.id]:
        return ""
    again = f"onnxlab token create --role admin --project {token.project}"
    return f"It is the project's last admin token. For another, run beside the server: {again}"


def tokens_section(found: TokenList) -> Section:
    rows = [
        [
            one.id,
            one.project,
            one.role + ("" if one.advances else ", no advance"),
            one.name,
            local_time(one.created_at),
            local_time(one.revoked_at),
        ]
        for one in found.tokens
    ]
    return Section(
        "Tokens", [plain_table(["id", "project", "role", "name", "made", "revoked"], rows)]
    )


def projects_section(found: ProjectList) -> Section:
    return Section("Projects", [plain_table(["name"], [[name] for name in found.projects])])
