"""A lab whose PostgreSQL is behind a real PgBouncer."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import text

from onnxlab.errors import UnreachableError
from onnxlab_db import database
from onnxlab_db.backup import back_up, restore
from onnxlab_db.database import Database
from onnxlab_db.store import Store
from tests.processes import eventually
from tests.servers import PgBouncer

# With few connections to share, one client's transactions reach different ones in turn.
POOLING = {
    "session": {"pool_mode": "session"},
    "transaction": {"pool_mode": "transaction", "default_pool_size": 3, "server_round_robin": 1},
}
IDLE_LIMIT = text("SHOW idle_in_transaction_session_timeout")


@pytest.fixture(scope="module", params=POOLING)
def bouncer(request, postgres):
    with PgBouncer(postgres, **POOLING[request.param]) as server:
        yield server


@pytest.fixture
def backend(bouncer, postgres, redis_server):
    url = bouncer.in_front_of(postgres.new_database())
    return {"database_url": url, "broker_url": redis_server.url}


def test_a_lab_gates_and_is_backed_up_and_restored(lab, repo, bouncer, postgres, tmp_path):
    runs = [repo.check(ms) for ms in (1.0, 1.0, 2.0)]
    assert [run["gate"]["exit_status"] for run in runs] == [0, 0, 1]
    with ThreadPoolExecutor(6) as pool:  # Often enough for psycopg to prepare its statements.
        assert {run["state"] for run in pool.map(repo.get, runs * 15)} == {"done"}
    back_up(lab.database, lab.store, tmp_path / "lab.tar")
    with closing(Database(bouncer.in_front_of(postgres.new_database()))) as copy:
        assert restore(copy, Store(tmp_path / "files", 0), tmp_path / "lab.tar") == (3, 3, [])


def test_every_transaction_limits_its_idling_and_leaves_no_setting_behind(backend):
    with closing(Database(backend["database_url"])) as lab:
        for opened, limit in (
            (lab.read, "1min"),
            (lab.write, "1min"),
            (lab.read_without_snapshot, "0"),
        ):
            with opened() as session:
                assert session.scalar(IDLE_LIMIT) == limit


def test_a_frozen_writer_does_not_hold_up_the_others(backend, monkeypatch):
    monkeypatch.setattr(database, "_MAX_IDLE", "500ms")

    def freeze():
        with frozen.write() as session:
            process = session.scalar(text("SELECT pg_backend_pid()"))
            eventually(lambda: not is_alive(process))

    def is_alive(process):
        with other.read_without_snapshot() as session:
            return session.scalar(
                text(f"SELECT count(*) FROM pg_stat_activity WHERE pid={process}")
            )

    url = backend["database_url"]
    with closing(Database(url)) as frozen, closing(Database(url)) as other:
        with pytest.raises(UnreachableError, match="database is unavailable"):
            freeze()
        monkeypatch.undo()
        for replica in (other, frozen):
            with replica.write() as session:
                assert session.scalar(text("SELECT 1")) == 1
