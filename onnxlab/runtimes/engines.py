"""Caches of compiled engines: a folder for each model, runtime, device and set of options."""

import contextlib
import hashlib
import json
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from onnxlab.errors import MeasureError
from onnxlab.model.graph import all_nodes
from onnxlab.providers.names import CPU
from onnxlab.providers.option_keys import PROFILE_KEYS
from onnxlab.runtimes.installed import Host
from onnxlab.schema.config import Config
from onnxlab.schema.input_plan import Scenario, shape_text
from onnxlab.schema.manifest import file_ref

MOST_BYTES = 8 * 2**30
_IN_USE_S = 3600
"""A job that was interrupted for another may still want an engine as recent as this."""
_COMPILING = {"tensorrt", "openvino"}


@dataclass(frozen=True)
class Engine:
    folder: Path

    @property
    def _record(self) -> Path:
        return self.folder / "build-ms"

    @property
    def _seal(self) -> Path:
        return self.folder / "seal"

    def _hashes(self) -> bytes:
        paths = (path for path in sorted(self.folder.rglob("*")) if path.is_file())
        found = {path.name: file_ref(path).sha256 for path in paths if path != self._seal}
        return json.dumps(found).encode()

    def seal(self) -> None:
        """Note its files' hashes, once no provider is writing to them."""
        if not self._seal.exists():
            self._seal.write_bytes(self._hashes())

    def open(self) -> float | None:
        """How long it took to build. If no build ever finished, or its files have changed since
        they were sealed, None, and the folder is empty."""
        with contextlib.suppress(OSError, ValueError):
            if not self._seal.exists() or self._seal.read_bytes() == self._hashes():
                self._seal.unlink(missing_ok=True)
                build_ms = float(self._record.read_text())
                os.utime(self.folder)
                return build_ms
        self.discard()
        self.folder.mkdir(parents=True)
        return None

    def built(self, build_ms: float) -> None:
        self._record.write_text(str(build_ms))

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def engine_for(
    root: Path, model_id: str, host: Host, config: Config, scenario: Scenario
) -> Engine | None:
    if config.provider not in _COMPILING:
        return None
    runtime = host.runtimes[config.runtime]
    installed = runtime.python.lstat().st_mtime_ns  # Adding it again may bring another TensorRT.
    state = [model_id, config.identity | {"copies": None}, scenario.shapes, installed]
    state += [runtime.info.version, host.profile.pool, [gpu.driver for gpu in host.profile.gpus]]
    return Engine(root / hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest())


def trim(*roots: Path) -> None:
    """Discard the longest unused engines, down to `MOST_BYTES` for all these caches together."""
    total, folders = 0, [folder for root in roots for folder in root.glob("*/")]
    for folder in sorted(folders, key=lambda folder: -folder.stat().st_mtime):
        total += sum(path.stat().st_size for path in folder.rglob("*"))
        if total > MOST_BYTES and time.time() - folder.stat().st_mtime > _IN_USE_S:
            Engine(folder).discard()


def seal(root: Path) -> None:
    """Seal the engines that a job has used, so that the next notices damage to them."""
    for folder in root.glob("*/"):
        with contextlib.suppress(OSError):  # A full disk must not cost the job its results.
            Engine(folder).seal()


def refuse_foreign_engines(model: onnx.ModelProto, provider: str) -> None:
    """A provider would load the node's engine, and that is native code."""
    if provider != CPU and any(node.op_type == "EPContext" for node in all_nodes(model)):
        message = "The model has an EPContext node, and onnxlab runs no engine that is uploaded."
        raise MeasureError("precompiled", message, "Submit the model that it was compiled from.")


def _is_dynamic(value: onnx.ValueInfoProto) -> bool:
    tensor = value.type.tensor_type
    fixed = (dim.HasField("dim_value") and dim.dim_value >= 0 for dim in tensor.shape.dim)
    return not (tensor.HasField("shape") and all(fixed))


def shape_profile(graph: onnx.GraphProto, feeds: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """TensorRT's options for the shapes that will be fed, so that it builds once and not again
    for each new shape. Empty where its syntax cannot cover every dynamic input."""
    ranges: list[tuple[str, ...]] = []
    for value in graph.input:
        if value.name not in feeds[0] or not _is_dynamic(value):
            continue
        shapes = [getattr(feed.get(value.name), "shape", ()) for feed in feeds]
        if len(set(map(len, shapes))) > 1 or not shapes[0] or {":", ","} & set(value.name):
            return {}
        axes = [sorted(sizes) for sizes in zip(*shapes, strict=True)]
        picks = ([axis[at] for axis in axes] for at in (0, len(feeds) // 2, -1))
        ranges.append(tuple(f"{value.name}:{shape_text(shape)}" for shape in picks))
    return dict(zip(PROFILE_KEYS, map(",".join, zip(*ranges, strict=True)), strict=False))
