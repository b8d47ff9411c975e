"""Timings taken as Bencher's users and asv take them, and those tools' rules for a regression.

Neither tool is run: the rules are rewritten here from their documented defaults.
"""

import json
import math
import os
import statistics
import subprocess
import sys
from pathlib import Path

from scipy import stats

BENCHER_WINDOW = 64
_TIMER = """
import json, pickle, sys, time
import onnxruntime
model, feed, threads, count, sample_s = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(threads)
session, feed = onnxruntime.InferenceSession(model, options), pickle.load(open(feed, "rb"))
def mean_over(seconds):
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        session.run(None, feed)
        calls += 1
    return (time.perf_counter() - start) / calls
mean_over(0.1)
print(json.dumps([mean_over(float(sample_s)) for _ in range(int(count))]))
"""


def _samples(model: Path, feed: Path, threads: int, count: int, sample_s: float) -> list[float]:
    """From a fresh process, after 0.1 s of warm-up."""
    command = [sys.executable, "-c", _TIMER, *map(str, (model, feed, threads, count, sample_s))]
    quiet = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
    return json.loads(subprocess.run(command, env=quiet, check=True, capture_output=True).stdout)


def bencher_value(model: Path, feed: Path, threads: int) -> float:
    """Bencher times nothing itself: a CI job hands it one figure, here a median over 0.5 s."""
    return statistics.median(_samples(model, feed, threads, 50, 0.01))


def bencher_alerts(history: list[float], value: float) -> bool:
    """`t_test` with an upper boundary of 0.99: a prediction interval from the earlier values."""
    window = history[-BENCHER_WINDOW:]
    reach = stats.t.ppf(0.99, len(window) - 1) * statistics.stdev(window)
    return value > statistics.fmean(window) + reach * math.sqrt(1 + 1 / len(window))


def asv_samples(base: Path, candidate: Path, feed: Path, threads: int) -> list[list[float]]:
    """`asv continuous`: two rounds in alternating order, each five samples of 10 ms."""
    a1, b1, b2, a2 = (
        _samples(m, feed, threads, 5, 0.01) for m in (base, candidate, candidate, base)
    )
    return [a1 + a2, b1 + b2]


def asv_verdict(base: list[float], candidate: list[float], factor: float) -> str:
    ratio = statistics.median(candidate) / statistics.median(base)
    if stats.mannwhitneyu(base, candidate).pvalue >= 0.002 or 1 / factor <= ratio <= factor:
        return "same"
    return "slower" if ratio > 1 else "faster"
