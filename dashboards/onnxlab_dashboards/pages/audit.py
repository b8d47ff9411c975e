"""The audit log's page: who changed what."""

from typing import Annotated, get_args

from fastapi import APIRouter, Query, Request, Response

from onnxlab.report.lab.access import audit_table
from onnxlab.schema.audit import Action, AuditEntry, AuditQuery
from onnxlab_api.access import audit
from onnxlab_api.web.dependencies import Admin, TheLab
from onnxlab_dashboards.pages.paging import paged
from onnxlab_dashboards.pages.settings import tabs
from onnxlab_dashboards.rendering import respond
from onnxlab_dashboards.view import Field, Form, Page, Panel

router = APIRouter()


@router.get("/settings/audit")
def audit_page(
    lab: TheLab, caller: Admin, request: Request, asked: Annotated[AuditQuery, Query()]
) -> Response:
    def read(limit: int, before: str | None) -> tuple[list[AuditEntry], str | None]:
        place = {"limit": limit, "before": before}
        page = audit.list_entries(lab, caller, AuditQuery.model_validate(dict(asked) | place))
        return page.entries, str(page.next) if page.next else None

    entries, more = paged(request, ["audit"], "before", asked.limit, read)
    actions = {"": "any"} | {each: each.replace("_", " ") for each in get_args(Action)}
    fields = [
        *[Field("project", "Project", value=asked.project or "")] * caller.manages_lab,
        Field("action", "Action", "select", asked.action or "", actions),
        Field("subject", "Subject", value=asked.subject or "", example="a name or an id"),
    ]
    table = audit_table(entries, in_words=True)
    panel = Panel("audit", "", [Form(fields, steers=True), table, more])
    return respond(request, Page("Audit log", [panel], tabs=tabs("Audit log"), live_s=15))
