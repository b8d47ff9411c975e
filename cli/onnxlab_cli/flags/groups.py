"""The flags that say what to measure and how to gate, each declared once for every command."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Protocol

import typer

from onnxlab_cli.flags.options import option

if TYPE_CHECKING:
    from onnxlab.inputs.samples.finding import SamplePaths
    from onnxlab.schema.spec import Spec


BudgetOption = Annotated[
    list[str] | None,
    option(
        "KEY=LIMIT",
        "p50_ms, p99_ms, memory_mb, load_ms, ttft_ms, token_ms or real_time_factor, as in "
        "p50_ms=5,on=pi-1.",
    ),
]


class Group(Protocol):
    """Flags that several commands share, and that set keys of a spec."""

    def keys(self) -> dict[str, Any]:
        """Return the keys of the spec that these flags set."""


@dataclass(frozen=True)
class VariantFlags:
    """The flag that asks for other forms of a model."""

    variants: Annotated[
        bool,
        typer.Option("--variants", help="Also build and measure smaller and simpler forms."),
    ] = False
    variant: Annotated[
        list[str] | None,
        option(
            "LIST",
            "Only some: simplified, fixed, float16, int8-dynamic, int8-static, int8-mixed, int4.",
        ),
    ] = None

    def keys(self) -> dict[str, Any]:
        return {"variants": self.variant or self.variants or None}


@dataclass(frozen=True)
class SampleFlags:
    """The flags that name real samples, and say how they are read."""

    inputs: Annotated[
        list[Path] | None,
        option("PATH", "Real samples: arrays, a table, texts, or a folder of images or sounds."),
    ] = None
    labels: Annotated[
        Path | None, option("FILE", "One label for each sample: .npy, text, CSV or COCO's JSON.")
    ] = None
    tokenizer: Annotated[
        Path | None, option("FILE", "For texts. Default: the tokenizer.json beside the model.")
    ] = None
    preprocess: Annotated[
        list[str] | None,
        option("STEPS", "For images, sounds or a table, as in 'imagenet size=224'."),
    ] = None

    def paths(self, expected: list[Path] | None = None) -> "SamplePaths":
        from onnxlab.inputs.samples.finding import SamplePaths
        from onnxlab.schema.preprocessing import parse_preprocessing

        steps = parse_preprocessing(" ".join(self.preprocess or []))
        return SamplePaths(self.inputs or [], expected or [], self.labels, self.tokenizer, steps)


@dataclass(frozen=True)
class QualityFlags:
    """The flags that say how quality is measured, and how much of it may be lost."""

    max_loss: Annotated[
        str | None, option("SHARE", "The quality that may be lost: 1% is a point of accuracy.")
    ] = None
    metric: Annotated[
        list[str] | None,
        option("LIST", "accuracy, f1, agreement, cosine, ... Default: what suits the outputs."),
    ] = None
    dataset: Annotated[str | None, option("NAME", "A stored data set, in place of --inputs.")] = (
        None
    )

    def keys(self) -> dict[str, Any]:
        return {"max_loss": self.max_loss, "metric": self.metric, "dataset": self.dataset}


@dataclass(frozen=True)
class GateFlags:
    """The flags that decide whether a comparison or a check passes."""

    strict: Annotated[
        bool | None,
        typer.Option("--strict/--no-strict", help="Whether an undecided gate exits 1."),
    ] = None
    max_drift: Annotated[
        str | None, option("SHARE", "How far the outputs may move, as in 1%. Default: any.")
    ] = None
    max_increase: Annotated[
        list[str] | None,
        option(
            "METRIC=PERCENT",
            "How far peak_memory, load_time or file_size may rise, as in peak_memory=5%. "
            "Default: any.",
        ),
    ] = None
    budget: BudgetOption = None
    advisory: Annotated[
        list[str] | None, option("TARGET", "Hosts that are measured, and never decide.")
    ] = None
    pinned_threshold: Annotated[
        str | None, option("PERCENT", "Against a pinned baseline. Default: --threshold.")
    ] = None

    def keys(self) -> dict[str, Any]:
        from onnxlab_cli.flags.parsing import budget_keys, named_options

        # A comma before a digit is a decimal comma.
        limits = [part for each in self.max_increase or [] for part in re.split(r",(?!\d)", each)]
        limits = [part.strip() for part in limits if part.strip()]
        return {
            "strict": self.strict,
            "max_increase_pct": named_options("--max-increase", "peak_memory=5%", limits),
            "max_drift": self.max_drift,
            "budgets": [*map(budget_keys, self.budget or [])],
            "advisory": self.advisory,
            "pinned_threshold_pct": self.pinned_threshold,
        }


@dataclass(frozen=True)
class GoalFlags:
    """The flags that say what a tuning seeks."""

    objective: Annotated[
        str | None, option("GOAL", "latency (the default), throughput, memory or cost.")
    ] = None
    budget: BudgetOption = None
    max_drift: Annotated[
        str | None,
        option("SHARE", "How far the outputs may move, as in 1%. Default: only by rounding."),
    ] = None
    strict: Annotated[
        bool | None,
        typer.Option("--strict/--no-strict", help="Whether --max-loss must be shown to be kept."),
    ] = None

    def keys(self) -> dict[str, Any]:
        from onnxlab_cli.flags.parsing import budget_keys

        budgets = [*map(budget_keys, self.budget or [])]
        limits = {"budgets": budgets, "max_drift": self.max_drift, "strict": self.strict}
        return {"objective": self.objective, **limits}


@dataclass(frozen=True)
class SizeFlags:
    """The flags that choose one set of inputs, for commands that only read a graph."""

    dim: Annotated[list[str] | None, option("NAME=SIZE", "The size of a free axis.")] = None
    shape: Annotated[list[str] | None, option("NAME=SHAPE", "As in image=1x3x224x224.")] = None
    value: Annotated[
        list[str] | None, option("NAME=VALUES", "For an input that picks a branch or a size.")
    ] = None

    def spec(self) -> "Spec":
        from onnxlab_cli.flags.parsing import build_spec, named_values

        return build_spec(
            None,
            dims=named_values("--dim", "batch=8", self.dim),
            shapes=named_values("--shape", "image=1x3x224x224", self.shape),
            values=named_values("--value", "sr=16000", self.value),
        )


@dataclass(frozen=True)
class SpecFlags:
    """The flags of every command that measures."""

    provider: Annotated[
        list[str] | None, option("LIST", "cpu, cuda, openvino, ... Default: all that work.")
    ] = None
    level: Annotated[
        list[str] | None,
        option(
            "LIST",
            "disable, basic, extended, layout, all. Default: all; bench and tune try several.",
        ),
    ] = None
    threads: Annotated[
        list[str] | None, option("LIST", "Intra-op threads. Default: the physical cores.")
    ] = None
    runtime: Annotated[
        list[str] | None, option("LIST", "Default: for each provider, the first that runs it.")
    ] = None
    copies: Annotated[
        list[str] | None,
        option("LIST", "Host copies: included, excluded. Default: both, on a GPU."),
    ] = None
    gpu: Annotated[
        list[str] | None, option("LIST", "NVIDIA's GPUs, by number. Default: one of each kind.")
    ] = None
    provider_option: Annotated[
        list[str] | None, option("PROVIDER.KEY=VALUE", "As in cuda.use_tf32=0.")
    ] = None
    session_option: Annotated[
        list[str] | None, option("KEY=VALUE", "As in session.intra_op.allow_spinning=0.")
    ] = None
    dim: Annotated[
        list[str] | None, option("NAME=LIST", "Sizes for a free axis, as in batch=1,8.")
    ] = None
    shape: Annotated[
        list[str] | None, option("NAME=SHAPE", "An input's shape, as in image=1x3x224x224.")
    ] = None
    value: Annotated[
        list[str] | None, option("NAME=VALUES", "An input's values: 16000, 480,640 or 0..99.")
    ] = None
    prompt_tokens: Annotated[
        list[str] | None,
        option("LIST", "Prompts for a model that generates. Default: a short and a long one."),
    ] = None
    new_tokens: Annotated[
        str | None, option("COUNT", "Tokens to generate from each prompt. Default: 128.")
    ] = None
    batch: Annotated[
        list[str] | None, option("LIST", "Sequences to generate at once. Default: 1.")
    ] = None
    chunk_ms: Annotated[
        str | None, option("MS", "The new sound in a streaming model's call. Default: a guess.")
    ] = None
    effort: Annotated[
        str | None,
        option("EFFORT", "quick (for bench, one round and no interval), normal or thorough."),
    ] = None
    threshold: Annotated[
        str | None, option("PERCENT", "Smaller differences count as none. Default: 2%.")
    ] = None
    profile: Annotated[
        bool | None, typer.Option("--profile/--no-profile", help="Also show where the time goes.")
    ] = None
    timeout: Annotated[
        float | None, option("SECONDS", "For loading, and for one inference. Default: 300.")
    ] = None
    memory_limit: Annotated[
        int | None, option("MIB", "For one cell. Default: 90% of the host's free memory.")
    ] = None
    on: Annotated[
        list[str] | None,
        option("TARGET", "Hosts, as in pi-1 or arch=aarch64. Default: every pool."),
    ] = None
    priority: Annotated[
        str | None, option("PRIORITY", "gate goes ahead of sweep, the default of bench.")
    ] = None
    wait: Annotated[
        float | None, option("SECONDS", "How long to wait for hosts or a lock. Default: 1800.")
    ] = None
    spec_file: Annotated[
        Path | None,
        typer.Option("--spec", metavar="FILE", help="TOML, YAML or JSON. Flags override it."),
    ] = None

    def spec(self, *groups: Group) -> "Spec":
        """Only the keys that were given are set."""
        from onnxlab_cli.flags.parsing import build_spec, named_options, named_shapes, named_values

        return build_spec(
            self.spec_file,
            providers=self.provider,
            levels=self.level,
            threads=self.threads,
            runtimes=self.runtime,
            copies=self.copies,
            gpus=self.gpu,
            provider_options=named_options(
                "--provider-option", "cuda.use_tf32=0", self.provider_option
            ),
            session_options=named_options(
                "--session-option", "enable_mem_pattern=0", self.session_option
            ),
            dims=named_values("--dim", "batch=1,8", self.dim),
            shapes=named_shapes(self.shape),
            values=named_values("--value", "sr=16000", self.value),
            prompt_tokens=self.prompt_tokens,
            new_tokens=self.new_tokens,
            batches=self.batch,
            chunk_ms=self.chunk_ms,
            effort=self.effort,
            profile=self.profile,
            on=self.on,
            priority=self.priority,
            wait_s=self.wait,
            threshold_pct=self.threshold,
            limits={"timeout_s": self.timeout, "memory_mb": self.memory_limit},
            **{key: value for group in groups for key, value in group.keys().items()},
        )
