"""Whether forked probes are as good evidence as fresh interpreters. Run it on an idle machine.

Rounds of three kinds alternate, on the same work in two files: two fresh probes, two forks, and a
fresh probe against a fork. The fork server is replaced every few rounds. If a server's forks shared
some luck, the rounds of one server would be more alike than those of different servers.

The same is asked of the peak memory of two models whose weights are in their graphs' files.
"""

import argparse
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from common import print_host, write_pair
from increases import write_dense
from probe_pairs import log_ratio, mean_change, write_feed
from scipy import stats

from onnxlab.host.confinement.sandbox import Sandbox
from onnxlab.runtimes.forking import ForkServers
from onnxlab.runtimes.measuring_host import Host, this_host
from onnxlab.runtimes.probe_process import ProbeBounds

ROUNDS_PER_SERVER = 4
TURNS = 6
PEAKS_PER_SERVER = 20


def measure(host: Host, folder: Path, model: str, servers: int) -> dict[str, np.ndarray]:
    """Return each kind's log ratios, with a row for each server."""
    runtime, models = host.runtimes["default"], write_pair(folder, model, 0, 0)
    bounds = ProbeBounds(folder, 60, 2**33, lambda: None, Sandbox(host.confinement.method))
    write_feed(models[0], feed := folder / "feed")
    found = defaultdict(list)
    for _ in range(servers):
        with ForkServers(bounds) as forks:
            fresh, fork = partial(runtime.probe, bounds), partial(forks.probe, runtime, bounds)
            kinds = {"both fresh": (fresh, fresh), "both forked": (fork, fork)}
            for number in range(ROUNDS_PER_SERVER):
                sign = -1 if number % 2 else 1  # So that neither is always started first.
                for kind, starts in (kinds | {"forked against fresh": (fresh, fork)}).items():
                    with starts[::sign][0]() as first, starts[::sign][1]() as second:
                        ratio = log_ratio([first, second], models[::sign], feed, 1, TURNS)
                    found[kind].append(sign * ratio)
    return {kind: np.reshape(ratios, (servers, -1)) for kind, ratios in found.items()}


def peak_ratios(host: Host, folder: Path) -> list[float]:
    """Return the log ratios of a larger model's peak to a smaller one's, in one server's forks."""
    bounds = ProbeBounds(folder, 60, 2**33, lambda: None, Sandbox(host.confinement.method))
    session = {"provider": "CPUExecutionProvider", "level": "all", "threads": 1}

    def peak(model: str) -> int:
        with forks.probe(host.runtimes["default"], bounds) as probe:
            probe.ask("load", model=str(folder / model), **session)
            return probe.ask("memory")["peak_memory_bytes"]

    with ForkServers(bounds) as forks:
        return [np.log(peak("larger.onnx") / peak("base.onnx")) for _ in range(PEAKS_PER_SERVER)]


def print_peaks(host: Host, servers: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_dense(Path(folder, "base.onnx"), 0)
        write_dense(Path(folder, "larger.onnx"), 1, "25% more weights")
        ratios = np.array([peak_ratios(host, Path(folder)) for _ in range(servers)])
    print(
        f"Peak memory with 25% more weights: {mean_change(ratios.ravel())}; "
        f"that servers differ (Kruskal-Wallis): p = {stats.kruskal(*ratios).pvalue:.2g}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--servers", type=int, default=16)
    servers, host = parser.parse_args().servers, this_host()
    print_host()
    print_peaks(host, servers)
    for model in ("chain", "SqueezeNet"):
        with tempfile.TemporaryDirectory() as folder:
            for kind, ratios in measure(host, Path(folder), model, servers).items():
                spread = stats.median_abs_deviation(ratios, axis=None, scale="normal")
                print(
                    f"{model}, {kind}: {mean_change(ratios.ravel())}; spread {spread:.2%}; "
                    f"that servers differ (Kruskal-Wallis): p = {stats.kruskal(*ratios).pvalue:.2f}"
                )


if __name__ == "__main__":
    main()
