"""What every method of measuring is given, and the first and last steps that they share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import onnx

from onnxlab.jobs.explaining import explain_job
from onnxlab.jobs.memory import explain_memory
from onnxlab.jobs.profiling import ProfiledModel
from onnxlab.jobs.quality.judge import QualityJudge
from onnxlab.jobs.quality.mixed_precision import search_mixed_precision
from onnxlab.jobs.variants import BuiltVariant, VariantBuilder
from onnxlab.model.bundle import Bundle
from onnxlab.model.reading import read_proto
from onnxlab.runtimes.releases import ReleaseSource
from onnxlab.schema.job_request import JobRequest
from onnxlab.schema.results import Measurement, ReferenceSide, Result
from onnxlab.schema.samples import LocalSamples
from onnxlab.schema.spec import VariantKind
from onnxlab.timing.context import Cell, JobContext
from onnxlab.timing.feeding.feeds import Feeds
from onnxlab.timing.loops.planning import LoopPlanner
from onnxlab.timing.model_under_test import ModelUnderTest
from onnxlab.timing.progress import Observer
from onnxlab.verify.quality.scorers import OwnMetric


@dataclass(frozen=True)
class RunningJob:
    """A job that holds the host's lock and has a folder to work in."""

    context: JobContext
    request: JobRequest
    bundle: Bundle
    """The run's own model, which in a comparison is the candidate."""
    references: Mapping[ReferenceSide, Bundle]
    samples: LocalSamples | None
    observer: Observer
    own_metrics: Mapping[str, OwnMetric] = field(default_factory=dict)
    """A script's own metrics of quality. A worker's job never has any."""
    releases: ReleaseSource | None = None
    """What installs releases of onnxruntime, for a bisection on a host that allows it."""

    @cached_property
    def quality(self) -> QualityJudge:
        return QualityJudge(self.request, self.observer, self.own_metrics)

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The graph of the run's own model."""
        return read_proto(self.bundle.graph_path)

    def plan_feeds(self, request: JobRequest) -> Feeds:
        """Plan the inputs of the run's own model, at the sizes that `request` gives."""
        about = self.context, self.bundle, self.model
        return LoopPlanner(*about, request, self.samples, self.observer).plan()

    def build_variants(self, original: ModelUnderTest) -> list[BuiltVariant]:
        """Return each variant that is asked for, built or with the reason why it was not.

        The observer is given the files of each to keep.
        """
        builder = VariantBuilder(original, self.request, self.observer)
        generates = original.feeds.plan.generates
        asked = self.request.variants + self.request.variants_of_generators * generates
        built: dict[VariantKind, BuiltVariant] = {
            kind: builder.build(kind) for kind in asked if kind != "int8-mixed"
        }
        if "int8-mixed" in asked:
            built["int8-mixed"] = search_mixed_precision(builder, self.quality, built)
        for each in built.values():
            builder.keep_files(each)
        return [*built.values()]

    def explain(
        self,
        measurement: Measurement,
        results: Mapping[Cell, Result],
        models: Iterable[ModelUnderTest],
    ) -> None:
        """Add to a measurement its changes' causes, its activations and any profiles."""
        profiled: dict[Cell, ProfiledModel] = {}
        for model in models:
            profiled |= dict.fromkeys(model.cells, ProfiledModel(model.context, model.bundle))
        explain_job(measurement, results, profiled, self.observer, profile=self.request.profile)
        explain_memory(measurement, results, profiled, self.observer, profile=self.request.profile)
