"""Counts a watch's hits and false alarms on new onnxruntimes, beside those of Apache Otava.

python benchmarks/watch.py trials.jsonl --record 60   # upgrades and measures, and then reports
python benchmarks/watch.py trials.jsonl --otava /tmp/otava/bin/python

A trial upgrades the worker's own onnxruntime in place, and runs `onnxlab watch now` until the lab
has decided, three times at most. Of each five versions, three are a step slower than the last,
one is as fast as the last, and one is as fast as the first.
With --reference, a bare loop then times the model in turns with another one that never changes.
A watch has no such reference, so this shows what one would add to the series alone.
Otava pins numpy, so it needs an interpreter of its own:
uv venv /tmp/otava && uv pip install --python /tmp/otava/bin/python apache-otava
"""

import argparse
import contextlib
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from common import SQUEEZENET, environment, print_host, write_chain

from onnxlab.schema.series import NameHistory
from onnxlab.schema.spec import Spec
from onnxlab.stats.change_points import MIN_HISTORY
from tests.replay import replay
from tests.upgrades import Upgradable

POINTS = 3
"""A step that is not confirmed within this many points is a miss."""
SLACK = 2
"""An alarm that places the step further away than this is about something else."""
CYCLE = (("slower", 1), ("slower", 2), ("slower", 3), ("as fast", 3), ("mended", 0))
"""Each kind of upgrade, and how many steps slower than at first it leaves the runtime."""

_NEIGHBOUR = """
import random, time, numpy
memory = numpy.ones(2**23)
while True:
    end = time.monotonic() + random.expovariate(2)
    while time.monotonic() < end:
        memory += 1
    time.sleep(random.expovariate(2))
"""
_BARE_LOOP = """
import json, statistics, sys, time, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = int(sys.argv[1]), 3
options.add_session_config_entry("session.force_spinning_stop", "1")
sessions = [onnxruntime.InferenceSession(path, options) for path in sys.argv[2:]]
times = {session: [] for session in sessions}
for session in sessions * 6:
    feed = {each.name: numpy.ones(each.shape, "float32") for each in session.get_inputs()}
    session.run(None, feed)
    end = time.perf_counter() + 0.04
    while (start := time.perf_counter()) < end:
        session.run(None, feed)
        times[session].append(1000 * (time.perf_counter() - start))
print(json.dumps([statistics.median(each) for each in times.values()]))
"""
_OTAVA = """
import json, sys
from otava.series import Metric, Series
def slowdowns(p50):
    series = Series("watch", None, [*range(len(p50))], {"p50": Metric(-1)}, {"p50": p50}, {})
    found = series.analyze().change_points["p50"]
    return [int(each.index) for each in found if each.forward_change_percent() > 0]
for line in sys.stdin:
    print(json.dumps(slowdowns(json.loads(line))), flush=True)
"""

Detector = Callable[[list[float]], list[int]]
"""Gives the places of the slowdowns that are reported for a series."""


@contextlib.contextmanager
def running(*command: object) -> Iterator[subprocess.Popen]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*map(str, command)], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


class WatchedLab:
    """An embedded lab that watches one model, on an onnxruntime that can be upgraded."""

    def __init__(self, folder: Path, model: Path, threads: int) -> None:
        self._home, self._runtime, self._upgrades = folder / "home", Upgradable(folder / "env"), 0
        self.upgrade(0)
        self._ask("check", model, "--name", "model", "--branch", "main", "--threads", threads)
        self._ask("watch", "now", "model")

    def _ask(self, *arguments: object) -> str:
        command = [self._runtime.python, "-m", "onnxlab_cli", *map(str, arguments)]
        options = {"env": environment(self._home), "cwd": self._home.parent, "text": True}
        done = subprocess.run([*command, "--format", "json"], capture_output=True, **options)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        return done.stdout

    def upgrade(self, slower_pct: float) -> None:
        self._upgrades += 1
        self._runtime.install(f"1.32.{self._upgrades}", slower_pct)

    def watch(self) -> dict[str, object]:
        """Add points until the comparison has a verdict, and return what the lab then says."""
        points, alerted, first = [], False, None
        for _ in range(POINTS):
            shown = NameHistory.model_validate_json(self._ask("watch", "now", "model"))
            (history,) = (each for each in shown.histories if each.series.timing == "alone")
            points += history.points
            first = first or points[0].id
            changes = history.change_points
            alerted = any(each.alert and each.point >= first for each in changes)
            (compared,) = (each.comparison for each in history.events if each.point == first)
            if not compared.pending:
                break
        return {
            "p50_ms": [each.p50_ms for each in points if not each.excluded],
            "points": len(points),
            "alerted": alerted,
            "left_open": any(each.state == "alerted" and each.run for each in changes),
            "verdict": compared.latency and compared.latency.verdict,
            "change_pct": compared.latency and compared.latency.change_pct,
        }


def bare_medians_ms(threads: int, *models: Path) -> list[float]:
    """Time models in turns, in a fresh process and on the onnxruntime that is never upgraded."""
    command = [sys.executable, "-c", _BARE_LOOP, str(threads), *map(str, models)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def record(given: argparse.Namespace) -> None:
    print_host()
    with tempfile.TemporaryDirectory() as name, given.file.open("x") as file:
        folder = Path(name)
        chain = write_chain(folder / "chain.onnx", 100)
        model, reference = (chain, SQUEEZENET) if given.model == "chain" else (SQUEEZENET, chain)
        lab = WatchedLab(folder, model, given.threads)
        deadline = time.monotonic() + 60 * given.minutes
        for number in range(given.record):
            cycle, place = divmod(number, len(CYCLE))
            if time.monotonic() > deadline:
                break
            kind, steps = CYCLE[place]
            lab.upgrade(slower_pct := 100 * (1 + given.step / 100) ** steps - 100)
            neighbour, start = given.neighbour and cycle % 2 == 1, time.monotonic()
            with (
                running(sys.executable, "-c", _NEIGHBOUR) if neighbour else contextlib.nullcontext()
            ):
                trial = lab.watch() | {"kind": kind, "slower_pct": slower_pct}
                trial |= {"neighbour": neighbour, "seconds": time.monotonic() - start}
                if given.reference:
                    trial["bare_ms"] = bare_medians_ms(given.threads, model, reference)
            print(json.dumps(trial), file=file, flush=True)


def series_alone(series: list[float]) -> list[int]:
    return [step.first for _, step in replay(series, Spec().threshold_pct) if step.slower]


def otava(process: subprocess.Popen) -> Detector:
    def detect(series: list[float]) -> list[int]:
        print(json.dumps(series), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    return detect


def judge_series(detect: Detector, series: list[float], step_pct: float) -> tuple[str, str]:
    """Return a detector's hits with a step put in at each place, and its alarms with none."""
    places = range(MIN_HISTORY, len(series) - POINTS + 1)
    hits = 0
    for at in places:
        stepped = [*series[:at], *(p50 * (1 + step_pct / 100) for p50 in series[at : at + POINTS])]
        found = (first for n in range(1, POINTS + 1) for first in detect(stepped[: at + n]))
        hits += any(abs(first - at) <= SLACK for first in found)
    alarms: list[int] = []
    looks = range(MIN_HISTORY + 1, len(series) + 1)
    for first in (first for count in looks for first in detect(series[:count])):
        if all(abs(first - known) > SLACK for known in alarms):
            alarms.append(first)
    return f"{hits} of {len(places)}", f"{len(alarms)} in {len(looks)} points"


def spread(series: list[float]) -> float:
    return statistics.pstdev(series) / statistics.fmean(series) if series else 0


def report(trials: list[dict], detectors: dict[str, Detector]) -> None:
    step_pct = trials[0]["slower_pct"]
    of_kind = {kind: [each for each in trials if each["kind"] == kind] for kind, _ in CYCLE}
    slower, others = of_kind["slower"], [*of_kind["as fast"], *of_kind["mended"]]
    # With the known slowdowns taken out, the points are those of a model whose speed never changed.
    series = [p50 / (1 + each["slower_pct"] / 100) for each in trials for p50 in each["p50_ms"]]
    hits, alarms = (sum(each["alerted"] for each in some) for some in (slower, others))
    rows = {"A watch": (f"{hits} of {len(slower)}", f"{alarms} in {len(others)} upgrades")}
    rows |= {name: judge_series(detect, series, step_pct) for name, detect in detectors.items()}
    bare = [each["bare_ms"] for each in trials if "bare_ms" in each]
    alone, divided = [own for own, _ in bare], [own / reference for own, reference in bare]
    if bare:
        rows["A bare loop's series"] = judge_series(series_alone, alone, step_pct)
        rows["That, over a fixed reference"] = judge_series(series_alone, divided, step_pct)
    print(f"| Detector | Steps of {step_pct:g}% found within {POINTS} points | False alarms |")
    print("|---|---|---|", *(f"| {n} | {' | '.join(row)} |" for n, row in rows.items()), sep="\n")
    at_once = sum(each["alerted"] and each["points"] == 1 for each in slower)
    sizes = sorted(each["change_pct"] for each in slower if each["verdict"]) or [0]
    resolved = sum(not each["left_open"] for each in of_kind["mended"])
    print(f"\nFound at the first point: {at_once}, as {sizes[0]:+.1f}% to {sizes[-1]:+.1f}%.")
    print(f"Mending versions that left no alert open: {resolved} of {len(of_kind['mended'])}.")
    print(f"The series has {len(series)} usable points, with a spread of {spread(series):.1%}.")
    if bare:
        print(f"The bare loop's is {spread(alone):.1%}, and {spread(divided):.1%} once divided.")
    print(f"A trial took {statistics.median(each['seconds'] for each in trials):.0f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--record", type=int, metavar="N", help="upgrades to measure into the file")
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop recording after them")
    parser.add_argument("--step", type=float, default=5, help="its size, in percent")
    parser.add_argument("--model", choices=("chain", "squeezenet"), default="chain")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--neighbour", action="store_true", help="a noisy one in half the trials")
    parser.add_argument("--reference", action="store_true", help="also time a fixed reference")
    parser.add_argument("--otava", metavar="PYTHON", help="an interpreter that has Apache Otava")
    given = parser.parse_args()
    if given.record:
        if given.file.exists():
            parser.error(f"{given.file} exists; record into a new file")
        record(given)
    with contextlib.ExitStack() as stack:
        detectors: dict[str, Detector] = {"Its series alone": series_alone}
        if given.otava:
            process = stack.enter_context(running(given.otava, "-c", _OTAVA))
            detectors["Apache Otava"] = otava(process)
        report([*map(json.loads, given.file.read_text().splitlines())], detectors)


if __name__ == "__main__":
    main()
