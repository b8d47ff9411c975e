"""The limit on parsers that run at once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from onnxlab.errors import BusyError
from onnxlab_api.models import parser_queue
from onnxlab_api.models.parser_queue import ParserQueue
from onnxlab_cli.settings import Settings
from tests import graphs
from tests.processes import eventually


@pytest.fixture
def settings(tmp_path):
    return Settings(home=tmp_path, max_parsers=2)


def running_parsers():
    found = 0
    for child in psutil.Process().children():
        try:
            found += "onnxlab.model.sandbox" in child.cmdline()
        except psutil.Error:
            continue
    return found


def test_twenty_uploads_share_two_parsers(submit, tmp_path):
    models = [graphs.write(tmp_path / f"m{n}.onnx", w=(16, 8), unused=(n + 1,)) for n in range(20)]
    with ThreadPoolExecutor(20) as pool:
        replies, most = [pool.submit(submit, model=model) for model in models], 0
        while not all(reply.done() for reply in replies):
            most = max(most, running_parsers())
    assert [reply.result().status_code for reply in replies] == [202] * 20
    assert most == 2


def test_waiting_uploads_leave_the_server_its_threads(lab, api, submit, monkeypatch):
    """One is refused once 50 wait, which is more than the server's 40 threads."""
    monkeypatch.setattr(parser_queue, "MAX_WAITING", 50)
    with ThreadPoolExecutor(51) as pool, lab.parser_queue.take(1), lab.parser_queue.take(1):
        replies = [pool.submit(submit) for _ in range(51)]
        (refused,) = eventually(lambda: [each.result() for each in replies if each.done()])
        assert (refused.status_code, refused.json()["code"]) == (429, "parsers_busy")
        assert refused.headers["Retry-After"] == "10"
        assert api.get("/hosts").status_code == 200
        assert sum(each.done() for each in replies) == 1
    assert sum(each.result().status_code == 202 for each in replies) == 50


def test_a_projects_uploads_do_not_hold_up_anothers():
    parsers, order = ParserQueue(1), []

    def parse(project):
        with parsers.take(project):
            order.append(project)

    with parsers.take(1):
        threads = [threading.Thread(target=parse, args=[project]) for project in (1, 1, 1, 2)]
        for thread in threads:
            thread.start()
        eventually(lambda: len(parsers._all.waiting) == 1)
    for thread in threads:
        thread.join()
    assert order == [2, 1, 1, 1]


def test_a_wait_has_an_end(monkeypatch):
    monkeypatch.setattr(parser_queue, "_PATIENCE_S", 0.01)
    parsers = ParserQueue(1)
    with parsers.take(1), pytest.raises(BusyError, match="as many models"), parsers.take(2):
        pass
    with parsers.take(2):
        pass
