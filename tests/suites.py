"""Sorts every test into exactly one suite. A suite is a marker, and has a target in the Makefile.

A test that has no suite's marker of its own is `slow` if the tables below say so, and `quick`
otherwise. Both of these suites run in several processes, beside other work.
"""

import os
import sys

import pytest

from tests import servers

_SUITES = {
    "quick": "needs nothing but Python; run by `make test`",
    "slow": "takes long, or needs a server or another program; run by `make test-slow`",
    "alone": "needs an idle machine, mostly to judge real timings; run by `make test-alone`",
    "containers": "boots machines of its own, as root; run by `make test-containers`",
}
_OPT_IN_SUITES = {"gpu", "runtimes", "torch", "windows"}
"""pyproject.toml declares these, and leaves them out unless they are asked for."""

_SLOW_PATHS = (
    "tests/api/",
    "tests/cli/",
    "tests/confinement/",
    "tests/contract/test_homes.py",
    "tests/dashboards/",
    "tests/deployment/",
    "tests/distributions/",
    "tests/explain/",
    "tests/hostile/",
    "tests/inputs/test_real_work.py",
    "tests/jobs/",
    "tests/lab/",
    "tests/manual/",
    "tests/model/test_ort_format.py",
    "tests/report/test_repeating.py",
    "tests/verify/test_drift.py",
)
_QUICK_ON_SQLITE = ("tests/api/gate/test_gate.py", "tests/api/runs/test_jobs.py")
"""A sample of the API's tests, which are quick all the same unless they run on PostgreSQL."""

_LONGEST_FIRST = (
    "tests/test_end_to_end.py",
    "tests/manual/",
    "tests/jobs/test_tuning.py",
    "tests/lab/",
    "tests/confinement/",
    "tests/hostile/",
    "tests/api/gate/test_gate_histories.py",
    "tests/dashboards/",
    "tests/cli/",
    "tests/jobs/",
)
"""Several processes take the files in this order, so that none ends long after the others."""


def _default_suite(test):
    if test.nodeid.startswith("tests/containers/"):
        return "containers"
    if test.nodeid.startswith(_QUICK_ON_SQLITE) and "postgresql" not in test.name:
        return "quick"
    return "slow" if test.nodeid.startswith(_SLOW_PATHS) else "quick"


def _place_in_order(test):
    places = (n for n, path in enumerate(_LONGEST_FIRST) if test.nodeid.startswith(path))
    return next(places, len(_LONGEST_FIRST))


def pytest_configure(config):
    for path in (*_SLOW_PATHS, *_QUICK_ON_SQLITE, *_LONGEST_FIRST):
        if not (config.rootpath / path).exists():
            raise pytest.UsageError(f"tests/suites.py names {path}, which does not exist.")
    for name, meaning in _SUITES.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects by marker.
def pytest_collection_modifyitems(config, items):
    if sys.platform == "win32":
        items[:] = [test for test in items if not test.get_closest_marker("posix")]
    for test in items:
        if not any(map(test.get_closest_marker, (*_SUITES, *_OPT_IN_SUITES))):
            test.add_marker(_default_suite(test))
    if hasattr(config, "workerinput"):  # This is one of several processes.
        items.sort(key=_place_in_order)


@pytest.fixture(autouse=True)
def _no_servers_in_quick_tests(request, monkeypatch):
    """CI has the servers installed, so it would not otherwise notice that `make test` needs one."""
    if request.node.get_closest_marker("quick"):
        advice = "`make test` must pass without {}: mark this test with `pytest.mark.slow`."
        monkeypatch.setattr(servers, "program", lambda name: pytest.fail(advice.format(name)))


def _fail_if_skipped(report):
    """In CI, whatever a test needs is installed, so a skip would hide a fault."""
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"A skip is a failure in CI: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))
