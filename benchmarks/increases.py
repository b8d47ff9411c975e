"""Counts false alarms and misses on peak memory, load time and file size, on real probes.

    python benchmarks/increases.py RECORDS.jsonl --trials N --points N

A trial is a comparison with a limit on all three. Half of them have a noisy neighbour, and in half
the candidate's files are first dropped from the page cache. A point is a plain run of the dense
model, as a watch makes it. The points are replayed as a series, as they are and with a step.

Each is added to the file as it ends, and every one counts. Run again, it goes on where it stopped.
"""

import argparse
import itertools
import json
import os
import random
import tempfile
from collections import Counter, defaultdict
from contextlib import nullcontext
from pathlib import Path
from statistics import median

import numpy as np
import onnx
from common import SQUEEZENET, print_host, restamp, write_chain
from gate import measure, noisy_neighbour, read_records
from onnx import TensorProto, helper, numpy_helper

from onnxlab.runtimes.measuring_host import Host, this_host
from onnxlab.schema.metrics import TRACKED_METRICS
from onnxlab.stats.change_points import MIN_HISTORY, MIN_LEVEL
from tests.replay import replay

LIMITS = {key: metric.least_threshold_pct for key, metric in TRACKED_METRICS.items()}
LATENCY_THRESHOLD_PCT = 90
"""So wide that the rounds are those which the limits need."""
IDENTICAL = ("chain", "SqueezeNet", "dense", "dense with external data")
PLANTED = {
    "25% more weights": ("file_size",),
    "an activation of 16 MiB": ("peak_memory",),
    "4000 nodes to fold": ("load_time",),
}
"""Each change to the dense model, with the metrics that it is sure to raise past their limits."""
WIDTH = 1024
SERIES_STEP = 1.3


def write_dense(path: Path, seed: int, change: str = "") -> Path:
    """Eight layers with 4 MiB of weights each, or a changed form of that."""
    layers = 10 if change == "25% more weights" else 8
    weights = np.random.default_rng(seed).standard_normal((layers, WIDTH, WIDTH), np.float32) / 32
    tensors = {f"w{n}": each for n, each in enumerate(weights)}
    nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"]) for n in range(layers)]
    last = f"x{layers}"
    if change == "an activation of 16 MiB":
        tensors |= {"shape": np.array([4096, WIDTH]), "start": np.array([0]), "end": np.array([1])}
        nodes.append(helper.make_node("Expand", [last, "shape"], ["wide"]))
        nodes.append(helper.make_node("Slice", ["wide", "start", "end"], [last := "y"]))
    if change == "4000 nodes to fold":
        tensors["c0"] = np.ones(1, np.float32)
        nodes += [helper.make_node("Neg", [f"c{n}"], [f"c{n + 1}"]) for n in range(4000)]
        nodes.append(helper.make_node("Add", [last, "c4000"], [last := "y"]))
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, WIDTH]) for n in ("x0", last))
    initializers = [numpy_helper.from_array(value, name) for name, value in tensors.items()]
    graph = helper.make_graph(nodes, "dense", [x], [y], initializers)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    external = {"save_as_external_data": change.endswith("data"), "location": f"{path.name}.data"}
    onnx.save(model, path, **external)
    return path


def write_side(path: Path, case: str, seed: int, *, candidate: bool) -> Path:
    path.parent.mkdir()
    if case == "chain":
        return write_chain(path, 100, seed=seed)
    if case == "SqueezeNet":
        return restamp(SQUEEZENET, path, seed)
    return write_dense(path, seed, case if candidate or case in IDENTICAL else "")


def drop_from_page_cache(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def plan() -> list[tuple[str, bool, bool]]:
    """Return each trial's case, whether it has a neighbour, and whether its cache is cold."""
    cases, chance = (*IDENTICAL, *PLANTED), random.Random(0)
    conditions = [(False, False), (True, True), (False, True), (True, False)] * 50
    return [(case, *each) for each in conditions for case in chance.sample(cases, len(cases))]


def run_trial(host: Host, number: int, case: str, neighbour: bool, cold: bool) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        base, candidate = (
            write_side(Path(folder, str(n), "m.onnx"), case, 2 * number + n, candidate=bool(n))
            for n in (0, 1)
        )
        if cold:
            drop_from_page_cache(candidate.parent)
        settings = {"threshold_pct": LATENCY_THRESHOLD_PCT, "max_increase_pct": LIMITS}
        with noisy_neighbour() if neighbour else nullcontext():
            found = measure(host, candidate, base, threads=1, **settings)
    kept = {"verdict", "change_pct", "change_high_pct", "threshold_pct", "rounds"}
    compared = {c.metric: c.model_dump(include=kept) for c in found.comparisons if c.limited}
    return {"case": case, "compared": compared}


def run_point(host: Host) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        (result,) = measure(host, write_dense(Path(folder, "m.onnx"), 0), threads=1).results
    return {"case": "point"} | {k: m.read(result) for k, m in TRACKED_METRICS.items() if m.of_round}


def outcome(compared: dict) -> str:
    if compared["change_high_pct"] <= compared["threshold_pct"]:
        return "pass"
    return {"slower": "fail", "faster": "pass"}.get(compared["verdict"], "undecided")


def print_gates(by_case: dict[str, list[dict]]) -> None:
    for case, records in sorted(by_case.items(), key=lambda each: (each[0] in PLANTED, each[0])):
        rounds = [each["compared"]["load_time"]["rounds"] for each in records]
        print(
            f"{case}: {len(records)} trials, median {median(rounds):g} rounds, most {max(rounds)}"
        )
        for key in LIMITS:
            found = [each["compared"][key] for each in records]
            change = median(each["change_pct"] for each in found)
            planted = " (planted)" * (key in PLANTED.get(case, ()))
            print(f"  {key}{planted}: {dict(Counter(map(outcome, found)))}, median {change:+.1f}%")
    same = [each["compared"].values() for case in IDENTICAL for each in by_case.get(case, [])]
    failed = sum("fail" in map(outcome, each) for each in same)
    print(f"Identical work: {failed} false alarms in {len(same)} trials.")


def print_series(points: list[dict]) -> None:
    for key, metric in TRACKED_METRICS.items():
        if not metric.of_round or len(points) < MIN_HISTORY + MIN_LEVEL:
            continue
        series = [each[key][0] for each in points]
        peaks = points if metric.worst_round_counts else []
        ranges_pct = [100 * (each[key][0] / each[key][1] - 1) for each in peaks]
        terms = metric.threshold_at(LIMITS[key], median(series)), ranges_pct
        false = sum(step.slower for _, step in replay(series, *terms))
        found = []
        for first in range(MIN_HISTORY, len(series) - MIN_LEVEL + 1):
            stepped = [*series[:first], *(SERIES_STEP * each for each in series[first:])]
            steps = replay(stepped[: first + MIN_LEVEL], *terms)
            found.append(any(step.slower for at, step in steps if at >= first))
        print(
            f"Series of {key}, {min(series):.3g} to {max(series):.3g} {metric.unit}: {false} false "
            f"alerts in {len(series) - MIN_HISTORY} points. A step of {SERIES_STEP - 1:.0%} is "
            f"found within {MIN_LEVEL} points in {sum(found)} of {len(found)} places."
        )


def records_by_case(path: Path) -> dict[str, list[dict]]:
    by_case = defaultdict(list)
    for record in read_records(path):
        by_case[record["case"]].append(record)
    return by_case


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path)
    parser.add_argument("--trials", type=int, default=0, help="how many there are to be in all")
    parser.add_argument("--points", type=int, default=0, help="likewise")
    arguments = parser.parse_args()
    print_host()
    host, done = this_host(), records_by_case(arguments.records)
    points = len(done.pop("point", []))
    trials = [*enumerate(plan())][sum(map(len, done.values())) : arguments.trials]
    for record in itertools.chain(
        (run_trial(host, number, *trial) for number, trial in trials),
        (run_point(host) for _ in range(points, arguments.points)),
    ):
        with arguments.records.open("a") as file:
            print(json.dumps(record), file=file)
    done = records_by_case(arguments.records)
    print_series(done.pop("point", []))
    print_gates(done)


if __name__ == "__main__":
    main()
