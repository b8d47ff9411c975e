"""Where a process's memory goes, what is alive at the peak, and whether the memory grows."""

from typing import Literal

from pydantic import Field

from onnxlab.schema.document import Document, Notice

MIB = 2**20


class LiveTensor(Document):
    """A computed tensor that is in memory at the peak."""

    name: str
    """Its name in the uploaded file, or the one that onnxruntime made up for it."""
    made_by: str
    """The node that computed it, named as in `PeakKernel.node`."""
    needed_by: str | None
    """The last node that reads it. Null if it is kept as an output."""
    dtype: str
    """The type of its elements."""
    shape: list[int]
    """The shape that it really had."""
    bytes: int
    """Its size."""


class PeakKernel(Document):
    """A kernel, with all the activations that are in memory while it runs."""

    node: str
    """The chief node of the uploaded file that it stands for, or else the kernel's own name."""
    in_file: bool
    """Whether `node` is a node of the uploaded file."""
    operator: str
    """The kernel's operator type."""
    bytes: int
    """All activations at that moment: its own tensors, others that wait, and its scratch."""
    scratch_bytes: int | None
    """What it allocated and freed again. That shows only where it set a new high, and is null
    elsewhere."""


class ActivationPeak(Document):
    """The moment of an inference at which the activations are largest."""

    source: Literal["allocator", "shapes"]
    """Whether the kernels' bytes were read from onnxruntime's allocator or, on a version that does
    not tell them, added up from the shapes of the tensors that were alive."""
    kernels: list[PeakKernel]
    """The kernels with the most bytes, the one at the peak first."""
    tensors: list[LiveTensor]
    """The largest of the tensors that are alive at the peak."""
    tensor_count: int
    """How many are alive there."""
    tensor_bytes: int
    """The size of them all."""
    sample: int | None = None
    """With several real samples: the number of the one that needs most, counted from 1."""
    graph: str | None = None
    """Where a call is several runs: the graph of which one run was looked at."""

    @property
    def unnamed_bytes(self) -> int:
        """What the peak holds beyond its tensors and its kernel's scratch."""
        top = self.kernels[0]
        return max(0, top.bytes - (top.scratch_bytes or 0) - self.tensor_bytes)


class Memory(Document):
    """The parts of a result's peak memory in MiB, from the round with the highest peak. A part that
    cannot be known is null. The others add up to the peak, with `inference_mb` counted once."""

    runtime_mb: float | None = None
    """Python, numpy and onnxruntime, with the pages of their code that were used."""
    weights_mb: float | None = None
    """What the loaded session keeps: its weights as it packed them, its graph and its kernels."""
    loading_mb: float | None = None
    """What loading adds to the peak beyond that: copies that it held for a moment, and memory that
    it freed but the process kept."""
    inputs_mb: float | None = None
    """The inputs, with all real samples."""
    inference_mb: float | None = None
    """What running the model adds, which is the next two together."""
    activations_mb: float | None = None
    """The most that one inference has allocated at once: tensors, outputs and kernels' scratch."""
    arena_mb: float | None = None
    """What running keeps beyond that, which is above all free blocks of onnxruntime's arena."""
    other_mb: float | None = None
    """What is left of the peak."""
    load_peak_mb: float | None = None
    """The whole process's peak until the model was loaded. It is no part, and equals the result's
    peak if no inference needed more."""
    at_peak: ActivationPeak | None = None
    """The nodes and tensors at the activations' peak. A run with profiles has it, and so has a
    comparison in which the activations changed."""
    notes: list[Notice] = Field(default_factory=list)
    """What is withheld, and why."""


PARTS = ("runtime", "weights", "loading", "inputs", "activations", "arena", "other")
INFERENCE = "activations and arena"


def parts_mb(*splits: Memory) -> list[dict[str, float | None]]:
    """Return each split's parts by name. If any lacks the activations, they join the arena."""
    apart = all(each.activations_mb is not None for each in splits)
    fields = {name: f"{name}_mb" for name in PARTS}
    if not apart:
        joined = {"activations": INFERENCE, "arena": INFERENCE}
        fields = {joined.get(name, name): field for name, field in fields.items()}
        fields[INFERENCE] = "inference_mb"
    return [{name: getattr(each, field) for name, field in fields.items()} for each in splits]


def changes_mb(base: Memory, candidate: Memory) -> dict[str, float]:
    """Return how much each part grew, the largest change first. Empty unless both have them all."""
    before, after = parts_mb(base, candidate)
    pairs = {name: (before[name], after[name]) for name in before}
    known = {n: new - old for n, (old, new) in pairs.items() if old is not None and new is not None}
    ordered = sorted(known.items(), key=lambda each: -abs(each[1]))
    return dict(ordered) if len(known) == len(pairs) else {}


class MemoryGrowth(Document):
    """Whether the process's memory went on growing in a sustained run, once it was warm."""

    verdict: Literal["steady", "growing", "inconclusive"]
    """`steady` allows one step. `inconclusive` means more growth than that, but not throughout, or
    too few windows to tell."""
    measure: Literal["resident", "allocated"]
    """What the figures are of. `allocated` is used if only that is in doubt: a leak can fill memory
    that was freed earlier, and so not show in the resident memory at first."""
    warm_up_mb: float
    """The growth from the end of the first window to the end of the first third."""
    growth_mb: float
    """The growth from there to the end."""
    largest_step_mb: float
    """The most of that which came in one stretch."""
    bytes_per_call: float | None
    """The median growth for each call among the stretches, which a one-off step does not move."""
    bytes_per_call_low: float | None
    """The lower end of its interval of at least 95%. Null with too few windows."""
    bytes_per_call_high: float | None
    """The upper end of that interval."""
