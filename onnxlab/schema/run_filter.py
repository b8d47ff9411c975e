"""Which runs a list holds. REST, Python, the Runs page and `onnxlab runs` take the same filter."""

from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from onnxlab.schema.document import Document
from onnxlab.schema.runs import Kind

ListedState = Literal["open", "queued", "running", "done", "failed", "cancelled"]


def _moment(value: Any, time_of_day: time) -> Any:
    """A date alone is taken at `time_of_day`. With no time zone, the local one holds."""
    if isinstance(value, date):
        value = value.isoformat()
    if not isinstance(value, str):
        return value
    try:
        try:
            moment = datetime.combine(date.fromisoformat(value.strip()), time_of_day)
        except ValueError:
            moment = datetime.fromisoformat(value.strip())
        return moment.astimezone(UTC)
    except (ValueError, OverflowError, OSError) as error:
        raise ValueError("write a date as 2026-03-02, or a time as 2026-03-02T14:30") from error


class RunFilter(Document, str_strip_whitespace=True):
    """A run must meet every part that is given."""

    search: str = Field(
        default="",
        max_length=255,
        description="A part of a name or a file name, or the start of a commit or an id.",
    )
    name: str = Field(
        default="", max_length=255, description="A name, whose checks and watch runs are wanted."
    )
    model: str = Field(
        default="", max_length=255, description="A model's id, a name, or a whole file name."
    )
    kind: Kind | None = None
    """Only runs of this kind."""
    host: str = Field(
        default="",
        max_length=255,
        description="The name that a host had when it started on one of the run's jobs.",
    )
    state: ListedState | None = Field(
        default=None,
        description="`open` is queued or running. `failed` includes the runs that measured "
        "nothing or whose gate ended in `fail` or `error`, and `done` leaves those out.",
    )
    since: Annotated[datetime | None, BeforeValidator(lambda v: _moment(v, time.min))] = Field(
        default=None, description="Submitted on or after this date or time."
    )
    until: Annotated[datetime | None, BeforeValidator(lambda v: _moment(v, time.max))] = Field(
        default=None, description="Submitted on or before this date or time."
    )
