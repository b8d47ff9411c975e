"""Tokens and projects, as tables."""

from onnxlab.report.listings import local_time, plain_table
from onnxlab.report.outline import Section
from onnxlab.tokens import ProjectList, TokenList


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
