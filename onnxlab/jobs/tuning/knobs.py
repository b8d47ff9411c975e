"""The settings that a tuning may turn, apart from level, threads and batch size."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from onnxlab.providers.names import CPU, provider_named
from onnxlab.schema.config import Config, Level
from onnxlab.schema.host_profile import HostProfile
from onnxlab.schema.tuning import Goal
from onnxlab.verify.precision import GELU_OPTION

Options = tuple[tuple[str, str], ...]


class Turn(NamedTuple):
    """One knob, in one position other than its default."""

    knob: str
    words: str
    session: Options = ()
    provider: Options = ()
    level: Level | None = None
    threads: int | None = None
    scenario: int | None = None


def _session(words: str, key: str, value: str) -> Turn:
    return Turn(key, words, session=((key, value),))


def _provider(options: Mapping[str, str]) -> list[Turn]:
    return [Turn(key, f"{key}={value}", provider=((key, value),)) for key, value in options.items()]


NO_SPINNING = _session("no spinning", "session.intra_op.allow_spinning", "0")
_CPU_SPEED = [
    NO_SPINNING,
    _session("no arena", "enable_cpu_mem_arena", "0"),
    _session("denormals flushed", "session.set_denormal_as_zero", "1"),
]
_CPU_THRIFT = [
    _session("no memory pattern", "enable_mem_pattern", "0"),
    _session("no prepacking", "session.disable_prepacking", "1"),
]
"""They give up speed for memory or load time."""
APPROXIMATE_GELU = _session("approximate Gelu", GELU_OPTION, "1")
_ARM_BFLOAT16 = _session("bfloat16 products", "mlas.enable_gemm_fastmath_arm64_bfloat16", "1")


def parallel(threads: int) -> Turn:
    options = ("execution_mode", "parallel"), ("inter_op_num_threads", str(threads))
    return Turn("execution_mode", f"parallel mode ({threads} wide)", session=options)


def _offered(provider: str, goal: Goal, host: HostProfile) -> Iterator[Turn]:
    own, on_cpu = provider_named(provider).tuning, provider == CPU
    yield from _CPU_SPEED if on_cpu else _provider(own.for_speed)
    if goal.objective == "memory" or any(each.memory_mb or each.load_ms for each in goal.budgets):
        yield from _CPU_THRIFT if on_cpu else _provider(own.for_memory)
    if goal.max_drift:  # These give up accuracy, so they need a budget for it.
        yield from [APPROXIMATE_GELU] if on_cpu else _provider(own.lossy)
        if on_cpu and host.arch == "aarch64":
            yield _ARM_BFLOAT16


def is_free(turn: Turn, start: Config) -> bool:
    """An option that the spec sets is not searched."""
    taken = {*start.session_options, *start.provider_options}
    return taken.isdisjoint(key for key, _ in (*turn.session, *turn.provider))


def switches(start: Config, goal: Goal, host: HostProfile) -> list[Turn]:
    return [turn for turn in _offered(start.provider, goal, host) if is_free(turn, start)]
