"""Opens an onnxruntime session, and proves which provider it runs on."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from typing import Any, Callable

import onnxruntime as ort

CPU = "CPUExecutionProvider"
_LEVELS = {
    "disable": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "layout": "ORT_ENABLE_LAYOUT",
    "all": "ORT_ENABLE_ALL",
}
_RECORDS_PLACEMENT = hasattr(ort.InferenceSession, "get_provider_graph_assignment_info")


class UnavailableError(Exception):
    """This runtime cannot give what was asked for, whatever the model."""


def _is_ort_format(path: str) -> bool:
    """onnxruntime would go by the file's name."""
    with Path(path).open("rb") as file:
        return file.read(8)[4:] == b"ORTM"


def open_session(model: str, provider: str, level: str, threads: int, placement: bool) -> Any:
    """With `placement`, the session can be passed to `count_nodes` but must not be reported."""
    if provider not in ort.get_available_providers():
        raise UnavailableError(f"this build of onnxruntime has no {provider}")
    if not hasattr(ort.GraphOptimizationLevel, _LEVELS[level]):
        raise UnavailableError(f"onnxruntime {ort.__version__} has no level '{level}'")
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, _LEVELS[level])
    options.intra_op_num_threads = threads
    if ort_format := _is_ort_format(model):
        options.add_session_config_entry("session.load_model_format", "ORT")
    # A .ort file is partitioned in another way, which is not recorded.
    if placement and _RECORDS_PLACEMENT and not ort_format:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    elif placement:
        options.enable_profiling = True
    # Without enable_fallback=0, a provider that fails is silently replaced by the CPU's.
    session = ort.InferenceSession(model, options, providers=[provider], enable_fallback=0)
    session.disable_fallback()
    # Even with it, a provider whose libraries do not load is dropped with only a log line.
    if provider not in session.get_providers():
        raise UnavailableError(f"{provider} did not load")
    return session


def count_nodes(session: Any, infer: Callable[[], object]) -> dict[str, int]:
    """Nodes per provider. Being listed by a session does not mean that a provider took any."""
    counts: Counter[str] = Counter()
    if not session.get_session_options().enable_profiling:
        for part in session.get_provider_graph_assignment_info():
            counts[part.ep_name] += len(part.get_nodes())
        return counts
    # Otherwise only a profile tells, in which a compiled partition is one node.
    infer()
    events = json.loads(Path(session.end_profiling()).read_text())
    kernels = {(e["name"], e["args"]["provider"]) for e in events if "provider" in e["args"]}
    return Counter(provider for _, provider in kernels)
