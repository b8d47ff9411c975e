"""A gate's outcome, and the approval of an intended slowdown."""

from datetime import datetime, timedelta
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from onnxlab.schema.document import Document, Notice
from onnxlab.schema.results import LATENCY, ComparedMetric, ReferenceSide

Outcome = Literal["pass", "fail", "undecided", "error"]
EXIT_STATUSES: dict[Outcome, int] = {"fail": 1, "error": 3, "undecided": 0, "pass": 0}
"""The exit status of each outcome, the gravest outcome first."""
UNACCEPTABLE = ("over_budget", "wrong_outputs")
"""The codes of the reasons that no acceptance covers."""
ACCEPTANCE_LASTS = timedelta(days=30)
"""How long an acceptance waits for its change to land."""


def figure_key(cell: str, metric: ComparedMetric) -> str:
    """Return the name of one metric in a cell. That of the latency is the cell's own."""
    return cell if metric == LATENCY else f"{cell}#{metric}"


def increase_code(metric: ComparedMetric, against: ReferenceSide | None) -> str:
    """Return the code of the reason that a figure is too far above a reference version's."""
    if metric == LATENCY:
        return "slower_than_pinned" if against == "pinned" else "slower"
    return "increased_since_pinned" if against == "pinned" else "increased"


INCREASE_CODES = ("slower", "slower_than_pinned", "increased", "increased_since_pinned")
"""All that `increase_code` gives."""


class Reason(Notice):
    """Why a gate did not pass. These are the codes, by their effect:

    - `fail`: `slower`, `slower_than_pinned`, `increased`, `increased_since_pinned`, `over_budget`,
      `cell_lost`, `wrong_outputs`, `drift`, `quality`
    - `error`: `not_measured`, `cancelled`
    - `undecided`: `inconclusive`, `no_baseline`, `budget_undecided`, `quality_undecided`,
      `emulated`
    """

    effect: Outcome
    """The outcome that this reason leads to."""
    job: str | None = None
    """The id of the job concerned."""
    result: str | None = None
    """The id of the candidate's result, if the reason concerns one cell."""
    cell: str | None = None
    """The pool, configuration and scenario, joined by slashes. It names the same cell in other
    runs."""
    against: ReferenceSide | None = None
    """The reference version that the candidate was compared with."""
    metric: ComparedMetric | None = None
    """The metric of `max_increase_pct` that the reason concerns, if it concerns one."""
    budget: str | None = None
    """The key of the budget concerned, such as `p50_ms`."""
    inherited: bool = False
    """Whether the version that this one was built on already had the problem."""
    origin_unknown: bool = False
    """Whether the problem only counts as inherited because the comparison with that version was
    inconclusive."""
    excuse: Literal["advisory", "inherited", "accepted", "same_bytes"] | None = None
    """Why the reason does not count against the run."""


class Allowance(Document):
    """One reason that an acceptance covers."""

    code: str
    """The reason's code."""
    cell: str | None
    """The cell that the reason concerned."""
    up_to_pct: float | None = None
    """For a slowdown or an increase: the upper end of the interval that was measured."""
    metric: ComparedMetric | None = None
    """For an increase: what has increased."""
    up_to_loss: float | None = None
    """For a loss of quality: the upper end of its interval."""


class Acceptance(Document):
    """Someone's approval of what a check found, such as an intended slowdown."""

    run: str
    """The id of the check that was accepted."""
    reason: str
    """Why it was accepted, in their own words."""
    by: str
    """The name of their token, or its id."""
    at: datetime
    """When it was accepted."""
    allowances: list[Allowance]
    """The reasons that the acceptance covers."""

    @property
    def extent(self) -> str:
        sized = ((e.up_to_pct, e.metric or "") for e in self.allowances if e.up_to_pct is not None)
        largest = {metric: percent for percent, metric in sorted(sized)}
        sizes = (f"{m.replace('_', ' ')} up to {largest[m]:+.1f}%".strip() for m in sorted(largest))
        others = dict.fromkeys(each.code for each in self.allowances if each.up_to_pct is None)
        return ", ".join([*sizes, *others])


class NewAcceptance(Document, extra="forbid"):
    """A request to accept what a check found."""

    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]
    """Why the change is acceptable."""


class Gate(Document):
    """Whether a comparison or a check passed, and why."""

    outcome: Outcome
    """The gravest effect among the reasons, or `pass` if there are none."""
    exit_status: int
    """The status with which `onnxlab check` exits."""
    reasons: list[Reason]
    """All that stands between the run and a pass, the gravest first."""
    excused: list[Reason] = Field(default_factory=list)
    """Problems that do not count against the run, each with its `excuse`."""
    notes: list[Notice] = Field(default_factory=list)
    """Further information, such as what became of the baseline and why."""
    became_baseline: bool = False
    """Whether the candidate became its name's baseline."""
    passed_under: Acceptance | None = None
    """The acceptance of an earlier run that excused this one."""
    acceptance: Acceptance | None = None
    """The acceptance that this run was given afterwards. It does not change the outcome."""
