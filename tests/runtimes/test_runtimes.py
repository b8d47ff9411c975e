"""Runtimes that need nothing installed: scripts that start this Python."""

import sys
from dataclasses import replace

import pytest

from onnxlab.errors import InputError
from onnxlab.report.writers.markdown import to_markdown
from onnxlab.runtimes.definitions import added_names
from onnxlab.runtimes.discovery import Runtime
from onnxlab.runtimes.installer import add_runtime, remove_runtime
from onnxlab.runtimes.measuring_host import this_host
from onnxlab_cli.exits import status_of
from tests.runs import run_on


def script(path, text=f'exec "{sys.executable}" "$@"'):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """A host with a second runtime, and two that broke after they were added."""
    folder = tmp_path_factory.mktemp("worker")
    add_runtime(folder, "Second", python=script(folder / "my python"))
    add_runtime(folder, "moved", python=script(folder / "moved"))
    (folder / "moved").unlink()
    (folder / "runtimes/damaged").mkdir()
    return this_host("test-host", folder)


def test_runtimes_are_an_axis_and_those_that_are_broken_or_absent_say_so(crowded, dense):
    run = run_on(crowded, dense, runtimes="default,second,moved,damaged,nope")
    errors = {result.runtime.name: result.error for result in run.results}
    assert (errors["default"], errors["second"], len(run.comparisons)) == (None, None, 1)
    assert "No such file" in errors["moved"].message
    assert "damaged" in errors["damaged"].message
    assert "It has: default, damaged, moved, second" in errors["nope"].message
    assert {result.state for result in run.results if result.error} == {"unavailable"}
    assert "cpu all (second)" in to_markdown(run)
    assert status_of(run) == 3
    run.spec.runtimes = ["default", "second"]
    assert status_of(run) == 0


def test_a_host_whose_default_is_broken_measures_with_another(crowded, dense):
    broken = {"default": Runtime.absent("default", "It is gone.")}
    (result,) = run_on(replace(crowded, runtimes=crowded.runtimes | broken), dense).results
    assert (result.runtime.name, result.outputs.verdict) == ("second", "match")


def test_a_runtime_that_changes_under_a_worker_is_not_measured_under_its_old_name(crowded, dense):
    second = crowded.runtimes["second"]
    changed = {
        "upgraded": replace(second, info=second.info.model_copy(update={"version": "1.0"})),
        "removed": replace(second, python=second.python.with_name("removed")),
    }
    for name, runtime in changed.items():
        changed[name] = replace(runtime, info=runtime.info.model_copy(update={"name": name}))
    run = run_on(replace(crowded, runtimes=crowded.runtimes | changed), dense, runtimes=[*changed])
    assert [result.error.code for result in run.results] == ["runtime_changed", "runtime_broken"]


@pytest.mark.parametrize(
    ("name", "given", "words"),
    [
        ("../up", {"python": sys.executable}, "cannot be a runtime's name"),
        ("mine", {}, "--package or --python"),
        ("mine", {"python": "/no/python"}, "not a program"),
        ("mine", {"python": "echo"}, "in place of an answer"),
        ("default", {"custom_ops": ["/no/libops.so"]}, "no file"),
        ("default", {"custom_ops": [__file__]}, "Failed to load library"),
        ("mine", {"packages": ["./no-1.0-py3-none-any.whl"]}, "Could not install"),
    ],
)
def test_a_runtime_that_does_not_work_leaves_nothing(tmp_path, name, given, words):
    with pytest.raises(InputError, match=words):
        add_runtime(tmp_path, name, **given)
    assert list(tmp_path.glob("runtimes/*")) == []


def test_an_interpreter_in_the_current_folder_is_not_looked_up_in_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    python = script(tmp_path / "python3")
    add_runtime(tmp_path / "worker", "mine", python="./python3")
    assert python in (tmp_path / "worker/runtimes/mine/runtime.json").read_text()


def test_a_runtime_is_replaced_only_on_request_and_by_one_that_works(tmp_path):
    python, bare = tmp_path / "python", script(tmp_path / "bare", f'exec {sys.executable} -S "$@"')
    add_runtime(tmp_path, "mine", python=script(python))
    with pytest.raises(InputError, match="already has"):
        add_runtime(tmp_path, "mine", python=bare)
    with pytest.raises(InputError, match=r"starting\. ModuleNotFoundError: No module named"):
        add_runtime(tmp_path, "mine", python=bare, replace=True)
    assert str(python) in (tmp_path / "runtimes/mine/runtime.json").read_text()
    with pytest.raises(InputError, match="No runtime"):
        remove_runtime(tmp_path, "..")
    remove_runtime(tmp_path, "mine")
    assert (added_names(tmp_path), python.exists()) == ([], True)
