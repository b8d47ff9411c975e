"""What a suite stores of each of its models."""

from pydantic import Field

from onnxlab.schema.document import Document, Notice
from onnxlab.schema.manifest import ModelRef
from onnxlab_db.tables import Json, SuiteRow


class Entry(Document):
    """One model of a suite, as it is stored."""

    name: str
    """The name under which the model is checked."""
    model: ModelRef | None = None
    """The model, unless it did not reach the lab."""
    run: str | None = None
    """The id of its check or, if it is unchanged, of the earlier check that stands for it."""
    unchanged: bool = False
    """Whether the suite queued no check for it, as it was not needed."""
    decided_by_run: bool = True
    """Whether `run` gives its outcome. If not, it has passed."""
    stands_on: str | None = None
    """For an unchanged model, the id of the check whose version is the name's as of this commit."""
    overrides: Json = Field(default_factory=dict)
    """For an unchanged model, the keys that a check would have laid over the policy."""
    error: Notice | None = None
    """Why it has no check."""
    is_bad_input: bool = False
    """Whether that error is the sender's to mend."""
    note: Notice | None = None
    """What else is known of an unchanged model."""


def entries_of(suite: SuiteRow) -> list[Entry]:
    return [Entry.model_validate(each) for each in suite.entries]


def store_entries(suite: SuiteRow, entries: list[Entry]) -> None:
    suite.entries = [each.model_dump(mode="json", exclude_defaults=True) for each in entries]
