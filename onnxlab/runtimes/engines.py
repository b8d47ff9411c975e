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
from onnxlab.model.protos import all_nodes
from onnxlab.providers.catalog import CPU, provider_named
from onnxlab.runtimes.measuring_host import Host
from onnxlab.schema.config import Config
from onnxlab.schema.input_plan import Scenario, shape_text
from onnxlab.schema.manifest import file_ref

MAX_BYTES = 8 * 2**30
_IN_USE_S = 3600
"""A job that was interrupted for another may still want an engine as recent as this."""


@dataclass(frozen=True)
class Engine:
    """The cache folder of one model as a provider has compiled it, which may still be empty."""

    folder: Path

    @property
    def _build_time_file(self) -> Path:
        return self.folder / "build-ms"

    @property
    def _hashes_file(self) -> Path:
        return self.folder / "seal"

    def _hashes(self) -> bytes:
        paths = (path for path in sorted(self.folder.rglob("*")) if path.is_file())
        found = {path.name: file_ref(path).sha256 for path in paths if path != self._hashes_file}
        return json.dumps(found).encode()

    def seal(self) -> None:
        """Record the files' hashes, once no provider is writing to them."""
        if not self._hashes_file.exists():
            self._hashes_file.write_bytes(self._hashes())

    def open(self) -> float | None:
        """Make the folder ready for a provider, and return the milliseconds that the build took.

        If no build ever finished, or the files have changed since they were sealed, the folder is
        emptied and the result is None.
        """
        with contextlib.suppress(OSError, ValueError):
            if not self._hashes_file.exists() or self._hashes_file.read_bytes() == self._hashes():
                self._hashes_file.unlink(missing_ok=True)
                build_ms = float(self._build_time_file.read_text())
                os.utime(self.folder)
                return build_ms
        self.discard()
        self.folder.mkdir(parents=True)
        return None

    def built(self, build_ms: float) -> None:
        """Record that the build has finished, and how long it took."""
        self._build_time_file.write_text(str(build_ms))

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def engine_for(
    root: Path, model_id: str, host: Host, config: Config, scenario: Scenario
) -> Engine | None:
    """Return where a cell's engine is cached, or None if its provider caches none."""
    if not provider_named(config.provider).engine_cache:
        return None
    runtime = host.runtimes[config.runtime]
    installed = runtime.python.lstat().st_mtime_ns  # Adding it again may bring newer libraries.
    state = [model_id, config.session_identity, scenario.shapes, installed]
    state += [runtime.info.version, host.profile.pool, [gpu.driver for gpu in host.profile.gpus]]
    return Engine(root / hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest())


def trim(*roots: Path) -> None:
    """Discard the longest unused engines, down to `MAX_BYTES` for all these caches together."""
    total, folders = 0, [folder for root in roots for folder in root.glob("*/")]
    for folder in sorted(folders, key=lambda folder: -folder.stat().st_mtime):
        total += sum(path.stat().st_size for path in folder.rglob("*"))
        if total > MAX_BYTES and time.time() - folder.stat().st_mtime > _IN_USE_S:
            Engine(folder).discard()


def seal(root: Path) -> None:
    """Seal the engines that a job has used, so that the next notices damage to them."""
    for folder in root.glob("*/"):
        with contextlib.suppress(OSError):  # A full disk must not cost the job its results.
            Engine(folder).seal()


def refuse_foreign_engines(model: onnx.ModelProto, provider: str) -> None:
    """Refuse a model with an EPContext node, whose engine a provider would run as native code."""
    if provider != CPU and any(node.op_type == "EPContext" for node in all_nodes(model)):
        message = "The model has an EPContext node, and onnxlab runs no engine that is uploaded."
        raise MeasureError("precompiled", message, "Submit the model that it was compiled from.")


def _is_dynamic(value: onnx.ValueInfoProto) -> bool:
    tensor = value.type.tensor_type
    fixed = (dim.HasField("dim_value") and dim.dim_value >= 0 for dim in tensor.shape.dim)
    return not (tensor.HasField("shape") and all(fixed))


def shape_profile(
    keys: Sequence[str], graph: onnx.GraphProto, feeds: Sequence[Mapping[str, Any]]
) -> dict[str, str]:
    """Return the options `keys`, set to the smallest, median and largest shapes that will be fed.

    With them a provider builds once, and not again for each new shape. The result is empty where
    their syntax cannot cover every dynamic input.
    """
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
    return dict(zip(keys, map(",".join, zip(*ranges, strict=True)), strict=False))
