"""The list of alerts, and each one's page with the buttons that answer it."""

from typing import Literal

from fastapi import APIRouter, Request, Response

from onnxlab.report import cells
from onnxlab.report.cells import href, name_url
from onnxlab.report.lab import alerts as alert_report
from onnxlab.report.results.causes import cause_text, unexplained_text
from onnxlab.report.sections import Line, small_print
from onnxlab.report.table import Cell
from onnxlab.schema.alerts import UNRESOLVED, Alert, AlertState, AlertSummary
from onnxlab_api.access.permissions import Caller
from onnxlab_api.alerts import service as alert_service
from onnxlab_api.context import Lab
from onnxlab_api.web.dependencies import TheLab, Viewer
from onnxlab_dashboards.pages.accepting import accept_form
from onnxlab_dashboards.pages.paging import paged
from onnxlab_dashboards.panels import listings, naming
from onnxlab_dashboards.rendering import respond
from onnxlab_dashboards.view import Action, Facts, Field, Form, Page, Panel, Part

_PER_PAGE = 50
_LIVE_S = 15
_STATES: dict[str, tuple[AlertState, ...]] = {
    "unresolved": UNRESOLVED,
    "closed": ("accepted", "resolved"),
    "all": (),
}

router = APIRouter(prefix="/alerts")


@router.get("")
def alerts_page(
    lab: TheLab,
    caller: Viewer,
    request: Request,
    state: Literal["unresolved", "closed", "all"] = "unresolved",
    name: str = "",
) -> Response:
    def read(limit: int, before: str | None) -> tuple[list[AlertSummary], str | None]:
        page = alert_service.list_alerts(
            lab, caller.project_id, limit, before, _STATES[state], name
        )
        return page.alerts, page.next

    found, older = paged(request, ["alerts"], "before", _PER_PAGE, read)
    form = Form([Field("state", "State", "select", state, {s: s for s in _STATES})], steers=True)
    empty = "There are no such alerts. One opens when `onnxlab check` finds that a regression has "
    empty += "landed, or when a watch confirms a change."
    listed = Panel("alerts", "", [listings.alerts_table(found, empty), older])
    title = f"Alerts of {name}" if name else "Alerts"
    about = [Cell("All names' alerts", url=href("alerts", state=state))] if name else []
    panels = [Panel("filters", "", [form]), listed]
    return respond(request, Page(title, panels, about=about, live_s=_LIVE_S))


def _findings(alert: Alert) -> list[Part]:
    facts = {
        "Change": Cell(alert_report.change_in_full(alert), tone="error"),
        "Host": Cell(alert.host or "", note=alert.hardware or ""),
        "Commit": Cell(alert_report.blamed_commits(alert), url=alert.commit_url or ""),
        "What changed": Cell("; ".join(alert.changed)),
        "Rule": Cell(alert.rule.replace("_", " ")),
    }
    findings = [Line(each.message, "error") for each in alert.findings]
    return [findings, Facts({name: cell for name, cell in facts.items() if cell.text})]


def _answers(lab: Lab, caller: Caller, alert: Alert) -> list[Part]:
    parts: list[Part] = [[Line(each, verbatim=True) for each in alert_report.answers(alert)]]
    if alert.closed:
        return parts
    if "submitter" not in caller.roles:
        return [
            *parts,
            small_print("Someone with a submitter's token can acknowledge or accept it."),
        ]
    path = f"/api/v1/alerts/{alert.id}"
    if alert.state == "open":
        parts.append(Form(action=Action("Acknowledge", f"POST {path}/acknowledge")))
        parts.append(
            small_print(
                "Acknowledging says that you are looking into it. The alert can still resolve."
            )
        )
    if caller.advances:
        accept = Action("Accept as the new normal", f"POST {path}/accept")
        parts += accept_form(
            accept, lambda: alert_service.effect_of_accepting(lab, caller.project_id, alert.id)
        )
    return parts


@router.get("/{alert_id}")
def alert_page(lab: TheLab, caller: Viewer, request: Request, alert_id: str) -> Response:
    alert = alert_service.get_alert(lab, caller.project_id, alert_id)
    panels = [Panel("what", "What was found", _findings(alert))]
    if alert.causes:
        rest_ms = alert.unexplained_ms
        rest = (
            small_print(unexplained_text(rest_ms, alert.causes, alert.change_pct))
            if rest_ms
            else []
        )
        lines = [Line(cause_text(cause)) for cause in alert.causes]
        panels.append(Panel("causes", "Causes", [lines, rest]))
    panels.append(Panel("answer", "Answer", _answers(lab, caller, alert)))
    panels.append(Panel("deliveries", "Deliveries", [alert_report.deliveries_table(alert)]))
    about = [Cell(f"opened {cells.when(alert.opened_at).text}")]
    about.append(Cell(f"History of {alert.name}", url=name_url(alert.name)))
    about += [Cell("The run", url=href("runs", alert.run))] if alert.run else []
    page = Page(alert.title, panels, naming.state(alert.state), about, live_s=_LIVE_S)
    return respond(request, page)
