"""Runs `onnxlab compare`, pyperf and asv on the same pairs, and tells their verdicts and times.

    uv pip install pyperf asv
    python benchmarks/peers.py [--repeats N]

Each tool has its default settings and one thread, and onnxlab has no server running. The times are
those of the whole commands. Run it on an otherwise idle machine.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from common import ONNXLAB, environment, print_host, write_pair

SETUP = """import numpy, onnxruntime, os
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(os.environ["MODEL"], options)
feed = {each.name: numpy.random.rand(*each.shape).astype("f") for each in session.get_inputs()}
"""
CALL = "session.run(None, feed)"
VARIABLES = {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
SHARED_CASES = [("chain", 0), ("chain", 3), ("SqueezeNet", 0)]
"""The models and true changes that all tools get."""
OWN_CASES = [(50, 2), (1, 0.5), (0.5, 0.25)]
"""The true changes in the chain, and the thresholds, that only onnxlab gets."""


def run(folder: Path, *command: object, **variables: str) -> str:
    options = {"cwd": folder, "env": os.environ | VARIABLES | variables, "text": True}
    return subprocess.run([*map(str, command)], check=True, capture_output=True, **options).stdout


def onnxlab(folder: Path, models: list[Path], threshold_pct: float = 2) -> str:
    flags = ["--threads", "1", "--threshold", f"{threshold_pct}%", "--format", "json"]
    options = {"env": environment(folder / "home"), "capture_output": True}
    done = subprocess.run([ONNXLAB, "compare", *models, *flags], **options)
    return json.loads(done.stdout)["comparisons"][0]["verdict"]


def pyperf(folder: Path, models: list[Path]) -> str:
    tool, files = (sys.executable, "-m", "pyperf"), [folder / f"{n}.json" for n in (0, 1)]
    passed = ",".join(["MODEL", *VARIABLES])
    for model, file in zip(models, files, strict=True):
        file.unlink(missing_ok=True)
        flags = "--inherit-environ", passed, "--setup", SETUP, "--output", file
        run(folder, *tool, "timeit", *flags, CALL, MODEL=str(model))
    found = re.search("slower|faster", run(folder, *tool, "compare_to", *files))
    return found[0] if found else "same"


def set_up_asv(folder: Path) -> None:
    """Make a project with two commits, to which asv can attach the two models' results."""
    (folder / "benchmarks").mkdir()
    (folder / "benchmarks/__init__.py").write_text(f"{SETUP}def time_run():\n    {CALL}\n")
    settings = {"version": 1, "repo": ".", "branches": ["HEAD"], "project": "model"}
    settings["environment_type"] = "existing"
    (folder / "asv.conf.json").write_text(json.dumps(settings))
    run(folder, "git", "init")
    for message in ("base", "candidate"):
        author = "-c", "user.name=onnxlab", "-c", "user.email=onnxlab@example.org"
        run(folder, "git", *author, "commit", "--allow-empty", "--message", message)
    run(folder, sys.executable, "-m", "asv", "machine", "--yes", HOME=str(folder))


def asv(folder: Path, models: list[Path]) -> str:
    tool = partial(run, folder, sys.executable, "-m", "asv", HOME=str(folder))
    commits = run(folder, "git", "rev-parse", "HEAD~", "HEAD").split()
    for model, commit in zip(models, commits, strict=True):
        flags = "--python=same", "--record-samples", "--set-commit-hash", commit
        tool("run", *flags, MODEL=str(model))
    row = next(line for line in tool("compare", *commits).splitlines() if "time_run" in line)
    return {"+": "slower", "-": "faster"}.get(row.split("|")[1].strip(), "same")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=4)
    repeats, records = parser.parse_args().repeats, defaultdict(list)
    print_host()
    with tempfile.TemporaryDirectory() as name:
        set_up_asv(folder := Path(name))

        def record(case: str, tool: Callable[..., str], *arguments: object) -> None:
            start = time.perf_counter()
            verdict = tool(folder, *arguments)
            records[case, tool.__name__].append((verdict, time.perf_counter() - start))

        onnxlab(folder, write_pair(folder, "chain", 50, 0))  # Its home is made once.
        for number in range(1, repeats + 1):
            for model, truth in SHARED_CASES:
                for tool in (onnxlab, pyperf, asv):
                    record(f"{model} +{truth}%", tool, write_pair(folder, model, truth, number))
            for truth, threshold in OWN_CASES:
                models = write_pair(folder, "chain", truth, number)
                record(f"chain +{truth}% at {threshold}%", onnxlab, models, threshold)
            record("chain, the same bytes", onnxlab, write_pair(folder, "chain", 0, number)[:1] * 2)

    for (case, tool), found in records.items():
        verdicts, seconds = zip(*found, strict=True)
        alike = (each for (c, t), each in records.items() if t == "pyperf" and c[:5] == case[:5])
        pyperf_s = median(took for each in alike for _, took in each)
        share = median(seconds) / pyperf_s
        print(
            f"{case}, {tool}: {dict(Counter(verdicts))}; median {median(seconds):.1f} s "
            f"({min(seconds):.1f} to {max(seconds):.1f}), {share:.2f} of pyperf's"
        )


if __name__ == "__main__":
    main()
