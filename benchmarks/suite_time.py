"""Times a suite in which one model got slower, against the check of that model alone.

    python benchmarks/suite_time.py [--models 10] [--repeats 5]

Both are whole commands against a running lab, and take turns. The slower model has new bytes each
time, so each command uploads it. Nothing else should run meanwhile.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from common import ONNXLAB, environment, print_host, write_chain

BLOCKS, SLOWER_BLOCKS = 100, 120


@contextmanager
def lab(home: Path) -> Iterator[dict[str, str]]:
    """Run a lab, and yield the variables with which a command reaches it."""
    variables = environment(home) | {"ONNXLAB_CALIBRATE_ON_JOINING": "0"}
    command = [ONNXLAB, "up", "--port", "0"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=variables, text=True, **streams) as server:
        try:
            url = re.search(r"http://[\d.:]+", server.stdout.readline())[0]
            yield environment(home / "client") | {"ONNXLAB_URL": url}
        finally:
            server.terminate()


def check(folder: Path, variables: dict[str, str], *flags: str) -> tuple[float, int, dict]:
    """Return the seconds that a check took, its exit status and its document."""
    command = [ONNXLAB, "check", "--threads", "1", "--format", "json", *flags]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.stdout, done.stderr
    return time.perf_counter() - start, done.returncode, json.loads(done.stdout)


def measure(folder: Path, variables: dict[str, str], models: int, repeats: int) -> None:
    for number in range(models):
        write_chain(folder / f"{number}.onnx", BLOCKS, seed=number)
    tables = (f'[[models]]\nname = "m{n}"\npath = "{n}.onnx"\n' for n in range(models))
    (folder / "suite.toml").write_text("".join(tables))
    whole, alone = ("--suite", "suite.toml"), ("0.onnx", "--name", "m0")
    check(folder, variables, *whole, "--branch", "main", "--commit", "first", "--effort", "quick")
    seconds: dict[tuple[str, ...], list[float]] = {alone: [], whole: []}
    unchanged = []
    for repeat in range(repeats):
        took_s, status, _ = check(folder, variables, *whole, "--pull-request", f"{repeat}00")
        assert status == 0
        unchanged.append(took_s)
    for number, flags in enumerate([alone, whole] * repeats):
        write_chain(folder / "0.onnx", SLOWER_BLOCKS, seed=models + number)
        took_s, status, found = check(folder, variables, *flags, "--pull-request", str(number))
        failed = [
            each["name"] for each in found.get("models", [found]) if each["outcome"] != "pass"
        ]
        assert (status, failed) == (1, ["m0"])
        seconds[flags].append(took_s)
    for label, times in (
        ("The slower model alone", seconds[alone]),
        (f"A suite of {models} with that model", seconds[whole]),
        (f"A suite of {models} with no change", unchanged),
    ):
        print(f"{label}: median {median(times):.2f} s, {min(times):.2f} to {max(times):.2f} s")
    print(f"The suite takes {median(seconds[whole]) / median(seconds[alone]):.2f} times as long.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    print_host()
    with tempfile.TemporaryDirectory() as folder, lab(Path(folder, "home")) as variables:
        measure(Path(folder), variables, arguments.models, arguments.repeats)


if __name__ == "__main__":
    main()
