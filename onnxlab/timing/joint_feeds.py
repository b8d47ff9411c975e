"""Inputs that suit a candidate and its rivals alike, or else inputs of each one's own."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import onnx

from onnxlab.errors import InputError, TooLargeError
from onnxlab.inputs.pairing import narrowed, pair, translate
from onnxlab.model.bundle import Bundle
from onnxlab.schema.job_request import Order
from onnxlab.schema.results import RivalSide, Side
from onnxlab.schema.samples import LocalSamples
from onnxlab.timing.context import JobContext
from onnxlab.timing.feeds import Borrowed, Feeds, FeedSource, Model
from onnxlab.timing.planning import open_trials
from onnxlab.timing.separate_feeds import SeparateFeeds


@dataclass(frozen=True, kw_only=True)
class _Tried(Borrowed):
    suited: int
    """How many of the scenarios ran on both."""


def _borrow(model: Model, lead: Model, feeds: Feeds) -> _Tried | None:
    pairs = pair(lead.proto, model.proto)
    if pairs is None:
        return None
    if model.bundle.manifest.id == lead.bundle.manifest.id:
        return _Tried(feeds, feeds.context, pairs, suited=len(feeds.plan.scenarios))
    working = [number for number, each in enumerate(feeds.plan.scenarios) if not each.failure]
    with open_trials(model.context, model.bundle) as trials:
        if trials is None:  # Another provider may load it. If none does, each cell says why.
            return _Tried(feeds, model.context, pairs, suited=len(working)) if working else None
        suited = 0
        for number in working:
            with contextlib.suppress(TooLargeError):
                suited += trials.runs_all(translate(feed, pairs) for feed in feeds.make(number))
        return _Tried(feeds, trials.context, pairs, suited=suited) if suited else None


@dataclass(frozen=True)
class _Planner:
    candidate: Model
    order: Order
    samples: LocalSamples | None

    def feeds_led_by(self, lead: Model, other: Model, *, jointly: bool) -> Feeds | None:
        """`jointly`: every trial must suit the other too, which can take a long search."""
        pairs = pair(lead.proto, other.proto)
        if pairs is None or (self.samples and lead is not self.candidate):
            return None
        given = {*self.order.dims, *self.order.shapes}
        proto = lead.proto if self.samples else narrowed(lead.proto, pairs, given)
        arguments = lead.context, lead.bundle, proto, self.order, self.samples
        # The spec was held against the candidate, and may name what a rival lacks.
        with contextlib.suppress(InputError):
            if not jointly:
                return Feeds(*arguments)
            with open_trials(other.context, other.bundle) as trials:
                if trials:
                    return Feeds(*arguments, lambda feed: trials.run_feed(translate(feed, pairs)))
        return None

    def _tries(self, rival: Model) -> Iterator[tuple[Model, Feeds, Model]]:
        each_runs = True
        for lead, other in ((self.candidate, rival), (rival, self.candidate)):
            if feeds := self.feeds_led_by(lead, other, jointly=False):
                each_runs &= not all(scenario.failure for scenario in feeds.plan.scenarios)
                yield lead, feeds, other
        if each_runs and (feeds := self.feeds_led_by(self.candidate, rival, jointly=True)):
            yield self.candidate, feeds, rival

    def shared_with(self, rival: Model) -> tuple[Model, dict[Side, FeedSource], Feeds] | None:
        """The lead, both models' sources and the lead's own, from the plan that suits best."""
        best, most = None, 0
        for lead, feeds, other in self._tries(rival):
            if (borrowed := _borrow(other, lead, feeds)) and borrowed.suited > most:
                sources: dict[Side, FeedSource] = {lead.side: feeds, other.side: borrowed}
                best, most = (lead, sources, feeds), borrowed.suited
                if most == len(feeds.plan.scenarios):
                    break
        return best


def plan_together(
    candidate: Model, rivals: Mapping[RivalSide, Model], order: Order, samples: LocalSamples | None
) -> dict[Side, FeedSource]:
    """Every source has a scenario for each of the candidate's, in the same order. Those that are
    fed alike have the same `plan`."""
    planner, unsuited = _Planner(candidate, order, samples), set()
    for rival in rivals.values():
        if shared := planner.shared_with(rival):
            lead, sources, feeds = shared
            break
        unsuited.add(rival.side)
    else:
        lead = candidate
        feeds = Feeds(candidate.context, candidate.bundle, candidate.proto, order, samples)
        sources = {"candidate": feeds}
    for side, rival in rivals.items():
        if side not in sources:
            borrowed = None if side in unsuited else _borrow(rival, lead, feeds)
            sources[side] = borrowed or SeparateFeeds(
                rival, candidate, sources["candidate"], order.values
            )
    return sources


def model_of(context: JobContext, side: Side, bundle: Bundle, proto: onnx.ModelProto) -> Model:
    """Each has a folder of its own, for its working copies."""
    (folder := context.bounds.folder / side).mkdir()
    bounds = replace(context.bounds, folder=folder)
    return Model(
        side,
        bundle,
        proto,
        JobContext(context.host, bundle.graph_path, bounds, context.host.working[0]),
    )
