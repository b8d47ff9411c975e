"""Whether confinement moves a timing: confined and free probes take turns on the same CPUs."""

import argparse
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from common import SQUEEZENET, print_host, write_chain
from scipy import stats

from onnxlab.host.confinement.sandbox import Sandbox
from onnxlab.host.operating_system import SYSTEM
from onnxlab.host.resources import allowed_cpus
from onnxlab.probe.values import write_values
from onnxlab.runtimes.measuring_host import this_host
from onnxlab.runtimes.probe_process import Probe, ProbeBounds

TURNS = 24
TURN_NS = 15_000_000
SETTLE_NS = 5_000_000


def enter_twice(confiner) -> None:
    """Confine each probe as on a worker: within the job's sandbox, and then in its own."""
    enter = confiner.enter

    def nested(sandbox: Sandbox) -> None:
        enter(replace(sandbox, supervises=True))
        enter(sandbox)

    confiner.enter = nested


def write_feed(model: Path, path: Path) -> None:
    graph = onnx.load(model).graph
    weights = {each.name for each in graph.initializer}
    feed = {
        value.name: np.ones([d.dim_value for d in value.type.tensor_type.shape.dim], np.float32)
        for value in graph.input
        if value.name not in weights
    }
    write_values(path, [feed])


def log_ratio(probes: list[Probe], model: Path, feed: Path, threads: int) -> float:
    """Of the second probe's latency to the first's."""
    cpus, medians = sorted(allowed_cpus())[-threads:], {probe: [] for probe in probes}
    for probe in probes:
        probe.ask("describe")
    for probe in probes:
        load = {"provider": "CPUExecutionProvider", "level": "all", "threads": threads}
        probe.ask("load", model=str(model), **load)
        probe.ask("feed", path=str(feed))
    for turn in range(TURNS):
        for probe in probes[:: -1 if turn % 2 else 1]:
            times = {"duration_ns": TURN_NS, "settle_ns": SETTLE_NS}
            reply = probe.ask("time", count=1, most=200, start_on=cpus, stay_on=cpus, **times)
            medians[probe].append(statistics.median(reply["latencies_ns"]))
    first, second = (np.log(each) for each in medians.values())
    return float(np.median(second - first))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=60, help="pairs of fresh probes for a row")
    rounds, host = parser.parse_args().rounds, this_host()
    print_host()
    print(f"Confinement is {host.confinement.level}, by {host.confinement.method}.")
    enter_twice(SYSTEM.confiners[host.confinement.method])
    with tempfile.TemporaryDirectory() as name:
        folder, runtime = Path(name), host.runtimes["default"]
        chain = write_chain(folder / "chain.onnx", 20)
        free = ProbeBounds(folder, 60, 2**33, lambda: None)
        confined = replace(free, sandbox=Sandbox(host.confinement.method, (SQUEEZENET,)))
        for model, threads in ((chain, 1), (SQUEEZENET, 1), (SQUEEZENET, 2)):
            write_feed(model, feed := folder / "feed")
            found = []
            for number in range(rounds):
                sign = -1 if number % 2 else 1  # So that neither is always started first.
                one, other = (free, confined)[::sign]
                with runtime.probe(one) as first, runtime.probe(other) as second:
                    found.append(sign * log_ratio([first, second], model, feed, threads))
            interval = stats.ttest_1samp(found, 0).confidence_interval(0.95)
            change, low, high = np.expm1([np.mean(found), *interval])
            said = f"{change:+.2%} (95% interval {low:+.2%} to {high:+.2%})"
            print(f"{model.stem}, threads {threads}: confined is {said}; goal within 0.5%")


if __name__ == "__main__":
    main()
