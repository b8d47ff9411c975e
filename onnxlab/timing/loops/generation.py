"""Greedy generation: two scenarios for each length of prompt, and the figures that join them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from onnxlab.errors import InputError, MeasureError, OnnxlabError
from onnxlab.inputs.loops.graphs import Generator
from onnxlab.inputs.loops.prompts import (
    Lengths,
    Prompt,
    asks_for_generation,
    choose_lengths,
    made_up_prompt,
    refuse_past_context,
)
from onnxlab.model.bundle import Bundle
from onnxlab.model.settings import TOKENIZER, read_settings
from onnxlab.probe.values import read_values, write_values
from onnxlab.providers.catalog import provider_named
from onnxlab.runtimes.error_messages import NodeError
from onnxlab.runtimes.probe_process import Probe
from onnxlab.schema.document import Notice
from onnxlab.schema.input_plan import PlannedInput, Scenario, Values
from onnxlab.schema.job_request import JobRequest
from onnxlab.schema.loops import GENERATING, Figure, Generation, Loop, LoopKind
from onnxlab.schema.results import Progress, Result
from onnxlab.stats import figures
from onnxlab.timing.context import Cell, JobContext
from onnxlab.timing.feeding.feeds import AddedScenario, FeedRecipe, Feeds
from onnxlab.timing.loops.workload import LoopCall, loop_trials
from onnxlab.timing.memory_split import split_memory
from onnxlab.timing.progress import Observer
from onnxlab.verify.outputs import Outputs

_DESCRIPTIONS = {
    "prefill": "One call runs from a prompt of {prompt:,} tokens to the first new token.",
    "decode": "One call is one greedy step, out of {new:,} tokens after a prompt of {prompt:,}.",
}
_NO_INPUTS = Scenario(name="", inputs=[])
_FAILURES_OF_RUNS = ("run_failed", "timeout", "out_of_memory", "disk_full")
"""After any other, the CPU could not load the model, and another provider still may."""
_SMALLEST_CONTEXT = 32


@dataclass(frozen=True)
class GenerationCall(LoopCall):
    """The prefill of one generation, or one of its decode steps, as the cell's scenario says."""

    generator: Generator
    lengths: Lengths
    tokens: Sequence[int] = ()
    """The new tokens that all cells follow."""

    @property
    def is_one_run(self) -> bool:
        return not (self.parts or self.generator.steps["first"].width)

    def _shares_cache(self, cell: Cell) -> bool:
        """Only onnxruntime's own kernels are known to write a cache in place."""
        own_kernels = provider_named(cell.config.provider).tensor_device is not None
        return self.generator.can_share_cache and own_kernels

    def _state_file(self, cell: Cell) -> Path:
        return cell.feeds_path.with_name("caches-{}-{}-{}".format(*self.lengths))

    def arguments(self, cell: Cell) -> dict[str, Any]:
        return {
            "graphs": self.generator.for_probe,
            "device": self.device(cell),
            "batch": self.lengths.batch,
            "new_tokens": self.lengths.new,
            "shares_cache": self._shares_cache(cell),
            "state_file": str(self._state_file(cell)),
        }

    def reference_file(self, folder: Path) -> Path:
        """Return where the planning of the model in this folder leaves the outputs of its run."""
        return folder / "reference-{}-{}-{}".format(*self.lengths)

    def known_reference(self, cell: Cell) -> Outputs | None:
        path = self.reference_file(cell.feeds_path.parent)
        return read_values(path) if cell.scenario.loop_kind == "prefill" and path.exists() else None

    def examine(self, cell: Cell, outputs: Outputs) -> Outputs:
        cell.own_tokens = outputs[0]["logits"].argmax(axis=-1).tolist()
        return outputs

    def end_round(self, context: JobContext, cell: Cell, probe: Probe) -> None:
        """Only the first round goes on to the last token, so its peak is the floor of the rest."""
        first, *later = cell.rounds
        if not later:
            probe.ask("end_round")
        super().end_round(context, cell, probe)
        if later and not self._shares_cache(cell):
            later[-1].peak_memory_bytes = max(later[-1].peak_memory_bytes, first.peak_memory_bytes)

    def add_figures(self, cell: Cell, result: Result, siblings: Sequence[Cell]) -> None:
        super().add_figures(cell, result, siblings)
        alike = (c for c in (*siblings, cell) if c.workload is self and not c.error)
        phases = {each.scenario.loop_kind: each for each in alike}
        prefill, decode = phases.get("prefill"), phases.get("decode")
        if decode and decode is not cell:
            return
        prompt, new, batch = self.lengths
        ttft = _median_ms(prefill)
        if prefill and ttft:  # The steps' own probes never held a prefill's tensors.
            peaks = [each.peak_memory_bytes / 2**20 for each in prefill.rounds]
            result.peak_memory_mb, result.memory_range_mb = max(peaks), (min(peaks), max(peaks))
            result.memory = split_memory(prefill)
        pairs = zip(self.tokens, prefill.own_tokens[0], strict=True) if prefill else ()
        agreeing = [*itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]
        energy_mj = result.energy_per_call_mj if decode else None
        result.generation = Generation(
            prompt_tokens=prompt,
            new_tokens=new,
            ttft_ms=ttft,
            prefill_tokens_per_s=_per_second(batch * prompt, ttft),
            decode_tokens_per_s=_per_second(batch, _median_ms(decode)),
            cache_mb=self._state_file(cell).stat().st_size / 2**20,
            shared_cache=self._shares_cache(cell),
            energy_per_token_mj=energy_mj and energy_mj / batch,
            tokens=[*self.tokens],
            agreeing_tokens=len(agreeing) if prefill else None,
        )


def _median_ms(cell: Cell | None) -> Figure | None:
    if not (cell and cell.rounds):
        return None
    latency = figures.latency(cell.rounds)
    return Figure(p50=latency.p50, low=latency.p50_low, high=latency.p50_high)


def _per_second(tokens: int, ms: Figure | None) -> Figure | None:
    if ms is None:
        return None
    low, high = (each and 1000 * tokens / each for each in (ms.high, ms.low))
    return Figure(p50=1000 * tokens / ms.p50, low=low, high=high)


def _scenario(kind: LoopKind, generator: Generator, lengths: Lengths, prompt: Prompt) -> Scenario:
    fed = PlannedInput(
        name=generator.tokens.name,
        dtype=generator.tokens.dtype,
        shape=[lengths.batch, lengths.prompt],
        free_axes=[],
        batch_axis=0,
        values=prompt.values,
        values_reason=prompt.reason,
        values_guessed=False,
    )
    description = _DESCRIPTIONS[kind].format(**lengths._asdict())
    loop = Loop(
        kind=kind, description=description, prompt_tokens=lengths.prompt, new_tokens=lengths.new
    )
    name = f"generation {kind} prompt={lengths.prompt}" + f" batch={lengths.batch}" * (
        lengths.batch > 1
    )
    return Scenario(name=name, inputs=[fed], batch=lengths.batch, loop=loop)


def _own_prompts(feeds: Feeds, generator: Generator) -> list[list[int]]:
    """Return the first row of ids in each of the user's timed samples."""
    given = (
        (each.inputs.get(generator.tokens.name) for each in feeds.samples.samples)
        if feeds.samples
        else ()
    )
    return [ids[0].tolist() for ids in given if isinstance(ids, np.ndarray) and ids.size]


@dataclass(frozen=True)
class GenerationPlanner:
    """Plans the generations of one model."""

    feeds: Feeds
    bundle: Bundle
    generator: Generator
    request: JobRequest
    observer: Observer

    def _workload(self, lengths: Lengths, tokens: Sequence[int] = ()) -> GenerationCall:
        return GenerationCall(self.bundle.manifest.parts, self.generator, lengths, tokens)

    def _feed(self, prompt: np.ndarray, tokens: Sequence[int]) -> dict[str, Any]:
        start = read_settings(self.bundle.paths).start_token or 0
        before = start if self.generator.has_encoder else prompt[0, -1]
        return {"tokens": np.array([[before, *tokens[:-1]]], np.int64), "prompt": prompt}

    def _greedy_tokens(self, lengths: Lengths, prompt: Prompt) -> list[int]:
        """Generate in the reference configuration. Raises a MeasureError if that fails."""
        self.observer.progress(Progress(stage=f"generating from {lengths.prompt:,} tokens"))
        scenario = _scenario("prefill", self.generator, lengths, prompt)
        feed = self._feed(prompt.of_length(lengths.prompt), [])
        try:
            with loop_trials(self.feeds.context) as trials:
                (outputs,) = trials.outputs(self._workload(lengths), scenario, [feed])
        except MeasureError as error:
            if error.code in _FAILURES_OF_RUNS:
                raise
            return list(prompt.of_length(lengths.new)[0].tolist())
        write_values(
            self._workload(lengths).reference_file(self.feeds.context.bounds.folder), [outputs]
        )
        return list(outputs["logits"][0].argmax(axis=-1).tolist())

    def _phases(
        self, lengths: Lengths, prompt: Prompt, tokens: Sequence[int] | OnnxlabError
    ) -> Iterator[AddedScenario]:
        run_by = tokens if isinstance(tokens, OnnxlabError) else self._workload(lengths, tokens)
        own = (
            {}
            if isinstance(tokens, OnnxlabError)
            else self._feed(prompt.of_length(lengths.prompt), tokens)
        )
        for kind in GENERATING[: min(2, lengths.new)]:
            scenario = _scenario(kind, self.generator, lengths, prompt)
            yield AddedScenario(scenario, [FeedRecipe(_NO_INPUTS, {}, own)], run_by)

    def plan(self, warnings: list[Notice]) -> list[AddedScenario]:
        """Return the scenarios. One that nobody asked for and that fails becomes a warning."""
        own, size = _own_prompts(self.feeds, self.generator), self.bundle.manifest.size_bytes
        prompt = (
            Prompt([*itertools.chain(*own)], Values(kind="real"), "the samples' tokens, in order")
            if own
            else made_up_prompt(self.generator, self.bundle.paths.get(TOKENIZER))
        )
        is_optional = bool(self.feeds.plan.scenarios) and not asks_for_generation(self.request)
        tokens, added = dict[int, Sequence[int] | OnnxlabError](), list[AddedScenario]()
        for lengths in choose_lengths(
            self.generator, self.request, size, len(own[0]) if own else None
        ):
            try:
                tokens[lengths.prompt] = tokens.get(lengths.prompt) or self._greedy_tokens(
                    lengths, prompt
                )
            except MeasureError as error:
                if smaller := self._with_smaller_context(lengths, error):
                    return smaller.plan(warnings)
                tokens[lengths.prompt] = error
            if is_optional and isinstance(failure := tokens[lengths.prompt], OnnxlabError):
                warnings.append(left_out(f"A generation from {lengths.prompt:,} tokens", failure))
            else:
                added += self._phases(lengths, prompt, tokens[lengths.prompt])
        return added

    def _with_smaller_context(
        self, failed: Lengths, error: MeasureError
    ) -> "GenerationPlanner | None":
        """Where nothing states the context, a node that fails may show that it was exceeded."""
        chosen = self.request.prompt_tokens or self.request.new_tokens or self.feeds.samples
        smaller = 2 ** ((failed.prompt + failed.new - 1).bit_length() - 1)
        if chosen or not isinstance(error, NodeError) or smaller < _SMALLEST_CONTEXT:
            return None
        return replace(self, generator=replace(self.generator, context=smaller))

    def like(self, lead: Feeds) -> Iterator[AddedScenario]:
        """Yield another model's generations for this one, with the very same tokens."""
        workloads: dict[Lengths, GenerationCall] = {}
        vocabulary = self.generator.vocabulary or 2**31
        for number, scenario in enumerate(lead.plan.scenarios):
            if not scenario.generates:
                continue
            recipes, theirs = lead.recipes[number], lead.workloads.get(number)
            if not isinstance(theirs, GenerationCall):
                yield AddedScenario(scenario, recipes, lead.impossible[number])
                continue
            try:
                refuse_past_context(self.generator, theirs.lengths.prompt, theirs.lengths.new)
            except InputError as error:
                yield AddedScenario(scenario, recipes, error)
                continue
            own = {name: ids % vocabulary for name, ids in recipes[0].own.items()}
            ours = workloads.setdefault(
                theirs.lengths, self._workload(theirs.lengths, theirs.tokens)
            )
            yield AddedScenario(scenario, [FeedRecipe(_NO_INPUTS, {}, own)], ours)


def left_out(what: str, error: OnnxlabError) -> Notice:
    message = f"{what} is left out. {error.message}"
    return Notice(code="generation_left_out", message=message, hint=error.hint)


def known_shapes(feeds: Feeds) -> Mapping[str, list[int]]:
    """Return the shapes of a single call that ran, in the model's own names."""
    ran = (number for number, each in enumerate(feeds.plan.scenarios) if not each.failure)
    shapes = next((feeds.recipes[number][0].shapes for number in ran), {})
    pairs = feeds.translation
    return (
        shapes if pairs is None else {b.name: shapes[a.name] for a, b in pairs if a.name in shapes}
    )
