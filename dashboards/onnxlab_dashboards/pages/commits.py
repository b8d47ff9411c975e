"""The page of a commit, across all its models."""

from fastapi import APIRouter, Request, Response

from onnxlab.report.cells import href
from onnxlab.report.lab.commit_checks import commit_section, status_cell
from onnxlab.report.table import Cell
from onnxlab.schema.names import commit_url
from onnxlab_api.gate import commit_checks
from onnxlab_api.web.dependencies import TheLab, Viewer
from onnxlab_dashboards.rendering import respond
from onnxlab_dashboards.view import Page, Panel

_LIVE_S = 10

router = APIRouter()


@router.get("/commits/{commit:path}")
def commit_page(lab: TheLab, caller: Viewer, request: Request, commit: str) -> Response:
    found = commit_checks.of_commit(lab, caller.project_id, commit)
    urls = {commit_url(each.version.repository, found.commit) for each in found.checks}
    about = [Cell("In its repository", url=url) for url in sorted(filter(None, urls))]
    about.append(Cell("All its runs", url=href("runs", search=found.commit)))
    about.append(Cell("JSON", url=href("api", "v1", "commits", found.commit)))
    section = commit_section(found)
    panels = [Panel("checks", "Its models, the worst first", section.parts)]
    live_s = _LIVE_S * any(each.status == "checking" for each in found.checks)
    page = Page(section.title, panels, status_cell(found.status), about, live_s=live_s)
    return respond(request, page)
