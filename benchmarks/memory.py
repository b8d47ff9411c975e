"""Checks the parts of the peak memory, what finding them costs, and the verdicts on growth.

    python -m benchmarks.memory parts [MODEL...]
    python -m benchmarks.memory cost
    python -m benchmarks.memory growth [MODEL...] [--seconds 6] [--repeats 3]

`parts` holds the weights and the activations against a bare interpreter, which asks neither
onnxruntime's allocator nor malloc, but only the kernel. Linux only.
"""

import argparse
import ctypes
import json
import multiprocessing
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import onnxruntime as ort

from benchmarks.common import (
    LIGHT_MODELS,
    ONNXLAB,
    SQUEEZENET,
    environment,
    print_host,
    write_chain,
)
from onnxlab.inputs.generate import generate
from onnxlab.jobs import running_job
from onnxlab.jobs.job import measure_job
from onnxlab.model.bundle import open_bundle
from onnxlab.runtimes.measuring_host import this_host
from onnxlab.schema.job_request import resolve_request
from onnxlab.schema.memory import MIB
from onnxlab.schema.results import Measurement
from onnxlab.schema.spec import Spec
from tests import leaks

RESNET = LIGHT_MODELS / "light_resnet50.onnx"
_M_MMAP_THRESHOLD = -3


def _status_mb(key: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0]) / 1024


def _by_the_kernel(path: Path, feed: dict[str, Any]) -> tuple[float, float]:
    """Return a session's MiB once the heap is trimmed, and the most that an inference adds.

    With no arena, and each block of a page or more mapped apart, a freed tensor is gone at once.
    """
    libc, options = ctypes.CDLL(None), ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    libc.mallopt(_M_MMAP_THRESHOLD, 4096)
    libc.malloc_trim(0)
    before = _status_mb("RssAnon")
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    libc.malloc_trim(0)
    weights = _status_mb("RssAnon") - before
    session.run(None, feed)
    libc.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again.
    resting = _status_mb("VmRSS")
    session.run(None, feed)
    return weights, _status_mb("VmHWM") - resting


def _measure(path: Path, **keys: Any) -> Measurement:
    host = this_host()
    request = resolve_request(Spec(providers="cpu", **keys), host.profile, host.runtime_infos)
    return measure_job(open_bundle(path), request, host)


def parts(models: list[Path]) -> None:
    print("| Model | Peak | Weights | By the kernel | Activations | Likewise | Other | Named |")
    for path in models:
        found = _measure(path, levels="all", threads=1, effort="quick", profile=True)
        result = found.results[0]
        if not (memory := result.memory):
            print(f"| {path.name} | {result.error.message} |")
            continue
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            feed = generate(found.inputs.scenarios[0])
            weights, activations = pool.submit(_by_the_kernel, path, feed).result()
        sizes = result.peak_memory_mb, memory.weights_mb, weights, memory.activations_mb
        cells = [
            "-" if mb is None else f"{mb:.1f}" for mb in (*sizes, activations, memory.other_mb)
        ]
        peak = memory.at_peak
        held = peak and peak.kernels[0].bytes - (peak.kernels[0].scratch_bytes or 0)
        named = f"{peak.tensor_bytes / held:.0%}" if held else "-"
        notes = " ".join(note.message for note in memory.notes)
        print(f"| {path.name} | {' | '.join(cells)} | {named} | {notes}", flush=True)


def cost(models: list[Path]) -> None:
    """Print the time of the extra passes, as a share of a default benchmark."""
    explain_memory, spent = running_job.explain_memory, []

    def timed(*arguments: Any, **keys: Any) -> None:
        start = time.perf_counter()
        explain_memory(*arguments, **keys)
        spent.append(time.perf_counter() - start)

    running_job.explain_memory = timed
    for path in models:
        start = time.perf_counter()
        _measure(path)
        whole = time.perf_counter() - start
        print(f"| {path.name} | {spent[-1]:.2f} s of {whole:.1f} | {spent[-1] / whole:.1%} |")


def _sustain(folder: Path, path: Path, seconds: float, callers: int, **leak: float) -> Any:
    command = [ONNXLAB, "bench", path, "--effort", "quick", "--threads", "1", "--format", "json"]
    command += ["--sustained", str(seconds), "--concurrency", str(callers)]
    variables = environment(folder / "home") | (
        leaks.planted(folder / "site", **leak) if leak else {}
    )
    run = json.loads(subprocess.run(command, env=variables, capture_output=True).stdout)
    return run["results"][0]["load"]["sustained"]["memory"]


def growth(models: list[Path], seconds: float, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tiny = write_chain(folder / "tiny.onnx", 1, width=16, rows=1)
        chain = write_chain(folder / "chain.onnx", 20)
        cases = [(path, callers, {}) for path in (tiny, *models) for callers in (1, 4)]
        cases += [(chain, 1, {"once": 64 * MIB, "after_s": 0.7 * seconds})]
        cases += [(chain, 1, {"per_call": size}) for size in (64, 1024, 16384)]
        cases += [(SQUEEZENET, 1, {"per_call": 16384})]
        for path, callers, leak in cases:
            found = [_sustain(folder, path, seconds, callers, **leak) for _ in range(repeats)]
            verdicts = dict(Counter(each["verdict"] for each in found))
            rates = " ".join(f"{each['bytes_per_call'] or 0:.0f}" for each in found)
            print(f"| {path.name} | {callers} | {leak} | {verdicts} | {rates} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["parts", "cost", "growth"])
    parser.add_argument("models", type=Path, nargs="*")
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    print_host()
    if given.check == "growth":
        growth([SQUEEZENET, *given.models], given.seconds, given.repeats)
    else:
        {"parts": parts, "cost": cost}[given.check]([SQUEEZENET, RESNET, *given.models])


if __name__ == "__main__":
    main()
