import contextlib
import functools
import subprocess
import sys

import pytest

from onnxlab.host import child_process
from onnxlab.host.child_process import ChildProcess, NoAnswerError
from onnxlab.host.confinement.paths import is_file_within


@contextlib.contextmanager
def running(script):
    child = ChildProcess(functools.partial(subprocess.Popen, [sys.executable, "-uc", script]))
    try:
        yield child
    finally:
        child.popen.kill()
        child.close()


def next_line(child):
    while (line := child.read_line()) is None:
        pass
    return line


def test_lines_come_whole_and_one_by_one_and_then_the_end_with_its_log():
    with running("print('a\\nb', end=''); print(input()); exit('the reason')") as child:
        assert next_line(child) == b"a"
        assert child.read_line() is None
        child.send([1])
        assert next_line(child) == b"b[1]"
        with pytest.raises(EOFError):
            next_line(child)
        assert (child.popen.returncode, child.log_tail(7)) == (1, "reason\n")


def test_a_line_that_never_ends_does_not_keep_the_parent_from_its_checks():
    with running("import time\nwhile True: print(end='x'); time.sleep(0.01)") as child:
        assert child.wait_for_output(60)
        assert child.read_line() is None


def test_a_line_has_a_limit(monkeypatch):
    monkeypatch.setattr(child_process, "_LONGEST_LINE", 2**20)
    script = "print(end='x' * 2**21); input()"
    with running(script) as child, pytest.raises(NoAnswerError, match="over 1 MiB"):
        next_line(child)


def test_only_a_real_file_in_a_childs_folder_counts_as_its_own(tmp_path):
    (folder := tmp_path / "own").mkdir()
    (folder / "made").touch()
    (tmp_path / "private").touch()
    (folder / "link").symlink_to(tmp_path / "private")
    (folder / "loop").symlink_to(folder / "loop")
    names = ["made", "link", "loop", "../private", "absent", "."]
    assert [name for name in names if is_file_within(folder / name, folder)] == ["made"]
