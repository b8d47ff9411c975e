"""Builds a model's variants, and enters them beside it."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from onnxlab.errors import MeasureError, OnnxlabError, listing
from onnxlab.model.bundle import Bundle
from onnxlab.model.load import load_graph
from onnxlab.probe.ort_mark import is_ort_format
from onnxlab.probe.values import write_values
from onnxlab.providers.names import CPU
from onnxlab.runtimes.probe_process import UnavailableError
from onnxlab.schema.config import Config
from onnxlab.schema.document import Notice
from onnxlab.schema.input_plan import Scenario, shape_text
from onnxlab.schema.job_request import Order
from onnxlab.schema.results import Progress
from onnxlab.schema.spec import VariantKind
from onnxlab.schema.variants import HOLD_OUT_FROM, JudgedOn, Recipe, Variant, not_kept
from onnxlab.timing.context import JobContext, unfailed
from onnxlab.timing.feeding.trial_session import TrialSession
from onnxlab.timing.model_under_test import ModelUnderTest
from onnxlab.timing.progress import Observer
from onnxlab.variants import builder, fitness
from onnxlab.variants.fitness import SkippedError


@dataclass(frozen=True)
class Built:
    variant: Variant
    entrant: ModelUnderTest | None = None
    """It has not flown, and is fed what the original is."""

    def suits(self, scenario_number: int) -> bool:
        """Fixed shapes suit only the scenarios that have them."""
        if not (self.entrant and self.variant.recipe):
            return False
        scenarios = self.entrant.feeds.plan.scenarios
        shapes = scenarios[scenario_number].shapes
        return all(shapes.get(name) == fixed for name, fixed in self.variant.recipe.shapes.items())


def _fed(scenario: Scenario) -> JudgedOn:
    kinds = {each.values.kind for each in scenario.inputs} - {"absent"}
    if "real" not in kinds:
        return "synthetic"
    return "samples" if kinds == {"real"} else "partly_synthetic"


def _keep(variant: Variant, bundle: Bundle, observer: Observer) -> None:
    """A variant that the lab will not take is measured all the same."""
    try:
        if all(observer.keep(bundle.folder / name) for name in bundle.manifest.files):
            variant.manifest = bundle.manifest
    except OnnxlabError as error:
        variant.warnings.append(not_kept(Notice.of(error)))


@dataclass(frozen=True)
class _Workshop:
    original: ModelUnderTest
    order: Order
    observer: Observer

    def _first_scenario(self) -> int:
        if is_ort_format(self.original.bundle.graph_path):
            message = "The tools cannot read the .ort format."
            raise SkippedError("ort_format", message, "Give the .onnx file that it was made from.")
        for number, scenario in enumerate(self.original.feeds.plan.scenarios):
            cells = self.original.groups[number]
            if unfailed(cells) or not (cells or scenario.failure):
                return number
        raise SkippedError("original_failed", "The original itself could not be run.")

    def _try(self, context: JobContext, bundle: Bundle, feed: dict[str, Any]) -> JobContext:
        """The context to measure on. What only an accelerator may be able to run is left to it."""
        with closing(TrialSession(context, bundle)) as trials:
            error = trials.run_feed(feed).error
            if error and all(config.provider == CPU for config in self.order.settings):
                message = f"The tool made a model that does not run. {error}"
                raise MeasureError("variant_broken", message, builder.TOOL_AT_FAULT)
            return trials.context

    def make(self, kind: VariantKind, context: JobContext) -> tuple[Variant, Bundle, JobContext]:
        number, model = self._first_scenario(), self.original.model
        feeds = self.original.feeds.make(number)
        judged_on = _fed(self.original.feeds.plan.scenarios[number])
        recipe, arguments = Recipe(tool=""), dict[str, Any]()
        if kind == "fixed":
            recipe.shapes = arguments["shapes"] = fitness.shapes_to_fix(model, feeds)
        elif kind == "float16":
            fitness.require_float32(model)
        elif kind != "simplified":
            fitness.require_quantizable(model)
        if kind == "int8-static":
            if judged_on == "synthetic":
                message = "It must be calibrated on real samples, and none were given."
                raise SkippedError("needs_samples", message, "Give some with --inputs.")
            used = [f for n, f in enumerate(feeds) if len(feeds) < HOLD_OUT_FROM or n % 4 != 3]
            write_values(path := context.bounds.folder / "calibration", used)
            recipe.calibration_samples, arguments["feeds"] = len(used), str(path)
            judged_on = "calibration_samples" if len(used) == len(feeds) else judged_on
        self.observer.progress(Progress(stage=f"building the variant {kind}"))
        bundle, recipe.tool = builder.build(self.original.bundle, kind, context.bounds, **arguments)
        context = self._try(replace(context, model_path=bundle.graph_path), bundle, feeds[0])
        variant = Variant(kind=kind, model=bundle.manifest.ref, recipe=recipe, judged_on=judged_on)
        return variant, bundle, context


def _leave_out_unsuited(built: Built, entrant: ModelUnderTest, recipe: Recipe) -> None:
    unsuited = [n for n in range(len(entrant.feeds.plan.scenarios)) if not built.suits(n)]
    if not unsuited:
        return
    shapes = listing((f"{name}={shape_text(shape)}" for name, shape in recipe.shapes.items()), 4)
    message = f"It is fixed to {shapes}, so scenarios with other shapes are left out."
    error = UnavailableError("other_shapes", message, "Ask for one shape in each run.")
    built.variant.warnings.append(Notice.of(error))
    for cell in (cell for number in unsuited for cell in entrant.groups[number]):
        cell.error = error


def _build(shop: _Workshop, kind: VariantKind, settings: Sequence[Config]) -> Built:
    context = shop.original.feeds.context
    (folder := context.bounds.folder / f"variant-{kind}").mkdir()
    try:
        variant, bundle, context = shop.make(
            kind, replace(context, bounds=replace(context.bounds, folder=folder))
        )
    except OnnxlabError as error:
        shutil.rmtree(folder)
        state = "skipped" if isinstance(error, SkippedError) else "failed"
        return Built(Variant(kind=kind, state=state, error=Notice.of(error)))
    _keep(variant, bundle, shop.observer)
    model, feeds = load_graph(bundle.graph_path), shop.original.feeds.lent_to(context)
    entrant = ModelUnderTest(bundle, model, feeds, settings, variant=kind, keeps_outputs=True)
    assert variant.recipe
    _leave_out_unsuited(built := Built(variant, entrant), entrant, variant.recipe)
    return built


def build_variants(
    original: ModelUnderTest, settings: Sequence[Config], order: Order, observer: Observer
) -> list[Built]:
    """One for each kind in the order, built or with the reason why not. The observer is given the
    files of each to keep."""
    shop, built = _Workshop(original, order, observer), []
    for kind in order.variants:
        observer.intermission()
        built.append(_build(shop, kind, settings))
    return built
