"""How long does planning take, with loading the model and the trial runs?

python benchmarks/planning.py MODEL ...

With no model: how does planning grow with the number of inputs?
"""

import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path

import onnx
from common import print_host

from onnxlab.inputs.overrides import sweep
from onnxlab.inputs.planner import plan_inputs
from onnxlab.model.bundle import open_bundle
from onnxlab.model.protos import signature
from onnxlab.model.reading import read_proto
from onnxlab.runtimes.measuring_host import Host, this_host
from onnxlab.runtimes.probe_process import ProbeBounds
from onnxlab.timing.context import JobContext
from onnxlab.timing.feeding.trial_session import open_trials

GOAL_S = 5


def plan(path: Path, host: Host) -> float:
    bundle = open_bundle(path)
    with tempfile.TemporaryDirectory() as folder:
        context = JobContext(
            host, bundle.graph_path, ProbeBounds(Path(folder), 300, 2**34, lambda: None)
        )
        start = time.perf_counter()
        model = read_proto(bundle.graph_path)
        with open_trials(context, bundle) as session:
            found = session.plan(model, sweep(signature(model), {}, {}))
        seconds = time.perf_counter() - start
    failed = any(scenario.failure for scenario in found.scenarios)
    print(f"{seconds:6.2f} s, {found.trials:3} trials{', FAILED' if failed else ''}: {path}")
    return seconds


def reasoning_s(inputs: int) -> float:
    """The CPU time to plan this many embedding inputs, with no trial runs: the best of five."""
    numbers = range(inputs)
    declared = ", ".join(f"int64[batch] ids{n}" for n in numbers)
    tables = ", ".join(f"float[2,1] table{n} = {{0, 1}}" for n in numbers)
    lookups = " ".join(f"row{n} = Gather(table{n}, ids{n})" for n in numbers)
    rows = ", ".join(f"row{n}" for n in numbers)
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["" : 18]>
        g ({declared}) => (y) <{tables}> {{ {lookups} y = Concat<axis=1>({rows}) }}"""
    )
    points = sweep(signature(model), {}, {})
    timer = timeit.Timer(lambda: plan_inputs(model, points), timer=time.process_time)
    return min(timer.repeat(5, 1))


def main() -> None:
    print_host()
    if not sys.argv[1:]:
        few, many = reasoning_s(50), reasoning_s(500)
        print(f"50 inputs: {few:.3f} s, 500 inputs: {many:.3f} s, {many / few:.1f} times as much")
        return
    host = this_host()
    times = [plan(Path(path), host) for path in sys.argv[1:]]
    quick = sum(seconds <= GOAL_S for seconds in times)
    print(f"Median {statistics.median(times):.2f} s, longest {max(times):.1f} s")
    print(f"{quick} of {len(times)} within {GOAL_S} s; goal 9 in 10")


if __name__ == "__main__":
    main()
