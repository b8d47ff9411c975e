"""What the benchmark scripts share."""

import os
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from onnxlab.host.detect import detect_host

ONNXLAB = Path(sys.executable).with_name("onnxlab")
LIGHT_MODELS = Path(onnx.__path__[0]) / "backend/test/data/light"
SQUEEZENET = LIGHT_MODELS / "light_squeezenet.onnx"


def write_chain(path: Path, blocks: int, width: int = 128, seed: int = 0, rows: int = 32) -> Path:
    """Identical MatMul + Tanh blocks, so that the work is proportional to `blocks`."""
    weight = np.random.default_rng(seed).normal(0, width**-0.5, (width, width)).astype(np.float32)
    nodes = []
    for block in range(blocks):
        nodes.append(helper.make_node("MatMul", [f"x{block}", "w"], [f"m{block}"]))
        nodes.append(helper.make_node("Tanh", [f"m{block}"], [f"x{block + 1}"]))
    x, y = (
        helper.make_tensor_value_info(f"x{index}", TensorProto.FLOAT, [rows, width])
        for index in (0, blocks)
    )
    graph = helper.make_graph(nodes, "chain", [x], [y], [numpy_helper.from_array(weight, "w")])
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), path)
    return path


def restamp(source: Path, path: Path, stamp: int) -> Path:
    """Write the same work in other bytes."""
    model = onnx.load(source)
    model.doc_string = "x" * random.Random(stamp).randrange(200) + str(stamp)
    onnx.save(model, path)
    return path


def write_pair(folder: Path, model: str, truth_pct: float, number: int, **size: int) -> list[Path]:
    """Write a base, and a candidate with so much more work. `number` makes their bytes new."""
    paths = [folder / "base.onnx", folder / "candidate.onnx"]
    if model == "SqueezeNet":
        assert not truth_pct
        return [restamp(SQUEEZENET, path, 2 * number + n) for n, path in enumerate(paths)]
    blocks = 100 if truth_pct == round(truth_pct) else 200
    counts = blocks, round(blocks * (1 + truth_pct / 100))
    return [write_chain(paths[n], counts[n], seed=2 * number + n, **size) for n in (0, 1)]


def environment(home: Path) -> dict[str, str]:
    inherited = {name: text for name, text in os.environ.items() if not name.startswith("ONNXLAB_")}
    return inherited | {"ONNXLAB_HOME": str(home)}


def seconds_for(home: Path, *arguments: object) -> float:
    start = time.perf_counter()
    command = [ONNXLAB, *map(str, arguments)]
    subprocess.run(command, env=environment(home), check=True, capture_output=True)
    return time.perf_counter() - start


def print_host() -> None:
    host = detect_host()
    print(f"{host.cpu} ({host.microarchitecture}), {host.usable_cpus} CPUs, {host.system}")
