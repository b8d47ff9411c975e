import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

from onnxlab.errors import InputError, UnreachableError
from onnxlab.model.manifest import FileRef, Manifest
from onnxlab_db.database import Database
from onnxlab_db.migrate import upgrade
from onnxlab_workers.cache import ModelCache


def test_a_newer_schema_is_refused(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/db")
    upgrade(database)
    upgrade(database)
    with database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(InputError, match="newer onnxlab"):
        upgrade(database)


def test_writers_on_separate_connections_lose_no_update(tmp_path):
    databases = [Database(f"sqlite:///{tmp_path}/db") for _ in range(4)]
    with databases[0].write() as session:
        session.execute(text("CREATE TABLE counter AS SELECT 0 AS n"))

    def add_one(database):
        with database.write() as session:
            count = session.scalar(text("SELECT n FROM counter")) + 1
            session.execute(text("UPDATE counter SET n = :n"), {"n": count})
        return count

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(add_one, databases * 25)) == list(range(1, 101))


def manifest(content):
    ref = FileRef(sha256=hashlib.sha256(content).hexdigest(), size=len(content))
    return Manifest(graph="m.onnx", files={"m.onnx": ref})


def test_the_cache_drops_the_least_recently_used_model(tmp_path):
    cache, fetched = ModelCache(tmp_path, max_bytes=2), []
    for content in (b"a", b"b", b"a", b"c", b"a", b"b"):
        bundle = cache.get(manifest(content), lambda _, c=content: fetched.append(c) or [c])
        assert bundle.graph_path.read_bytes() == content
    assert fetched == [b"a", b"b", b"c", b"b"]


def test_the_cache_keeps_no_damaged_download(tmp_path):
    cache = ModelCache(tmp_path, max_bytes=100)
    with pytest.raises(UnreachableError, match="damaged"):
        cache.get(manifest(b"a"), lambda _: [b"b"])
    assert cache.get(manifest(b"a"), lambda _: [b"a"]).graph_path.read_bytes() == b"a"
