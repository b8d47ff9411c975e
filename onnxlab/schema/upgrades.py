"""An upgrade check: every baseline, compared on two runtimes."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from onnxlab.errors import InputError
from onnxlab.schema.document import Document, Notice, Strict
from onnxlab.schema.gate import Outcome
from onnxlab.schema.names import Version
from onnxlab.schema.runs import Run
from onnxlab.schema.spec import Effort, Targets, parse_spec
from onnxlab.schema.spec_values import Percent, word


def _names(value: Any) -> Any:
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        return value
    names = (part.strip().lower() for text in texts for part in text.split(","))
    return [*dict.fromkeys(filter(None, names))]


class NewUpgrade(Strict):
    """A request to compare baselines on two runtimes."""

    old: str
    """The runtime that is in use."""
    new: str
    """The runtime that is to replace it."""
    names: Annotated[list[str], BeforeValidator(_names)] = Field(default_factory=list)
    """Only these names' baselines, as a list or with commas between. Default: all."""
    on: Targets = Field(default_factory=list)
    """The hosts to measure on. Default: those of each name's policy."""
    effort: Annotated[Effort, BeforeValidator(word)] | None = None
    """Default: each name's, but `normal` in place of `quick`."""
    threshold_pct: Percent | None = None
    """Differences smaller than this many percent count as none. Default: each name's."""

    def runtimes(self) -> list[str]:
        """Return the two runtimes' names as a spec has them. Raises an `InputError`."""
        runtimes = parse_spec({"runtimes": [self.old, self.new]}).runtimes or []
        if len(runtimes) != 2:
            message = "The old and the new runtime must each be one, and not the same."
            hint = "`onnxlab hosts` lists each host's runtimes."
            raise InputError("invalid_request", message, hint)
        return runtimes


class UpgradeEntry(Document):
    """One baseline in an upgrade check."""

    name: str
    """The baseline's name."""
    target_branch: str | None
    """Null for a name that has no baseline."""
    version: Version | None = None
    """The baseline. Null for a name that has none."""
    run: Run | None = None
    """The comparison of the two runtimes."""
    error: Notice | None = None
    """Why it has no run."""
    skipped: bool = False
    """Whether it was left out, as its policy does not use the old runtime."""
    pending: bool = False
    """Whether its run is still to be queued, which a repeat of the request does."""


class Upgrade(Document):
    """Every baseline, compared on two runtimes."""

    key: str
    """The request's `Idempotency-Key`, which the lab makes up if none is sent."""
    old: str
    """The runtime that is in use."""
    new: str
    """The runtime that is to replace it."""
    outcome: Outcome | None
    """The worst of the baselines' outcomes. Null until every comparison has ended."""
    exit_status: int | None
    """The status with which `onnxlab upgrade-check` exits. Null for as long as `outcome` is."""
    baselines: list[UpgradeEntry]
    """One entry for each name and target branch."""

    @property
    def runs(self) -> list[Run]:
        return [each.run for each in self.baselines if each.run]
