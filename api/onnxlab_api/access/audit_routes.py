"""The audit log."""

from typing import Annotated

from fastapi import APIRouter, Query

from onnxlab.schema.audit import AuditPage, AuditQuery
from onnxlab_api.access import audit
from onnxlab_api.web.dependencies import Admin, TheLab

router = APIRouter(tags=["access"])


@router.get("/audit")
def list_entries(lab: TheLab, caller: Admin, asked: Annotated[AuditQuery, Query()]) -> AuditPage:
    """Who changed what in the token's project, or in all for an admin of the default one."""
    return audit.list_entries(lab, caller, asked)
