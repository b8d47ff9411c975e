"""Plans a test's model with real trial runs."""

from onnxlab.inputs.overrides import sweep
from onnxlab.model.bundle import open_bundle
from onnxlab.model.protos import signature
from onnxlab.model.reading import read_proto
from onnxlab.runtimes.probe_process import ProbeBounds
from onnxlab.schema.spec import parse_spec
from onnxlab.timing.context import JobContext
from onnxlab.timing.feeding.trial_session import open_trials


def plan_file(host, path, **given):
    spec, model = parse_spec(given), read_proto(path)
    points = sweep(signature(model), spec.dims, spec.shapes, spec.values)
    context = JobContext(host, path, ProbeBounds(path.parent, 60, 2**32, lambda: None))
    with open_trials(context, open_bundle(path)) as session:
        return session.plan(model, points)


def only(plan):
    """The inputs by name of a plan's one scenario, which ran."""
    (scenario,) = plan.scenarios
    assert scenario.failure is None
    return {planned.name: planned for planned in scenario.inputs}


def shapes(plan):
    assert [scenario.failure for scenario in plan.scenarios] == [None] * len(plan.scenarios)
    return {scenario.name: scenario.shapes for scenario in plan.scenarios}
