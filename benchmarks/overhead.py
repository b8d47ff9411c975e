"""What onnxlab itself costs, in time and in CPU. Run it on an otherwise idle machine."""

import contextlib
import os
import pty
import re
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil
from common import ONNXLAB, SQUEEZENET, environment, print_host, seconds_for, write_chain

QUICK = ("--effort", "quick", "--level", "all")
WATCHED_S = 20


def report(name: str, goal: str, repeats: int, measure: Callable[[int], float], unit: str) -> None:
    figures = [measure(repeat) for repeat in range(repeats)]
    spread = f"{min(figures):.2f} to {max(figures):.2f} in {repeats} runs"
    print(f"{name}: median {statistics.median(figures):.2f} {unit} ({spread}); goal {goal}")


def own_cpu_s(launcher: psutil.Process) -> float:
    """The command, which holds the API too, its worker and the job's process; not the probes."""
    workers = launcher.children()
    jobs = [job for worker in workers for job in worker.children()]
    times = [process.cpu_times() for process in (launcher, *workers, *jobs)]
    return sum(each.user + each.system for each in times)


def cpu_percent_while_measuring(home: Path) -> float:
    """On a terminal, so that the progress bar is drawn. Counted from the third round: before it,
    while no probe exists, the worker imports scipy."""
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
    print_host()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        home = folder / "home"

        def quick(home: Path, seed: int) -> float:
            return seconds_for(home, "bench", write_chain(folder / "m.onnx", 1, 16, seed), *QUICK)

        quick(home, 0)
        report("--help", "0.4 s", 9, lambda _: seconds_for(home, "--help"), "s")
        report("quick, model seen before", "4 s", 7, lambda _: quick(home, 0), "s")
        report("quick, new model", "4 s", 7, lambda n: quick(home, n + 1), "s")
        report("quick, first use of a home", "4 s", 5, lambda n: quick(folder / str(n), 0), "s")
        report("SqueezeNet", "25 s", 3, lambda _: seconds_for(home, "bench", SQUEEZENET), "s")
        report("API, worker and CLI", "3%", 2, lambda _: cpu_percent_while_measuring(home), "%")


if __name__ == "__main__":
    main()
