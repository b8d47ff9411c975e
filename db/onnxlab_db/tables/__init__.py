"""The tables. What is searched or joined on is a column; whole documents are JSON beside it."""

from onnxlab_db.tables import alerts, series
from onnxlab_db.tables.base import AttemptState, Base, Json, UtcTime
from onnxlab_db.tables.lab import (
    AuditRow,
    DataSetRow,
    FileNameRow,
    FileRow,
    HostRow,
    ModelRow,
    ProjectRow,
    SessionRow,
    TokenRow,
    TrustRow,
)
from onnxlab_db.tables.names import AcceptanceRow, FormerNameRow, NameRow, SuiteRow, VersionRow
from onnxlab_db.tables.runs import (
    AttemptRow,
    ComparisonRow,
    FilterValueRow,
    JobRow,
    LatestLatencyRow,
    LatestResultRow,
    ReferenceRow,
    ResultRow,
    RunRow,
)

__all__ = [
    "AcceptanceRow",
    "AttemptRow",
    "AttemptState",
    "AuditRow",
    "Base",
    "ComparisonRow",
    "DataSetRow",
    "FileNameRow",
    "FileRow",
    "FilterValueRow",
    "FormerNameRow",
    "HostRow",
    "JobRow",
    "Json",
    "LatestLatencyRow",
    "LatestResultRow",
    "ModelRow",
    "NameRow",
    "ProjectRow",
    "ReferenceRow",
    "ResultRow",
    "RunRow",
    "SessionRow",
    "SuiteRow",
    "TokenRow",
    "TrustRow",
    "UtcTime",
    "VersionRow",
    "alerts",
    "series",
]
