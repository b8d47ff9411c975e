"""Whether confinement moves a timing: confined and free probes take turns on the same CPUs."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from common import SQUEEZENET, print_host, write_chain
from probe_pairs import log_ratio, mean_change, write_feed

from onnxlab.host.confinement.sandbox import Sandbox
from onnxlab.host.operating_system import SYSTEM
from onnxlab.runtimes.measuring_host import this_host
from onnxlab.runtimes.probe_process import ProbeBounds

TURNS = 24


def enter_twice(confiner) -> None:
    """Confine each probe as on a worker: within the job's sandbox, and then in its own."""
    enter = confiner.enter

    def nested(sandbox: Sandbox) -> None:
        enter(replace(sandbox, supervises=True))
        enter(sandbox)

    confiner.enter = nested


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
                    ratio = log_ratio([first, second], [model] * 2, feed, threads, TURNS)
                found.append(sign * ratio)
            print(f"{model.stem}, threads {threads}: confined is {mean_change(found)}")


if __name__ == "__main__":
    main()
