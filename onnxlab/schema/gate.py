"""A gate's outcome, and the approval of an intended slowdown."""

from datetime import datetime, timedelta
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from onnxlab.schema.document import Document, Notice
from onnxlab.schema.results import RivalSide

Outcome = Literal["pass", "fail", "undecided", "error"]
EXIT_STATUSES: dict[Outcome, int] = {"fail": 1, "error": 3, "undecided": 0, "pass": 0}
"""The gravest first."""
ACCEPTANCE_LASTS = timedelta(days=30)
"""For a change that has not landed."""


class Reason(Notice):
    """
    - `fail`: `slower`, `slower_than_pinned`, `over_budget`, `cell_lost`, `wrong_outputs`, `drift`
    - `error`: `not_measured`, `cancelled`
    - `undecided`: `inconclusive`, `no_baseline`, `budget_undecided`, `emulated`
    """

    effect: Outcome
    job: str | None = None
    result: str | None = None
    """The candidate's, if it concerns one cell."""
    cell: str | None = None
    """The pool and `Result.cell`, which name the same cell in other runs."""
    against: RivalSide | None = None
    budget: str | None = None
    """The key of the one that it concerns."""
    inherited: bool = False
    """The version that this one was built on had it already."""
    origin_unknown: bool = False
    """It is taken for inherited, but the comparison with that version was inconclusive."""
    excuse: Literal["advisory", "inherited", "accepted", "same_bytes"] | None = None
    """Why it does not count."""


class Allowance(Document):
    """One reason that an acceptance covers."""

    code: str
    cell: str | None
    up_to_pct: float | None = None
    """For a slowdown: the upper end of the interval that was measured."""


class Acceptance(Document):
    run: str
    reason: str
    by: str
    """The name of the token, or its id."""
    at: datetime
    allowances: list[Allowance]

    @property
    def extent(self) -> str:
        sizes = [each.up_to_pct for each in self.allowances if each.up_to_pct is not None]
        others = dict.fromkeys(each.code for each in self.allowances if each.up_to_pct is None)
        return ", ".join([*([f"up to {max(sizes):+.1f}%"] if sizes else []), *others])


class NewAcceptance(Document, extra="forbid"):
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]


class Gate(Document):
    outcome: Outcome
    exit_status: int
    """As `onnxlab check` has it."""
    reasons: list[Reason]
    """All that stands between the run and a pass, the gravest first."""
    excused: list[Reason] = Field(default_factory=list)
    """What would have been reasons, had it not an `excuse`."""
    notes: list[Notice] = Field(default_factory=list)
    """Such as what became of the baseline, and why."""
    became_baseline: bool = False
    passed_under: Acceptance | None = None
    """An earlier run's, which excused this one."""
    acceptance: Acceptance | None = None
    """Of this run, afterwards. The outcome stays what it was."""
