"""Tokens and projects, as tables."""

from onnxlab.report.listings import _table, _time
from onnxlab.report.outline import Section
from onnxlab.tokens import ProjectList, TokenList


def tokens_section(found: TokenList) -> Section:
    rows = [
        [one.id, one.project, one.role, one.name, _time(one.created_at), _time(one.revoked_at)]
        for one in found.tokens
    ]
    return Section("Tokens", [_table(["id", "project", "role", "name", "made", "revoked"], rows)])


def projects_section(found: ProjectList) -> Section:
    return Section("Projects", [_table(["name"], [[name] for name in found.projects])])
