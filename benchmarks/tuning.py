"""Holds `tune` against an exhaustive sweep of the same CPU settings.

    python benchmarks/tuning.py MODEL...

The sweep gives every combination the search's own pilot and two of its short rounds, which is less
than `bench` would. Its five best, the tuned configuration and the defaults then meet in a fresh
playoff, whose time counts for neither. Goals: the tuned one is within 3% of the playoff's best, was
found in a third of the sweep's time, and is not slower than the defaults.
"""

import itertools
import sys
import tempfile
import time
from pathlib import Path

from common import SQUEEZENET, print_host

from onnxlab.host.resources import free_memory_bytes
from onnxlab.jobs.job import measure_job
from onnxlab.jobs.tuning.job import FINAL_BUDGETS, SEARCH_BUDGETS
from onnxlab.jobs.tuning.space import Space
from onnxlab.model.reading import read_proto
from onnxlab.model.sources import open_model
from onnxlab.providers.catalog import CPU
from onnxlab.runtimes.measuring_host import this_host
from onnxlab.runtimes.probe_process import ProbeBounds
from onnxlab.schema.config import Config
from onnxlab.schema.job_request import resolve_tuning
from onnxlab.schema.spec import Spec
from onnxlab.schema.tuning import Goal
from onnxlab.stats import figures
from onnxlab.timing.context import JobContext, unfailed
from onnxlab.timing.feeding.feeds import plan_feeds
from onnxlab.timing.model_under_test import ModelUnderTest
from onnxlab.timing.progress import Observer
from onnxlab.timing.rounds import run_rounds
from onnxlab.timing.stopping import FixedRounds

SWEEP_ROUNDS, GROUP, PLAYOFF, PLAYOFF_ROUNDS = 2, 16, 5, 20


def every_choice(space):
    """All that the search could reach."""
    found, waiting = {space.defaults: None}, [space.defaults]
    while waiting:
        new = [each for each in space.neighbours(waiting.pop(), wide=True) if each not in found]
        found |= dict.fromkeys(new)
        waiting += new
    return [*found]


def measure(context, cells, rounds):
    for cell in cells:
        cell.rounds = []
    run_rounds(context, FixedRounds(cells, rounds), Observer())


def sweep(under_test, space):
    """The choices, the best first. Each group is held against the defaults, beside it."""
    choices, ratios = every_choice(space), {space.defaults: 1}
    settings = [*map(space.config, choices)]
    anchor, *cells = under_test.add_cells(0, settings, SEARCH_BUDGETS["normal"], Observer())
    named = dict(zip(cells, choices[1:], strict=True))
    correct = (cell for cell in unfailed(cells) if cell.outputs.verdict != "mismatch")
    while group := [*itertools.islice(correct, GROUP)]:
        measure(under_test.context, [anchor, *group], SWEEP_ROUNDS)
        for cell in unfailed(group):
            ratios[named[cell]] = figures.ratio(anchor.rounds, cell.rounds)[0].value
    return sorted(ratios, key=ratios.get)


def change(base, cell):
    ratio, _ = figures.ratio(base.rounds, cell.rounds, 0.95)
    return "{:+.1f}% ({:+.1f} to {:+.1f})".format(*(100 * (each - 1) for each in ratio))


def judge(host, bundle, folder):
    spec = Spec(providers=[CPU])
    order = resolve_tuning(spec, host.profile, host.runtime_infos, Goal.of(spec, {}))
    began = time.monotonic()
    found = measure_job(bundle, order, host)
    tune_s, began = time.monotonic() - began, time.monotonic()
    winner = next(each for each in found.results if each.id == found.tuning.winner)

    context = JobContext(
        host, bundle.graph_path, ProbeBounds(folder, 300, free_memory_bytes(), lambda: None)
    )
    model = read_proto(bundle.graph_path)
    under_test = ModelUnderTest(bundle, model, plan_feeds(context, bundle, model, order, None), [])
    space = Space(order.settings, order.tuning, host.profile, {0: 1})
    ranked = sweep(under_test, space)
    sweep_s = time.monotonic() - began

    tuned = Config.model_validate(dict(winner) | {"runtime": winner.runtime.name})
    names = {space.config(c).model_dump_json(): c for c in (space.defaults, *ranked[:PLAYOFF])}
    settings = [*map(space.config, names.values())]
    settings += [tuned] * (tuned not in settings)
    cells = under_test.add_cells(0, settings, FINAL_BUDGETS["normal"], Observer())
    measure(under_test.context, cells, PLAYOFF_ROUNDS)
    ours = cells[settings.index(tuned)]
    best = min(cells, key=lambda cell: figures.ratio(ours.rounds, cell.rounds)[0].value)
    words = dict(zip(cells, map(space.describe, names.values()), strict=False))
    words[ours] = found.tuning.finalists[0].changes
    print(f"{bundle.manifest.graph}: {figures.latency(ours.rounds).p50:.3g} ms")
    print(f"  tuned: {words[ours] or 'the defaults'}; the best: {words[best] or 'the defaults'}")
    print(f"  against the best {change(best, ours)}, against the defaults {change(cells[0], ours)}")
    print(f"  {len(found.tuning.trials)} tried in {tune_s:.0f} s; {len(ranked)} swept in ", end="")
    print(f"{sweep_s:.0f} s: {tune_s / sweep_s:.0%} of the time", flush=True)


if __name__ == "__main__":
    print_host()
    this = this_host("benchmark")
    for source in sys.argv[1:] or [str(SQUEEZENET)]:
        with open_model(source) as opened, tempfile.TemporaryDirectory() as scratch:
            judge(this, opened, Path(scratch))
