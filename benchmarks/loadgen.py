"""Holds the load tests against MLCommons LoadGen, on the same model and the same onnxruntime.

    pip install mlcommons-loadgen
    python -m benchmarks.loadgen [--pairs 60] [--seconds 0.5]
    python -m benchmarks.loadgen --only highest --pairs 6 --seconds 2

In each pair both tools run one scenario, each in a fresh process, and who goes first alternates.
The ratios are onnxlab's figure over LoadGen's, with 95% intervals between the pairs. A host's speed
drifts, so many short pairs say more than a few long ones.

LoadGen schedules the queries, times them and judges a rate. This script only answers them, on
LoadGen's own thread, which counts a late query's latency from when it was due. Its latencies
include the way into Python and back, so `call ms` gives the median of the calls alone.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import mlperf_loadgen as loadgen
import numpy as np
import onnxruntime as ort

import onnxlab
from benchmarks.common import print_host, write_chain
from onnxlab.jobs.load.measuring import run_load_tests
from onnxlab.schema.load_spec import Load
from onnxlab.stats.intervals import geometric_mean
from onnxlab.stats.tails import SAMPLES_NEEDED

ROWS, WIDTH = 32, 128
FEED = {"x0": np.random.default_rng(0).normal(size=(ROWS, WIDTH)).astype(np.float32)}
WARM_UP_S = 0.04
UTILIZATION = 0.5
HALVINGS = 5
TITLES = {"single": "SingleStream", "offline": "Offline", "server": "Server", "highest": "Highest"}
LOG_PREFIX = ":::MLLOG "


def run_loadgen(model, scenario, threads, settings):
    """Run one of LoadGen's tests in this process, and return the entries of its log by key."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    calls_ns = []

    def answer(samples):
        for sample in samples:
            start = time.perf_counter_ns()
            session.run(names, FEED)
            calls_ns.append(time.perf_counter_ns() - start)
            loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(sample.id, 0, 0)])

    def answer_on_threads(samples):
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(answer, [iter(samples)] * threads))

    def warm_up(_):
        end = time.perf_counter() + WARM_UP_S
        while time.perf_counter() < end:
            session.run(names, FEED)

    test, log = loadgen.TestSettings(), loadgen.LogSettings()
    test.scenario = getattr(loadgen.TestScenario, scenario)
    test.mode = loadgen.TestMode.PerformanceOnly
    for key, value in settings.items():
        setattr(test, key, value)
    system = loadgen.ConstructSUT(answer if threads == 1 else answer_on_threads, lambda: None)
    library = loadgen.ConstructQSL(1, 1, warm_up, lambda _: None)
    with tempfile.TemporaryDirectory() as folder:
        log.log_output.outdir, log.enable_trace = folder, False
        loadgen.StartTestWithLogSettings(system, library, test, log)
        lines = Path(folder, "mlperf_log_detail.txt").read_text().splitlines()
    loadgen.DestroyQSL(library)
    loadgen.DestroySUT(system)
    entries = (json.loads(line.removeprefix(LOG_PREFIX)) for line in lines)
    return {entry["key"]: entry["value"] for entry in entries} | {
        "call_ns": statistics.median(calls_ns)
    }


class Scenarios:
    """Each scenario has a method for either tool, and both return the same figures by name."""

    def __init__(self, model, asked, job):
        self.model, self.seconds, self.job = model, asked.seconds, job
        found = self.ours(streams=1, offline=True)
        self.latency_ms, self.streams = found.streams[0].latency_ms.p50, found.offline.streams
        self.rate = UTILIZATION * 1000 / self.latency_ms
        self.bound_ms = asked.bound * self.latency_ms

    def ours(self, **load):
        model, results, request, observer = self.job
        request = request.model_copy(update={"load": Load(duration_s=self.seconds, **load)})
        run_load_tests(model, results, request, observer)
        (result,) = results.values()
        return result.load

    def theirs(self, scenario, threads=1, **settings):
        settings = {"min_duration_ms": int(self.seconds * 1000), "min_query_count": 1} | settings
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
            return process.submit(run_loadgen, self.model, scenario, threads, settings).result()

    def our_single(self):
        (found,) = self.ours(streams=1).streams
        return {"per s": found.per_s, "call ms": found.latency_ms.p50} | our_latencies(
            found.latency_ms
        )

    def their_single(self):
        log = self.theirs("SingleStream", single_stream_expected_latency_ns=self.latency_ms * 5e5)
        per_s = log["result_qps_without_loadgen_overhead"]
        return {"per s": per_s, "call ms": log["call_ns"] / 1e6} | their_latencies(log)

    def our_offline(self):
        found = self.ours(offline=True).offline
        self.streams = found.streams
        return {"per s": found.items_per_s / found.batch}

    def their_offline(self):
        expected = self.streams * 1000 / self.latency_ms
        log = self.theirs("Offline", self.streams, offline_expected_qps=expected)
        return {"per s": log["result_samples_per_second"]}

    def our_server(self):
        found = self.ours(rates=self.rate).arrivals[0].latency_ms
        return our_latencies(found) if found else {}

    def their_server(self):
        return their_latencies(self.serve(self.rate))

    def serve(self, rate):
        return self.theirs(
            "Server",
            server_target_qps=rate,
            min_query_count=SAMPLES_NEEDED[99],
            server_target_latency_ns=int(self.bound_ms * 1e6),
            server_target_latency_percentile=0.99,
            schedule_rng_seed=int.from_bytes(os.urandom(4), "little"),
        )

    def our_highest(self):
        return {"rate": self.ours(p99_ms=self.bound_ms).highest_rate.rate}

    def their_highest(self):
        """Bisect for the highest rate whose result LoadGen calls valid."""
        low, high = 0, 1000 / self.latency_ms
        for _ in range(HALVINGS):
            rate = (low + high) / 2
            valid = self.serve(rate)["result_validity"] == "VALID"
            low, high = (rate, high) if valid else (low, rate)
        return {"rate": low}


def our_latencies(found):
    return {f"{name} ms": getattr(found, name) for name in ("mean", "p50", "p90", "p99")}


def their_latencies(log):
    keys = {f"p{n} ms": f"result_{n}.00_percentile_latency_ns" for n in (50, 90, 99)}
    keys["mean ms"] = "result_mean_latency_ns"
    return {name: log[key] / 1e6 for name, key in keys.items()}


def compare(title, ours, theirs, count):
    pairs = []
    for number in range(count):
        found = {tool: tool() for tool in ((ours, theirs) if number % 2 else (theirs, ours))}
        pairs.append((found[ours], found[theirs]))
    for name in pairs[0][1]:
        both = [(a[name], b[name]) for a, b in pairs if a.get(name) and b[name]]
        if len(both) < 2:
            print(f"{title:13}{name:8} too few pairs gave both figures")
            continue
        medians = "".join(f"{statistics.median(each):10.4g}" for each in zip(*both, strict=True))
        ratio, low, high = geometric_mean([a / b for a, b in both], 0.95)
        print(f"{title:13}{name:8}{medians}{ratio:8.3f} ({low:.3f} to {high:.3f}){len(both):5}")


def compare_all(model, asked, *job):
    scenarios = Scenarios(model, asked, job)
    print(f"Server: {scenarios.rate:.0f} a second, or p99 within {scenarios.bound_ms:.3g} ms")
    print(f"{'':21}{'onnxlab':>10}{'LoadGen':>10}{'ratio':>8}{'':17}pairs")
    for name in asked.only:
        tools = (getattr(scenarios, f"{whose}_{name}") for whose in ("our", "their"))
        compare(TITLES[name], *tools, asked.pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=60)
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of each test")
    parser.add_argument("--blocks", type=int, default=32, help="the size of the model")
    parser.add_argument("--bound", type=float, default=10, help="on p99, in single latencies")
    parser.add_argument(
        "--only", nargs="+", choices=TITLES, default=["single", "offline", "server"]
    )
    asked = parser.parse_args()
    print_host()
    multiprocessing.set_forkserver_preload(
        ["mlperf_loadgen", "onnxruntime", "benchmarks.common", "onnxlab.jobs.load.measuring"]
    )
    with tempfile.TemporaryDirectory() as folder:
        model = write_chain(Path(folder, "chain.onnx"), asked.blocks, WIDTH, rows=ROWS)
        # All pairs run inside one benchmark, so that no pilot or round lies between their halves.
        with mock.patch(
            "onnxlab.jobs.benchmark.run_load_tests", partial(compare_all, model, asked)
        ):
            onnxlab.bench(model, inputs=FEED, levels="all", threads=1, effort="quick")


if __name__ == "__main__":
    main()
