"""What a job feeds: one feed for each real sample, with planned inputs for whatever it lacks."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import onnx

from onnxlab.errors import InputError, listing
from onnxlab.inputs.generate import generate
from onnxlab.inputs.overrides import Given, sweep
from onnxlab.inputs.pairing import Pairing, translate
from onnxlab.inputs.samples.loading import load_samples
from onnxlab.inputs.samples.reading import Sample
from onnxlab.model.bundle import Bundle
from onnxlab.model.graph import signature
from onnxlab.schema.document import Notice
from onnxlab.schema.input_plan import InputPlan, shape_text
from onnxlab.schema.job_request import Order
from onnxlab.schema.results import Result, Side
from onnxlab.schema.samples import LocalSamples
from onnxlab.schema.throughput import items_per_s
from onnxlab.timing.context import JobContext
from onnxlab.timing.planning import FeedTrial, plan_job
from onnxlab.verify.outputs import Outputs


@dataclass(frozen=True, eq=False)
class Model:
    """One side of a comparison."""

    side: Side
    bundle: Bundle
    proto: onnx.ModelProto
    context: JobContext


class FeedSource(Protocol):
    @property
    def plan(self) -> InputPlan: ...

    @property
    def context(self) -> JobContext: ...

    @property
    def expected(self) -> Outputs:
        """An entry for each feed."""

    def make(self, scenario: int) -> list[dict[str, Any]]: ...

    def annotate(self, result: Result) -> Result:
        """Say on a result what it was fed."""


class Feeds:
    def __init__(
        self,
        context: JobContext,
        bundle: Bundle,
        model: onnx.ModelProto,
        order: Order,
        local: LocalSamples | None,
        also: FeedTrial | None = None,
    ) -> None:
        self._real = real = load_samples(local, model, order) if local else None
        self.samples = real.samples if real else [Sample("synthetic")]
        self.expected = [sample.expected for sample in self.samples]
        inputs = signature(model)

        def points(sample: Sample) -> list[Given]:
            asked = (inputs, order.dims, order.shapes, order.values)
            # A scenario is named after what was asked for, not after one sample's shapes.
            pairs = zip(sweep(*asked, sample.inputs), sweep(*asked), strict=True)
            return [replace(point, label=bare.label) for point, bare in pairs]

        first = self.samples[0]
        self.plan, self.context = plan_job(context, bundle, model, points(first), also)
        self._uncount_mixed_batches()
        self._plans = {repr(first.shapes): self.plan}
        for sample in self.samples:
            # A mask or a length that was planned round one shape does not suit another.
            if len(sample.inputs) < len(inputs) and repr(sample.shapes) not in self._plans:
                plan, _ = plan_job(context, bundle, model, points(sample), also)
                self._plans[repr(sample.shapes)] = _alike(plan, self.plan, sample)

    def _uncount_mixed_batches(self) -> None:
        """Where the samples hold different numbers of items, no one number is a call's."""
        for scenario in self.plan.scenarios:
            for each in scenario.inputs:
                shapes = [sample.shapes.get(each.name) for sample in self.samples]
                axis = each.batch_axis
                if axis is not None and len({tuple(s[axis : axis + 1]) for s in shapes if s}) > 1:
                    scenario.batch = None

    def make(self, scenario: int) -> list[dict[str, Any]]:
        plans = (self._plans.get(repr(sample.shapes), self.plan) for sample in self.samples)
        pairs = zip(plans, self.samples, strict=True)
        return [generate(plan.scenarios[scenario], sample.inputs) for plan, sample in pairs]

    def annotate(self, result: Result) -> Result:
        if not self._real:
            return result
        result.real_samples = self._real.summary.id
        result.warnings += self._real.summary.warnings
        if result.sample_p50_ms and not result.batch:
            result.items_per_s = items_per_s(
                self._mean_batch(result.scenario), result.sample_p50_ms
            )
        if ranges := list(self._shape_ranges()):
            result.shapes_vary = True
            message = f"The samples' shapes vary ({listing(ranges, 4)}), so the figures are of a"
            hint = "For the figures of one shape, give only samples of that shape."
            notice = Notice(code="shapes_vary", message=f"{message} mixture.", hint=hint)
            result.warnings.append(notice)
        return result

    def _mean_batch(self, scenario: str) -> float | None:
        """Of samples that hold different numbers of items."""
        inputs = (each for s in self.plan.scenarios if s.name == scenario for each in s.inputs)
        means = (
            statistics.fmean(sample.shapes[each.name][each.batch_axis] for sample in self.samples)
            for each in inputs
            if each.batch_axis is not None and each.name in self.samples[0].shapes
        )
        return max(means, default=None)

    def _shape_ranges(self) -> Iterator[str]:
        for name in self.samples[0].inputs:
            shapes = sorted({extent(sample.inputs[name]) for sample in self.samples})
            if shapes[1:]:
                yield f"{name} from {shapes[0][1]} to {shapes[-1][1]}"


@dataclass(frozen=True)
class Borrowed:
    """Another model's feeds. Its expected outputs are its own, so they are not borrowed."""

    lender: FeedSource
    context: JobContext
    pairs: Pairing | None = None
    """Default: both have the same inputs."""

    @property
    def plan(self) -> InputPlan:
        return self.lender.plan

    @property
    def expected(self) -> Outputs:
        return [{} for _ in self.lender.expected]

    def make(self, scenario: int) -> list[dict[str, Any]]:
        feeds = self.lender.make(scenario)
        return feeds if self.pairs is None else [translate(feed, self.pairs) for feed in feeds]

    def annotate(self, result: Result) -> Result:
        return self.lender.annotate(result)


def extent(value: Any) -> tuple[tuple[int, ...], str]:
    """A value's size, to sort by and in words."""
    if value is None:
        return (), "absent"
    if isinstance(value, dict):
        return (len(value),), f"{len(value)} keys"
    if isinstance(value, list):
        elements = sum(math.prod(item.shape) for item in value if hasattr(item, "shape"))
        return (len(value), elements), f"{len(value)} items of {elements} elements in all"
    return (math.prod(value.shape),), shape_text(value.shape)


def _alike(plan: InputPlan, first: InputPlan, sample: Sample) -> InputPlan:
    if [each.name for each in plan.scenarios] != [each.name for each in first.scenarios]:
        message = f"The inputs that {sample.name} lacks cannot be planned as the first sample's."
        raise InputError("samples_incomplete", message, "Put every input in the samples.")
    return plan
