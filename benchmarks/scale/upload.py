"""Uploads a large bundle with curl, beside hashing and copying its file in one pass."""

import hashlib
import os
import subprocess
import time
from pathlib import Path

import onnx
import psutil

from tests import graphs

_WIDTH = 1000


def _write_bundle(folder: Path, size: int) -> tuple[Path, Path]:
    graph, data, rows = folder / "large.onnx", folder / "large.data", size // 4 // _WIDTH
    with data.open("wb") as file:
        block = os.urandom(4 * _WIDTH * 250)
        for _ in range(rows // 250):
            file.write(block)
        os.fsync(file.fileno())
    model = graphs.build(f"g (int64[n] x) => (float[n,{_WIDTH}] y) {{ y = Gather(w, x) }}")
    weight = model.graph.initializer.add(name="w", data_type=1, dims=[rows, _WIDTH])
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=data.name)
    graph.write_bytes(model.SerializeToString())
    return graph, data


def _hash_and_copy_s(data: Path) -> float:
    start, digest, copy = time.monotonic(), hashlib.sha256(), data.with_suffix(".copy")
    with data.open("rb") as source, copy.open("wb") as target:
        while chunk := source.read(2**20):
            digest.update(chunk)
            target.write(chunk)
        os.fsync(target.fileno())
    took_s = time.monotonic() - start
    copy.unlink()
    return took_s


def run(lab, folder: Path, size: int) -> None:
    graph, data = _write_bundle(folder, size)
    server, plain_s = psutil.Process(lab.pid), _hash_and_copy_s(data)
    command = ["curl", "-sSf", "--noproxy", "*", "-o", os.devnull, f"{lab.url}/api/v1/runs"]
    command += ["-H", f"Authorization: Bearer {lab.tokens['submitter']}"]
    start, sizes = time.monotonic(), [server.memory_info().rss]
    with subprocess.Popen([*command, "-F", f"model=@{graph}", "-F", f"data=@{data}"]) as curl:
        while curl.poll() is None:
            sizes.append(server.memory_info().rss)
            time.sleep(0.02)
    assert curl.returncode == 0
    took_s = time.monotonic() - start
    print(f"{size / 1e9:.1f} GB uploaded and validated in {took_s:.1f} s,", end=" ")
    print(f"hashed and copied in {plain_s:.1f} s ({plain_s / took_s:.0%} of that speed);", end=" ")
    print(f"the server grew by {(max(sizes) - sizes[0]) / 1e6:.0f} MB", flush=True)
    data.unlink()
