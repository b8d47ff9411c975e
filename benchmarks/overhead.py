"""What onnxlab itself costs, in time and in CPU. Run it on an otherwise idle machine.

It needs `pip install polygraphy`. A first figure for a tiny model is timed against
`polygraphy run --onnxrt`, with no server and with `onnxlab up` running. All commands take turns, in
a new order each time, and a ratio is the median over those turns.
"""

import argparse
import contextlib
import itertools
import os
import pty
import random
import re
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
from common import ONNXLAB, SQUEEZENET, environment, print_host, seconds_for, write_chain

POLYGRAPHY = "polygraphy run --onnxrt"
WATCHED_S = 20


def summary(figures: list[float]) -> str:
    return f"{statistics.median(figures):5.2f} ({min(figures):.2f} to {max(figures):.2f})"


def polygraphy_seconds(model: Path) -> float:
    command = [ONNXLAB.with_name("polygraphy"), "run", model, "--onnxrt"]
    # Neither tool's onnxruntime sends telemetry.
    variables = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    start = time.perf_counter()
    subprocess.run(command, env=variables, check=True, capture_output=True)
    return time.perf_counter() - start


@contextlib.contextmanager
def running_lab(home: Path) -> Iterator[psutil.Process]:
    """Run `onnxlab up`, without the calibration that a new host would do in its first minutes."""
    variables = environment(home) | {"ONNXLAB_CALIBRATE_ON_JOINING": "0"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([ONNXLAB, "up", "--port", "0"], env=variables, **pipes) as process:
        try:
            if not process.stdout.readline():
                raise RuntimeError("onnxlab up did not start")
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


def wait_until_idle(lab: psutil.Process) -> None:
    """After a job, a worker starts the next one's process. That must not slow another command."""

    def cpu_s() -> float:
        return sum(sum(each.cpu_times()[:2]) for each in (lab, *lab.children(recursive=True)))

    while True:
        with contextlib.suppress(psutil.NoSuchProcess):
            before = cpu_s()
            time.sleep(0.1)
            if cpu_s() - before < 0.02:
                return


def first_figures(folder: Path, repeats: int) -> None:
    seen, numbers = write_chain(folder / "seen.onnx", 1, 16), itertools.count(1)
    alone, served = folder / "alone", folder / "served"

    def new() -> Path:
        return write_chain(folder / "new.onnx", 1, 16, next(numbers))

    def quick(home: Path, model: Path, *flags: str) -> float:
        return seconds_for(home, "bench", model, "--effort", "quick", *flags)

    commands: dict[str, Callable[[], float]] = {
        POLYGRAPHY: lambda: polygraphy_seconds(seen),
        "no server": lambda: quick(alone, seen),
        "no server, --level all": lambda: quick(alone, seen, "--level", "all"),
        "no server, new model": lambda: quick(alone, new()),
        "no server, new home": lambda: quick(folder / str(next(numbers)), seen),
        "onnxlab up": lambda: quick(served, seen),
        "onnxlab up, --level all": lambda: quick(served, seen, "--level", "all"),
        "onnxlab up, new model": lambda: quick(served, new()),
        "onnxlab --help": lambda: seconds_for(alone, "--help"),
    }
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    with running_lab(served) as lab:
        for name in (POLYGRAPHY, "no server", "onnxlab up"):
            commands[name]()
        for _ in range(repeats):
            for name in random.sample(list(commands), len(commands)):
                wait_until_idle(lab)
                seconds[name].append(commands[name]())
    print(f"{f'bench --effort quick, {repeats} turns':32}{'seconds':23}against Polygraphy")
    for name, own in seconds.items():
        ratios = [ours / theirs for ours, theirs in zip(own, seconds[POLYGRAPHY], strict=True)]
        print(f"{name:31}{summary(own):23}{summary(ratios)}")


def own_cpu_s(launcher: psutil.Process) -> float:
    """The command, which holds the lab and its worker, and the job's process; not the probes."""
    return sum(sum(each.cpu_times()[:2]) for each in (launcher, *launcher.children()))


def cpu_percent_while_measuring(home: Path) -> float:
    """On a terminal, so that the progress bar is drawn. Counted from the third round."""
    screen, terminal = pty.openpty()
    measuring = threading.Event()

    def watch_screen() -> None:
        with contextlib.suppress(OSError):
            while text := os.read(screen, 4096):
                if re.search(rb"round [3-9] ", text):
                    measuring.set()

    command = [ONNXLAB, "bench", SQUEEZENET, "--effort", "thorough"]
    variables = environment(home) | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=variables) as process:
        os.close(terminal)
        threading.Thread(target=watch_screen, daemon=True).start()
        try:
            if not measuring.wait(120):
                raise TimeoutError("the measurement did not start")
            launcher = psutil.Process(process.pid)
            before = own_cpu_s(launcher)
            time.sleep(WATCHED_S)
            return 100 * (own_cpu_s(launcher) - before) / WATCHED_S
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--long", action="store_true", help="Also time SqueezeNet, and CPU use.")
    arguments = parser.parse_args()
    print_host()
    with tempfile.TemporaryDirectory() as name:
        first_figures(Path(name), arguments.repeats)
        if arguments.long:
            home = Path(name, "alone")
            seconds = [seconds_for(home, "bench", SQUEEZENET) for _ in range(3)]
            print(f"SqueezeNet with no flags, in seconds: {summary(seconds)}")
            percents = [cpu_percent_while_measuring(home) for _ in range(2)]
            print(f"CPU use beside a probe, in percent of a core: {summary(percents)}")


if __name__ == "__main__":
    main()
