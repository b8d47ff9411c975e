"""Counts the gate's false alarms and misses, on models whose true change is known.

    python benchmarks/gate.py TRIALS.jsonl [--first N]

The trials are fixed in `plan`, and take about a hundred minutes on two cores. Each is added to
the file as it ends, and every one counts. Run again, it goes on where it stopped. Nothing else
should run meanwhile.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, astuple, dataclass, fields
from pathlib import Path
from statistics import fmean, median

from common import print_host, write_pair

from onnxlab.jobs.job import measure_job
from onnxlab.model.bundle import open_bundle
from onnxlab.runtimes.measuring_host import Host, this_host
from onnxlab.schema.job_request import ComparisonRequest, ReferenceTerms, resolve_request
from onnxlab.schema.results import Measurement
from onnxlab.schema.spec import Spec

SLOW_MS = 3500
NEIGHBOUR = """
import random, time
import numpy
memory = numpy.ones(64 * 2**20 // 8)
print(flush=True)
time.sleep(random.uniform(0, 1.5))
while True:
    until = time.monotonic() + random.uniform(0.3, 3)
    while time.monotonic() < until:
        memory += 1
    time.sleep(random.uniform(0.3, 3))
"""


@dataclass(frozen=True)
class Trial:
    model: str
    truth_pct: float
    threads: int = 1
    neighbour: bool = False
    threshold_pct: float = 2


def plan(cores: int) -> list[Trial]:
    """Return 222 trials of all kinds, and then 880 more of identical work."""
    noise, shuffle = (False, True), random.Random(0).shuffle
    identical = [
        Trial(model, 0, threads, neighbour)
        for model in ("chain", "SqueezeNet")
        for threads in (1, cores)
        for neighbour in noise
    ]
    trials = identical * 15 + [Trial("chain", 3, neighbour=each) for each in noise] * 30
    trials += [Trial("chain", truth, threshold_pct=truth / 2) for truth in (1, 0.5)] * 20
    trials += [Trial("slow", 10, neighbour=each) for each in noise]
    shuffle(trials)  # So that no case has the host's good hour to itself.
    for _ in range(110):
        shuffle(identical)
        trials += identical
    return trials


@contextmanager
def noisy_neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield
        finally:
            process.kill()


def measure(host: Host, candidate: Path, base: Path | None = None, **settings) -> Measurement:
    spec = Spec(providers="cpu", levels="all", **settings)
    terms = ReferenceTerms(threshold_pct=spec.threshold_pct)
    limits = spec.max_increase_pct
    comparison = base and ComparisonRequest(rivals={"base": terms}, max_increase_pct=limits)
    request = resolve_request(spec, host.profile, host.runtime_infos, comparison)
    references = {"base": open_bundle(base)} if base else {}
    return measure_job(open_bundle(candidate), request, host, references=references)


def slow_size(host: Host, folder: Path) -> dict[str, int]:
    """Return the size of a chain that takes `SLOW_MS` on this host."""
    sample, _ = write_pair(folder, "chain", 0, 0, width=512, rows=256)
    took_ms = measure(host, sample, effort="quick", threads=1).results[0].latency_ms.p50
    return {"width": 512, "rows": round(256 * SLOW_MS / took_ms)}


def run_trial(host: Host, folder: Path, trial: Trial, number: int) -> dict[str, object]:
    size = slow_size(host, folder) if trial.model == "slow" else {}
    base, candidate = write_pair(folder, trial.model, trial.truth_pct, number, **size)
    settings = {"threads": trial.threads, "threshold_pct": trial.threshold_pct}
    with noisy_neighbour() if trial.neighbour else nullcontext():
        start = time.perf_counter()
        found = measure(host, candidate, base, **settings)
        seconds = time.perf_counter() - start
    comparison = found.comparisons[0].model_dump(exclude={"base", "candidate", "drift", "causes"})
    return asdict(trial) | comparison | {"seconds": seconds}


def read_records(path: Path) -> list[dict]:
    return [*map(json.loads, path.read_text().splitlines())] if path.exists() else []


def run_trials(path: Path, first: int | None) -> None:
    host = this_host()
    trials = list(enumerate(plan(host.profile.default_threads)))
    with tempfile.TemporaryDirectory() as folder:
        for number, trial in trials[len(read_records(path)) : first]:
            record = run_trial(host, Path(folder), trial, number)
            with path.open("a") as file:
                print(json.dumps(record), file=file)
            print(f"{number + 1} of {len(trials)}: {trial}: {record['verdict']}", file=sys.stderr)


def holds_truth(record: dict) -> bool:
    low, high = record["change_low_pct"], record["change_high_pct"]
    return low is not None and low <= record["truth_pct"] <= high


def print_report(records: list[dict]) -> None:
    by_trial = defaultdict(list)
    for record in records:
        by_trial[Trial(*(record[each.name] for each in fields(Trial)))].append(record)
    for trial in sorted(by_trial, key=astuple):
        some = by_trial[trial]
        seconds, rounds, ms, change = (
            [record[key] for record in some]
            for key in ("seconds", "rounds", "base_value", "change_pct")
        )
        print(
            f"{trial}, {median(ms):.3g} ms: {dict(Counter(each['verdict'] for each in some))}; "
            f"median {median(seconds):.1f} s and {median(rounds):g} rounds, most "
            f"{max(seconds):.0f} s; mean change {fmean(change):+.2f}%"
        )
    identical = Counter(each["verdict"] for each in records if not each["truth_pct"])
    print(f"Identical work: {dict(identical)}.")
    print(f"The interval holds the truth in {sum(map(holds_truth, records))} of {len(records)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=Path)
    parser.add_argument("--first", type=int, help="stop after so many trials; 0 only reports")
    arguments = parser.parse_args()
    print_host()
    run_trials(arguments.trials, arguments.first)
    print_report(read_records(arguments.trials))


if __name__ == "__main__":
    main()
