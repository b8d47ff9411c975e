"""The fixtures that tests in every folder use."""

import functools
import os
import signal

import pytest

from onnxlab.runtimes.measuring_host import this_host
from onnxlab.schema.results import DISTURBANCES
from tests import graphs
from tests.planning import plan_file
from tests.runs import measure_on

pytest_plugins = ["tests.suites"]


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    """Keeps the tests away from the developer's lab, and from its measurements' lock."""
    # A shell makes its background jobs ignore Ctrl-C, which the commands would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("ONNXLAB_")]:
            patch.delenv(name)
        patch.setenv("ONNXLAB_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("ONNXLAB_HOST_LOCK", str(tmp_path_factory.mktemp("lock")))
        patch.setenv("ONNXLAB_CALIBRATE_ON_JOINING", "0")
        # On a busy machine, labs would otherwise hold runs that no test has asked for.
        patch.setenv("ONNXLAB_REPEAT_DISTURBED", "0")
        yield


@pytest.fixture(scope="session")
def host():
    return this_host("test-host")


@pytest.fixture(scope="session")
def measure(host):
    return functools.partial(measure_on, host)


@pytest.fixture
def plan(host, tmp_path):
    def plan(text, given=None, opset=18, **weights):
        path = graphs.write(tmp_path / "planned.onnx", text, opset, **weights)
        return plan_file(host, path, **(given or {}))

    return plan


@pytest.fixture(scope="session")
def dense(tmp_path_factory):
    return graphs.write(tmp_path_factory.mktemp("models") / "dense.onnx")


@pytest.fixture(scope="session")
def measurement(measure, dense):
    """One real measurement at normal effort, which tests must not change. Tests script hosts from
    it, so it passes for undisturbed whatever else this machine was doing."""
    found = measure(dense, effort="normal", levels="disable,all", providers="cpu,cuda")
    for result in found.results:
        result.warnings = [each for each in result.warnings if each.code not in DISTURBANCES]
    return found
