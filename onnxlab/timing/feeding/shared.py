"""Looks for one input plan that a candidate and its reference versions can all be fed.

The model whose graph the plan is made from is the lead. The others borrow its feeds.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from onnxlab.errors import InputError, TooLargeError
from onnxlab.inputs.pairing import pair_for_feeding, translate, with_axes_fixed_like
from onnxlab.schema.job_request import JobRequest
from onnxlab.schema.results import ReferenceSide, Side
from onnxlab.schema.samples import LocalSamples
from onnxlab.timing.feeding.feeds import ComparedModel, Feeds, plan_feeds
from onnxlab.timing.feeding.nearest import plan_nearest_feeds
from onnxlab.timing.feeding.trial_session import open_trials


class _Loan(NamedTuple):
    """The lead's feeds, and the same feeds as another model gets them."""

    lead: ComparedModel
    lead_feeds: Feeds
    borrower: ComparedModel
    borrowed: Feeds
    suited: int
    """How many of the scenarios run on both models."""


def _lend(lead: ComparedModel, feeds: Feeds, borrower: ComparedModel) -> _Loan | None:
    """Try the lead's feeds on another model. None if it runs none of their scenarios."""
    pairs = pair_for_feeding(lead.proto, borrower.proto)
    if pairs is None:
        return None
    scenarios = feeds.plan.scenarios
    if borrower.bundle.manifest.id == lead.bundle.manifest.id:
        return _Loan(lead, feeds, borrower, feeds.lent_to(feeds.context, pairs), len(scenarios))
    suited = 0
    with open_trials(borrower.context, borrower.bundle) as session:
        borrowed = feeds.lent_to(session.context, pairs)
        for number in (n for n, scenario in enumerate(scenarios) if not scenario.failure):
            with contextlib.suppress(TooLargeError):
                suited += not session.loads or session.accepts(borrowed.make(number))
    return _Loan(lead, feeds, borrower, borrowed, suited) if suited else None


@dataclass(frozen=True)
class _SharedPlanSearch:
    candidate: ComparedModel
    request: JobRequest
    samples: LocalSamples | None

    def best_loan(self, reference: ComparedModel) -> _Loan | None:
        """Return the loan between the two models under which the most scenarios run on both."""
        best = None
        for lead, feeds, borrower in self._plans_to_try(reference):
            loan = _lend(lead, feeds, borrower)
            if loan and (best is None or loan.suited > best.suited):
                best = loan
                if loan.suited == len(feeds.plan.scenarios):
                    break
        return best

    def _plans_to_try(
        self, reference: ComparedModel
    ) -> Iterator[tuple[ComparedModel, Feeds, ComparedModel]]:
        """Yield a lead, its feeds and the other model: each leads once, and then both are tried
        together, which can take a long search."""
        each_runs = True
        for lead, other in ((self.candidate, reference), (reference, self.candidate)):
            if feeds := self._plan(lead, other, try_both=False):
                each_runs &= not all(scenario.failure for scenario in feeds.plan.scenarios)
                yield lead, feeds, other
        if each_runs and (feeds := self._plan(self.candidate, reference, try_both=True)):
            yield self.candidate, feeds, reference

    def _plan(self, lead: ComparedModel, other: ComparedModel, *, try_both: bool) -> Feeds | None:
        """Plan the lead's feeds. With `try_both`, every trial must run on the other model too."""
        pairs = pair_for_feeding(lead.proto, other.proto)
        if pairs is None or (self.samples and lead is not self.candidate):
            return None
        given = {*self.request.dims, *self.request.shapes}
        proto = lead.proto if self.samples else with_axes_fixed_like(lead.proto, pairs, given)
        arguments = lead.context, lead.bundle, proto, self.request, self.samples
        # The spec was checked against the candidate, and may name what a reference version lacks.
        with contextlib.suppress(InputError):
            if not try_both:
                return plan_feeds(*arguments)
            with open_trials(other.context, other.bundle) as session:
                if session.loads:
                    return plan_feeds(*arguments, lambda f: session.run_feed(translate(f, pairs)))
        return None


def plan_together(
    candidate: ComparedModel,
    references: Mapping[ReferenceSide, ComparedModel],
    request: JobRequest,
    samples: LocalSamples | None,
) -> dict[Side, Feeds]:
    """Plan the feeds of every model in a comparison.

    Each model gets a scenario for each of the candidate's, in the same order. Models that are fed
    the same tensors have the same `plan` object.
    """
    search = _SharedPlanSearch(candidate, request, samples)
    feeds: dict[Side, Feeds] = {}
    cannot_share = set()
    for side, reference in references.items():
        if loan := search.best_loan(reference):
            lead = loan.lead
            feeds = {lead.side: loan.lead_feeds, loan.borrower.side: loan.borrowed}
            break
        cannot_share.add(side)
    else:
        lead = candidate
        feeds[lead.side] = plan_feeds(lead.context, lead.bundle, lead.proto, request, samples)
    for side, reference in references.items():
        if side in feeds:
            continue
        if side not in cannot_share and (loan := _lend(lead, feeds[lead.side], reference)):
            feeds[side] = loan.borrowed
        else:
            wanted = feeds[candidate.side]
            feeds[side] = plan_nearest_feeds(reference, candidate, wanted, request.values)
    return feeds
