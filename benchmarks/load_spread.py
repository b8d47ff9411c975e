"""Measures how far apart the load figures of identical cells lie, with turns and without.

    python -m benchmarks.load_spread [--trials 10] [--effort normal]

Three optimization levels give the same graph for this model. In each trial they are load-tested
together, so that they take turns, and then apart, one after the other.
"""

import argparse
import math
import statistics
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import onnxlab
from benchmarks.common import print_host, write_chain
from onnxlab.jobs.load.measuring import run_load_tests
from onnxlab.schema.load_spec import Load

LEVELS = ["basic", "extended", "all"]
UTILIZATION = 0.4
FIGURES = {
    "one stream, per s": lambda load: load.streams[0].per_s,
    "one stream, p50": lambda load: load.streams[0].latency_ms.p50,
    "arrivals, p50": lambda load: load.arrivals[0].latency_ms.p50,
    "arrivals, mean": lambda load: load.arrivals[0].latency_ms.mean,
    "arrivals, p99": lambda load: load.arrivals[0].latency_ms.p99,
}


def spread_pct(trials, figure):
    """Return the standard deviation between the cells of a trial, pooled over the trials."""
    whole = [loads for loads in trials if all(each.arrivals[0].latency_ms for each in loads)]
    variances = [statistics.variance(math.log(figure(each)) for each in loads) for loads in whole]
    return 100 * math.sqrt(statistics.fmean(variances))


def compare(asked, model, results, request, observer):
    latency_ms = min(result.latency_ms.p50 for result in results.values())
    load = Load(streams=1, rates=UTILIZATION * 1000 / latency_ms, duration_s=asked.duration)
    request = request.model_copy(update={"load": load, "effort": asked.effort})
    print(f"A model of {latency_ms:.2f} ms, and {load.rates[0]:.0f} arrivals a second")
    together, apart = [], []
    for _ in range(asked.trials):
        run_load_tests(model, results, request, observer)
        together.append([result.load for result in results.values()])
        for cell, result in results.items():
            run_load_tests(model, {cell: result}, request, observer)
        apart.append([result.load for result in results.values()])
    overloaded = sum(not e.arrivals[0].latency_ms for loads in together + apart for e in loads)
    print(f"{overloaded} cells were overloaded, whose trials are left out")
    print(f"{'Standard deviation between cells':34}{'apart':>8}{'in turns':>10}")
    for name, figure in FIGURES.items():
        print(f"{name:34}{spread_pct(apart, figure):7.1f}%{spread_pct(together, figure):9.1f}%")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--duration", type=float, help="seconds for each load test")
    asked = parser.parse_args()
    print_host()
    # All trials run inside one benchmark, so that no pilot or round lies between the cells.
    in_its_place = mock.patch("onnxlab.jobs.benchmark.run_load_tests", partial(compare, asked))
    with tempfile.TemporaryDirectory() as folder, in_its_place:
        model = write_chain(Path(folder, "chain.onnx"), blocks=16)
        onnxlab.bench(model, levels=LEVELS, threads=1, effort="quick")


if __name__ == "__main__":
    main()
