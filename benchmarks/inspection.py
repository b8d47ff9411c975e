"""What inspecting costs: memory for very large models, and time for very many nodes.

Needs 5 GB in the temporary folder, and 6 GB of memory to write the single file.
"""

import gc
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from common import ONNXLAB, print_host
from onnx import TensorProto, helper, numpy_helper

from onnxlab.inspection.analysis import ModelFiles
from onnxlab.inspection.summary import inspect_model
from onnxlab.model.bundle import open_bundle

WIDTH = 5000
"""A layer's weights are 100 MB."""
PAIRS = 3


def save(path: Path, nodes: list[onnx.NodeProto], weights: list[TensorProto], width: int) -> Path:
    x = helper.make_tensor_value_info("x0", TensorProto.FLOAT, ["batch", width])
    y = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, ["batch", width])
    graph = helper.make_graph(nodes, "layers", [x], [y], weights)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), path)
    return path


def write_heavy(path: Path, layers: int, external: bool) -> None:
    values = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32)
    nodes, weights = [], []
    for layer in range(layers):
        nodes.append(helper.make_node("MatMul", [f"x{layer}", f"w{layer}"], [f"x{layer + 1}"]))
        weights.append(numpy_helper.from_array(values, f"w{layer}"))
        if external:
            onnx.external_data_helper.set_external_data(weights[-1], "weights.bin")
    save(path, nodes, weights, WIDTH)


def write_long(path: Path, count: int) -> Path:
    """Blocks of ten named nodes as an exporter writes them, each with its own weights."""
    nodes, weights = [], [numpy_helper.from_array(np.array([n]), f"c{n}") for n in (0, -1)]
    for block in range(count // 10):
        x, w = f"x{block}", f"w{block}"
        t = [f"/layers.{block}/output_{index}" for index in range(9)]
        weights.append(numpy_helper.from_array(np.ones((16, 16), np.float32), w))
        for op_type, inputs, output, attributes in [
            ("Shape", [x], t[0], {}),
            ("Gather", [t[0], "c0"], t[1], {}),
            ("Concat", [t[1], "c-1"], t[2], {"axis": 0}),
            ("MatMul", [x, w], t[3], {}),
            ("Sigmoid", [t[3]], t[4], {}),
            ("Mul", [t[3], t[4]], t[5], {}),
            ("Reshape", [t[5], t[2]], t[6], {}),
            ("Softmax", [t[6]], t[7], {}),
            ("Add", [t[7], x], t[8], {}),
            ("Relu", [t[8]], f"x{block + 1}", {}),
        ]:
            name = f"/layers.{block}/{op_type}"
            nodes.append(helper.make_node(op_type, inputs, [output], name, **attributes))
    return save(path, nodes, weights, 16)


def peak_mb(*arguments: object) -> float:
    """Of the whole command."""
    command = [ONNXLAB, "inspect", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return usage.ru_maxrss * 1024 / 1e6


def report_memory(title: str, layers: int, external: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        # A child starts with its parent's peak, so this process must never hold the weights.
        writer = multiprocessing.Process(target=write_heavy, args=(path, layers, external))
        writer.start()
        writer.join()
        size = sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e9
        whole, node = peak_mb(path), peak_mb(path, "--node", "#0")
        print(f"{size:.1f} GB {title}: {whole:.0f} MB, {node:.0f} MB with --node; goal 500 MB")


def cpu_seconds(files: ModelFiles) -> float:
    gc.collect()  # Or the last inspection's garbage would be charged to this one.
    start = time.process_time()
    found = inspect_model(files)
    seconds = time.process_time() - start
    if found.macs_is_lower_bound:
        raise RuntimeError("not every node was followed")
    return seconds


def report_scaling() -> None:
    """Ten short inspections beside each long one, so that both meet the same machine."""
    with tempfile.TemporaryDirectory() as folder:
        paths = (write_long(Path(folder) / f"{n}.onnx", n) for n in (10_000, 100_000))
        short, long = (ModelFiles.of(open_bundle(path)) for path in paths)
        cpu_seconds(short)
        pairs = [
            (statistics.mean(cpu_seconds(short) for _ in range(10)), cpu_seconds(long))
            for _ in range(PAIRS)
        ]
    ratios = [long_s / short_s for short_s, long_s in pairs]
    short_s, long_s = map(statistics.median, zip(*pairs, strict=True))
    print(
        f"10,000 nodes {short_s:.2f} s, 100,000 nodes {long_s:.1f} s of CPU: median ratio "
        f"{statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f} in {PAIRS} "
        "pairs); goal 12"
    )


if __name__ == "__main__":
    print_host()
    report_memory("with external data", 30, external=True)
    report_memory("in one file", 19, external=False)
    report_scaling()
