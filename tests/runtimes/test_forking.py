"""A forked probe is a process of its own, and is like a fresh one."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from onnxlab.errors import MeasureError
from onnxlab.host.child_process import ChildProcess
from onnxlab.host.confinement.sandbox import Sandbox
from onnxlab.runtimes.forking import ForkServers
from onnxlab.runtimes.probe_process import ProbeBounds
from onnxlab.timing.progress import AbandonedError
from tests.processes import eventually, gone, probes

SESSION = {"provider": "CPUExecutionProvider", "level": "all", "threads": 1}


@pytest.fixture
def bounds(host, dense, tmp_path):
    (folder := tmp_path / "job").mkdir()
    sandbox = Sandbox(host.confinement.method, reads=(dense,))
    return ProbeBounds(folder, 60, 2**32, lambda: None, sandbox)


@pytest.fixture
def fork(host, bounds):
    with ForkServers(bounds) as servers:
        yield lambda bounds=bounds: servers.probe(host.runtimes["default"], bounds)


def parent_of(probe):
    return psutil.Process(probe.pid).parent()


def test_a_fork_has_the_memory_of_a_fresh_probe(host, bounds, fork, dense):
    def memory(probe):
        with probe:
            base = probe.ask("load", model=str(dense), **SESSION)["base_memory_bytes"]
            own = psutil.Process(probe.pid).memory_full_info().uss
            return base, probe.ask("memory")["peak_memory_bytes"], own, parent_of(probe).pid

    *fresh, fresh_own, fresh_parent = memory(host.runtimes["default"].probe(bounds))
    *forked, forked_own, forked_parent = memory(fork())
    assert fresh_parent == os.getpid() != forked_parent
    assert forked == pytest.approx(fresh, rel=0.1)
    assert forked_own > fresh_own / 4  # Libraries' pages count as its own only if nobody shares.


def test_forks_have_addresses_of_their_own(fork):
    def end_of_heap():
        with fork() as probe:
            probe.ask("describe")
            lines = Path(f"/proc/{probe.pid}/maps").read_text().splitlines()
            return max(line.split()[0] for line in lines if line.endswith("[heap]"))

    assert len({end_of_heap() for _ in range(8)}) > 1


SMALL_BLOCKS = """
import ctypes, os
from onnxlab.probe import fork_server

malloc = ctypes.CDLL(None).malloc
malloc.restype = ctypes.c_void_p
for _ in range(12):
    if not os.fork():
        with fork_server._shift_addresses():
            os.write(1, b"%d %d %d\\n" % (malloc(24), malloc(72), malloc(200)))
        os._exit(0)
    os.wait()
"""


def test_forks_do_not_put_small_blocks_in_the_same_holes():
    """Where those lie decides how well a model's loading reuses the heap, and so its peak."""
    lines = subprocess.check_output([sys.executable, "-c", SMALL_BLOCKS]).splitlines()
    by_size = [*zip(*map(bytes.split, lines), strict=True)]
    assert [len(set(addresses)) > 4 for addresses in by_size] == [True] * 3


def test_a_fork_keeps_none_of_its_servers_files(fork):
    with fork() as probe:
        probe.ask("describe")
        assert psutil.Process(probe.pid).num_fds() == 4  # The standard ones, and that for replies.


def test_many_forks_can_be_starting_at_once(fork):
    started = [fork() for _ in range(6)]
    for probe in reversed(started):
        with probe:
            assert probe.ask("describe")["version"]
    assert not probes()


def test_a_crash_is_reported_with_its_signal_and_the_next_fork_works(fork):
    with fork() as probe:
        probe.ask("describe")
        server = parent_of(probe)
        os.kill(probe.pid, signal.SIGABRT)
        with pytest.raises(MeasureError, match="was ended by signal 6"):
            probe.ask("describe")
    with fork() as probe:
        assert probe.ask("describe")["version"]
        assert parent_of(probe) == server


def test_forks_die_with_their_server_and_fresh_probes_take_over(fork):
    with fork() as probe:
        probe.ask("describe")
        process = psutil.Process(probe.pid)
        parent_of(probe).kill()
        eventually(lambda: gone(process))
        with pytest.raises(MeasureError, match="signal 9"):
            probe.ask("describe")
    with fork() as probe:
        assert probe.ask("describe")["version"]
        assert parent_of(probe).pid == os.getpid()


def test_an_abandoned_job_leaves_no_fork(host, tmp_path):
    def abandon():
        raise AbandonedError

    bounds = ProbeBounds(tmp_path, 60, 2**32, abandon)
    with ForkServers(bounds) as servers:
        with servers.probe(host.runtimes["default"], bounds) as probe:
            process, server = psutil.Process(probe.pid), parent_of(probe)
            with pytest.raises(AbandonedError):
                probe.ask("describe")
        assert not process.is_running()
    assert not server.is_running()


def test_ctrl_c_while_the_server_forks_stays_a_ctrl_c(fork, monkeypatch):
    def interrupt(child):
        child.wait_for_output(60)  # The reply is there, and nobody reads it.
        monkeypatch.undo()
        raise KeyboardInterrupt

    with fork() as probe:
        probe.ask("describe")
        process = psutil.Process(probe.pid)
        monkeypatch.setattr(ChildProcess, "read_line", interrupt)
        with pytest.raises(KeyboardInterrupt):
            fork()
    eventually(lambda: gone(process))


@pytest.mark.parametrize(
    ("limit", "code"), [({"timeout_s": 0.1}, "timeout"), ({"memory_bytes": 2**20}, "out_of_memory")]
)
def test_a_fork_that_passes_a_limit_is_ended_and_the_next_works(bounds, fork, limit, code):
    os.mkfifo(pipe := bounds.folder / "feeds")  # Opening it waits for ever.
    with fork(replace(bounds, **limit)) as probe:
        process, server = psutil.Process(probe.pid), parent_of(probe)
        with pytest.raises(MeasureError) as raised:
            probe.ask("feed", path=str(pipe))
        assert (raised.value.code, process.is_running()) == (code, False)
    with fork() as probe:
        assert probe.ask("describe")["version"]
        assert parent_of(probe) == server
