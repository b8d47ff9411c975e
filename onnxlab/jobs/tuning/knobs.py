"""The settings that a tuning may turn, apart from level, threads and batch size."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxlab.providers.names import CPU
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


def _provider(key: str, value: str) -> Turn:
    return Turn(key, f"{key}={value}", provider=((key, value),))


NO_SPINNING = _session("no spinning", "session.intra_op.allow_spinning", "0")
_SPEED = {
    CPU: [
        NO_SPINNING,
        _session("no arena", "enable_cpu_mem_arena", "0"),
        _session("denormals flushed", "session.set_denormal_as_zero", "1"),
    ],
    "cuda": [
        _provider("prefer_nhwc", "1"),
        _provider("cudnn_conv_algo_search", "HEURISTIC"),
        _provider("cudnn_conv1d_pad_to_nc1d", "1"),
        _provider("use_tf32", "0"),
    ],
    "tensorrt": [_provider("trt_builder_optimization_level", "5"), _provider("use_tf32", "False")],
    "openvino": [_provider("disable_dynamic_shapes", "true")],
    "webgpu": [_provider("preferredLayout", "NCHW"), _provider("validationMode", "disabled")],
}
_THRIFT = {
    CPU: [
        _session("no memory pattern", "enable_mem_pattern", "0"),
        _session("no prepacking", "session.disable_prepacking", "1"),
    ],
    "cuda": [_provider("arena_extend_strategy", "kSameAsRequested")],
}
"""They give up speed for memory or load time."""
APPROXIMATE_GELU = _session("approximate Gelu", GELU_OPTION, "1")
_LOSSY = {
    CPU: [APPROXIMATE_GELU],
    "tensorrt": [_provider("trt_fp16_enable", "True")],
}
"""They give up accuracy, so they need a budget for it."""
_ARM_BFLOAT16 = _session("bfloat16 products", "mlas.enable_gemm_fastmath_arm64_bfloat16", "1")


def parallel(threads: int) -> Turn:
    options = ("execution_mode", "parallel"), ("inter_op_num_threads", str(threads))
    return Turn("execution_mode", f"parallel mode ({threads} wide)", session=options)


def _offered(provider: str, goal: Goal, host: HostProfile) -> Iterator[Turn]:
    yield from _SPEED.get(provider, ())
    if goal.objective == "memory" or any(each.memory_mb or each.load_ms for each in goal.budgets):
        yield from _THRIFT.get(provider, ())
    if goal.max_drift:
        yield from _LOSSY.get(provider, ())
        if provider == CPU and host.arch == "aarch64":
            yield _ARM_BFLOAT16


def is_free(turn: Turn, start: Config) -> bool:
    """An option that the spec sets is not searched."""
    taken = {*start.session_options, *start.provider_options}
    return taken.isdisjoint(key for key, _ in (*turn.session, *turn.provider))


def switches(start: Config, goal: Goal, host: HostProfile) -> list[Turn]:
    return [turn for turn in _offered(start.provider, goal, host) if is_free(turn, start)]
