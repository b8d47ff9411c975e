"""The changes that a tuning may make to a configuration, and which options it tries."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from onnxlab.providers.catalog import CPU, provider_named
from onnxlab.schema.config import Config, Level
from onnxlab.schema.host_profile import HostProfile
from onnxlab.schema.metrics import BUDGET_METRICS, LAB_METRICS
from onnxlab.schema.tuning import Goal
from onnxlab.verify.precision import GELU_OPTION

Options = tuple[tuple[str, str], ...]


class Change(NamedTuple):
    """One parameter, set to a value other than its default."""

    parameter: str
    words: str
    """How a report names the change."""
    session: Options = ()
    provider: Options = ()
    level: Level | None = None
    threads: int | None = None
    scenario: int | None = None
    """For a batch size, the place of its scenario in the input plan."""


def _session(words: str, key: str, value: str) -> Change:
    return Change(key, words, session=((key, value),))


def _provider(options: Mapping[str, str]) -> list[Change]:
    return [Change(k, f"{k}={value}", provider=((k, value),)) for k, value in options.items()]


NO_SPINNING = _session("no spinning", "session.intra_op.allow_spinning", "0")
SPINNING_ENDS = _session("no spinning between runs", "session.force_spinning_stop", "1")
"""Where several sessions take turns, this frees the CPUs for the next one."""
CPU_FOR_SPEED = [
    NO_SPINNING,
    _session("no arena", "enable_cpu_mem_arena", "0"),
    _session("denormals flushed", "session.set_denormal_as_zero", "1"),
]
CPU_FOR_MEMORY = [
    _session("no memory pattern", "enable_mem_pattern", "0"),
    _session("no prepacking", "session.disable_prepacking", "1"),
]
"""These give up speed for memory or load time."""
APPROXIMATE_GELU = _session("approximate Gelu", GELU_OPTION, "1")
_ARM_BFLOAT16 = _session("bfloat16 products", "mlas.enable_gemm_fastmath_arm64_bfloat16", "1")


def parallel_mode(threads: int) -> Change:
    """Return the change that runs a graph's branches side by side, on so many threads."""
    options = ("execution_mode", "parallel"), ("inter_op_num_threads", str(threads))
    return Change("execution_mode", f"parallel mode ({threads} wide)", session=options)


def _offered(provider: str, goal: Goal, host: HostProfile) -> Iterator[Change]:
    own, on_cpu = provider_named(provider).tuning, provider == CPU
    yield from CPU_FOR_SPEED if on_cpu else _provider(own.for_speed)
    limited = (BUDGET_METRICS[key] for budget in goal.budgets for key in budget.limits)
    if not all(metric.timed for metric in (LAB_METRICS[goal.objective], *limited)):
        yield from CPU_FOR_MEMORY if on_cpu else _provider(own.for_memory)
    if goal.max_drift or goal.max_loss:  # These give up accuracy, so they need a budget for it.
        yield from [APPROXIMATE_GELU] if on_cpu else _provider(own.lossy)
        if on_cpu and host.arch == "aarch64":
            yield _ARM_BFLOAT16


def is_free(change: Change, start: Config) -> bool:
    """Return whether the search may make a change, which it may not to an option of the spec."""
    taken = {*start.all_session_options, *start.provider_options}
    return taken.isdisjoint(key for key, _ in (*change.session, *change.provider))


def option_changes(start: Config, goal: Goal, host: HostProfile) -> list[Change]:
    """Return the changes of options that are worth trying from a start."""
    return [change for change in _offered(start.provider, goal, host) if is_free(change, start)]
