"""A suite: the checks of many models at one commit, with one outcome."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from onnxlab.errors import listing
from onnxlab.schema.ancestry import Ancestry
from onnxlab.schema.document import Document, Notice
from onnxlab.schema.gate import Outcome, Reason
from onnxlab.schema.manifest import ModelRef
from onnxlab.schema.names import Name, Origin
from onnxlab.schema.runs import Run, State
from onnxlab.schema.samples import SampleFiles
from onnxlab.schema.spec import GivenSpec, Spec

MAX_SUITE_MODELS = 250
SUITE_ID_PREFIX = "suite-"
"""It tells a suite's id from a run's, so that commands can take either."""


def checked_suite_name(text: str) -> str:
    if not re.fullmatch(r"[\w./ -]{1,100}", name := text.strip().lower()):
        raise ValueError("write it in at most 100 letters, digits, spaces and the signs . / - _")
    return name


def require_distinct(names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"several models have the same name: {listing(repeated)}")


class NewSuiteModel(Document, extra="forbid"):
    """One model of a suite that is to be checked."""

    name: Name
    """The name under which the model's versions are checked."""
    model: str | None = None
    """The id of a model that the lab has."""
    file_name: str | None = Field(default=None, max_length=255)
    """What reports call the model. Default: the name under which the lab first got it."""
    spec: GivenSpec = Field(default_factory=Spec)
    """Keys that override those of the name's policy."""
    real_samples: SampleFiles | None = None
    """Input samples to feed, whose files have been uploaded."""
    error: Notice | None = None
    """In place of `model`: why it could not be sent. The suite reports that, and does not pass."""

    @model_validator(mode="after")
    def _require_model_or_error(self) -> Self:
        if (self.model is None) == (self.error is None):
            raise ValueError(f"give {self.name} either a model or an error")
        return self


class NewSuite(Origin, Ancestry, extra="forbid"):
    """A request to check several models of one commit, each against its name's baseline."""

    name: Annotated[str, AfterValidator(checked_suite_name)] = "suite"
    """What reports call the suite. A pull request has one comment for each such name."""
    models: list[NewSuiteModel] = Field(min_length=1, max_length=MAX_SUITE_MODELS)
    """The models. Each has a `name`, the id of a `model`, and optionally a `spec`, a `file_name`
    and `real_samples`."""

    @model_validator(mode="after")
    def _require_distinct_names(self) -> Self:
        require_distinct(each.name for each in self.models)
        return self


class SuiteModel(Document):
    """What became of one model of a suite."""

    name: str
    """The name under which the model is checked."""
    model: ModelRef | None = None
    """The model, unless it did not reach the lab."""
    unchanged: bool = False
    """Whether the target branch already has this model, so that it was not measured."""
    outcome: Outcome | None = None
    """Null while its check is queued or running."""
    exit_status: int | None = None
    """The status with which a check of this model alone would exit."""
    run: str | None = None
    """The id of its check. For an unchanged model, that is the check of an earlier commit."""
    check: Run | None = None
    """The check that decides its outcome, if one does. Until the suite has ended, only the model
    that is being waited for has it."""
    error: Notice | None = None
    """Why the model has no check."""
    note: Notice | None = None
    """What else is known of an unchanged model, such as that it fails on the target branch."""

    @property
    def reasons(self) -> list[Reason]:
        """Why its check did not pass, the gravest reason first."""
        return self.check.gate.reasons if self.check and self.check.gate else []

    @property
    def accepted(self) -> bool:
        """Whether its check has been accepted since."""
        return bool(self.check and self.check.gate and self.check.gate.acceptance)


class Suite(Origin):
    """The checks of many models at one commit, with one outcome."""

    id: str
    """The suite's id."""
    name: str
    """What reports call the suite."""
    state: State
    """`running` until every check has ended, and then `done` or `cancelled`."""
    outcome: Outcome | None = None
    """The gravest of the models' outcomes. Null until the suite has ended."""
    exit_status: int | None = None
    """The status with which `onnxlab check --suite` exits. Null until the suite has ended."""
    models: list[SuiteModel]
    """Once the suite has ended, the worst come first."""
    dropped: list[str] = Field(default_factory=list)
    """The names that the suite listed at the commit before, and lists no more, unless they have
    been archived or removed. Empty until the suite has ended."""
    created_at: datetime
    """When the suite was submitted."""
    lab_url: str | None = None
    """The address of the lab's pages, for links. Null if no server is running."""

    @property
    def ended(self) -> bool:
        return self.outcome is not None

    @property
    def own_checks(self) -> list[Run]:
        """The checks that it queued, without the earlier ones that stand for unchanged models."""
        return [each.check for each in self.models if each.check and not each.unchanged]
