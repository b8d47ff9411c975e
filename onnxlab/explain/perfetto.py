"""Writes a few inferences as a trace for Perfetto and chrome://tracing, under the file's names."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnxlab.explain.recording import Recording

_MAX_INFERENCES = 5
_MAX_EVENTS = 200_000


def _events(recording: Recording) -> Iterator[dict[str, Any]]:
    kernels = {each.timed.identity: each for each in recording.kernels}
    fitting = max(1, _MAX_EVENTS // len(recording.inferences[0]))
    for inference in recording.inferences[: min(fitting, _MAX_INFERENCES)]:
        for event in inference[:_MAX_EVENTS]:
            shown = {"ph": "X", "pid": 0, "tid": event.thread, "ts": event.start_us}
            shown |= {"dur": event.length_us}
            if event is inference[0]:
                yield shown | {"name": "inference", "cat": "session"}
            elif event.kernel and event.call:
                kernel = kernels[event.kernel]
                about = {
                    "operator": kernel.operator,
                    "provider": kernel.provider,
                    "nodes": [node.label for node in kernel.origin.nodes],
                    "inserted": kernel.origin.inserted,
                    "inputs": [f"{t.dtype}{list(t.shape)}" for t in event.call.inputs],
                    "outputs": [f"{t.dtype}{list(t.shape)}" for t in event.call.outputs],
                }
                name = recording.marks.restored(event.kernel.name)
                name += " (launch only)" if kernel.ms is None else ""
                yield shown | {"name": name, "cat": kernel.operator, "args": about}


def write_trace(recording: Recording, path: Path) -> None:
    path.write_text(json.dumps({"traceEvents": list(_events(recording))}))
