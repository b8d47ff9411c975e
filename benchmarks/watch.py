"""Counts the false alarms and misses of change point detection on recorded series of medians.

python benchmarks/watch.py series.json               # {"series name": [p50_ms, ...]}
python benchmarks/watch.py series.json --record 100  # measures two series into the file first
python benchmarks/watch.py trials.jsonl              # the bases' medians in gate.py's trials
"""

import argparse
import json
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

from common import SQUEEZENET, print_host, write_chain

from onnxlab.jobs.job import measure_job
from onnxlab.model.bundle import open_bundle
from onnxlab.runtimes.measuring_host import this_host
from onnxlab.schema.job_request import resolve_request
from onnxlab.schema.spec import Spec, parse_spec
from onnxlab.stats.change_points import MIN_HISTORY, History, threshold_pct
from tests.replay import replay

FLOOR_PCT = Spec().threshold_pct
FIRST_POSITION, STRIDE = 20, 5
HORIZON = 20
"""A step that is not confirmed within this many points is a miss."""
SLACK = 2
"""An alarm that places the step further back than this is about something else."""


def record(path: Path, points: int) -> None:
    print_host()
    host = this_host("benchmark")
    spec = parse_spec({"providers": "cpu", "levels": "all", "threads": 1})
    order = resolve_request(spec, host.profile, host.runtime_infos)
    with tempfile.TemporaryDirectory() as folder:
        models = {"chain": write_chain(Path(folder, "chain.onnx"), 100), "squeezenet": SQUEEZENET}
        series: dict[str, list[float]] = {name: [] for name in models}
        for _ in range(points):
            for name, model in models.items():
                (result,) = measure_job(open_bundle(model), order, host).results
                series[name].append(result.latency_ms.p50)
            path.write_text(json.dumps(series))


def points_to_detect(series: list[float], position: int, step_pct: float) -> int | None:
    after = [p50 * (1 + step_pct / 100) for p50 in series[position : position + HORIZON]]
    for at, step in replay([*series[:position], *after], FLOOR_PCT):
        if step.slower and at >= position and step.first >= position - SLACK:
            return at - position + 1
    return None


def report(name: str, series: list[float], step_pct: float) -> None:
    alarms = sum(step.slower for _, step in replay(series, FLOOR_PCT))
    positions = range(FIRST_POSITION, len(series) - HORIZON + 1, STRIDE)
    taken = [n for at in positions if (n := points_to_detect(series, at, step_pct))]
    threshold = threshold_pct(History(series, [], FLOOR_PCT))
    cells = [
        name,
        len(series),
        f"{statistics.stdev(series) / statistics.fmean(series):.1%}" if series[1:] else "-",
        f"{threshold:.1f}%" if threshold else "-",
        f"{alarms} in {max(len(series) - MIN_HISTORY, 0)}",
        f"{len(positions) - len(taken)} of {len(positions)}" if positions else "too short",
        f"{statistics.median(taken):g} ({min(taken)} to {max(taken)})" if taken else "-",
    ]
    print(f"| {' | '.join(map(str, cells))} |")


def read_series(path: Path) -> dict[str, list[float]]:
    if path.suffix != ".jsonl":
        return json.loads(path.read_bytes())
    series = defaultdict(list)
    for trial in map(json.loads, path.read_text().splitlines()):
        name = f"{trial['model']}, {trial['threads']} thread(s)"
        for kind in ("a neighbour in half", *["idle"] * (not trial["neighbour"])):
            series[f"{name}, {kind}"].append(trial["base_p50_ms"])
    return {name: each for name, each in sorted(series.items()) if len(each) > MIN_HISTORY}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--record", type=int, metavar="N", help="points to measure for each series")
    parser.add_argument("--step", type=float, default=10, help="its size, in percent")
    given = parser.parse_args()
    if given.record:
        if given.file.exists():
            parser.error(f"{given.file} exists; record into a new file")
        record(given.file, given.record)
    print(
        "| Series | Points | Spread | Threshold | False alarms, in looks "
        f"| Missed steps of {given.step:g}% | Points to confirm one |\n|{'---|' * 7}"
    )
    for name, series in read_series(given.file).items():
        report(name, series, given.step)


if __name__ == "__main__":
    main()
