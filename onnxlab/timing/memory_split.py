"""Splits a cell's peak memory into parts, from the readings that its timed probes took."""

from onnxlab.schema.document import Notice
from onnxlab.schema.memory import MIB, Memory
from onnxlab.schema.timings import MemoryReadings
from onnxlab.timing.context import Cell

_NO_READINGS = Notice(
    code="memory_not_split",
    message="The peak memory is not split: that needs Linux with glibc 2.33 or later.",
)
_OTHER_PROVIDER = Notice(
    code="memory_not_split",
    message="The peak memory is split only on the cpu provider. Another one's libraries, engines "
    "and buffers cannot be told from the weights.",
)


def _has_arena(cell: Cell) -> bool:
    return cell.config.session_options.get("enable_cpu_mem_arena") != "0"


def split_readings(read: MemoryReadings, activations: int | None, *, has_arena: bool) -> Memory:
    """Share a peak out among its parts. `activations` are bytes from onnxruntime's allocator.

    What the process still uses at its end is known step by step. The rest of the peak was there for
    a moment, or is free: that is loading's, as far as loading can account for it.
    """
    left = read.peak_bytes

    def take(size: int) -> int:
        nonlocal left
        left -= (taken := max(0, min(size, left)))
        return taken

    runtime = take(read.before_bytes + read.code_bytes)
    weights = take(read.loaded_bytes - read.before_bytes + read.mapped_bytes)
    inputs = take(read.fed_bytes - read.loaded_bytes)
    parts = {"runtime": runtime, "weights": weights, "inputs": inputs}
    # With no arena the activations are freed after each call, and only the allocator tells them
    # from what loading freed.
    if has_arena or activations is not None:
        freed_again = 0 if has_arena else activations or 0
        parts["inference"] = inference = take(read.ended_bytes - read.fed_bytes + freed_again)
        peaked_in_loading = read.load_peak_bytes >= read.peak_bytes
        parts["loading"] = take(left if peaked_in_loading else read.freed_bytes)
        if activations is not None:  # Pages that are allocated but never written are not resident.
            parts["activations"] = min(activations, inference)
            parts["arena"] = inference - parts["activations"]
    parts |= {"other": left, "load_peak": min(read.load_peak_bytes, read.peak_bytes)}
    return Memory.model_validate({f"{name}_mb": size / MIB for name, size in parts.items()})


def split_memory(cell: Cell, activations: int | None = None) -> Memory:
    """Return the parts of the highest peak among a cell's rounds, or why they are not known."""
    if not cell.on_cpu:
        return Memory(notes=[_OTHER_PROVIDER])
    if not (readings := [each.memory for each in cell.rounds if each.memory]):
        return Memory(notes=[_NO_READINGS])
    highest = max(readings, key=lambda each: each.peak_bytes)
    return split_readings(highest, activations, has_arena=_has_arena(cell))
