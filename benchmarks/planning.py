"""How long does planning take, with loading the model and the trial runs?

python benchmarks/planning.py MODEL ...
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from common import print_host

from onnxlab.inputs.overrides import sweep
from onnxlab.measure.planning import plan_job
from onnxlab.measure.rig import Rig
from onnxlab.measure.runtimes import Host, this_host
from onnxlab.measure.supervisor import Bounds
from onnxlab.model.bundle import open_bundle
from onnxlab.model.graph import signature
from onnxlab.model.load import load_graph

GOAL_S = 5


def plan(path: Path, host: Host) -> float:
    bundle = open_bundle(path)
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(host, bundle.graph_path, Bounds(Path(folder), 300, 2**34, lambda: None))
        start = time.perf_counter()
        model = load_graph(bundle.graph_path)
        found, _ = plan_job(rig, bundle, model, sweep(signature(model), {}, {}))
        seconds = time.perf_counter() - start
    failed = any(scenario.failure for scenario in found.scenarios)
    print(f"{seconds:6.2f} s, {found.trials:3} trials{', FAILED' if failed else ''}: {path}")
    return seconds


def main() -> None:
    print_host()
    host = this_host()
    times = [plan(Path(path), host) for path in sys.argv[1:]]
    quick = sum(seconds <= GOAL_S for seconds in times)
    print(f"Median {statistics.median(times):.2f} s, longest {max(times):.1f} s")
    print(f"{quick} of {len(times)} within {GOAL_S} s; goal 9 in 10")


if __name__ == "__main__":
    main()
