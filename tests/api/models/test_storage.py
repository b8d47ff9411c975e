import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

from onnxlab.errors import InputError, MeasureError
from onnxlab.schema.manifest import FileRef, Manifest
from onnxlab_db.database import Database
from onnxlab_db.migrate import upgrade
from onnxlab_workers.cache import ModelCache
from tests.damage import each_harm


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


def test_the_cache_keeps_no_damaged_download_and_tries_only_a_few_times(tmp_path):
    cache, replies = ModelCache(tmp_path, max_bytes=100), iter([b"b"] * 4 + [b"a"])
    with pytest.raises(MeasureError, match="damaged from the lab 3 times"):
        cache.get(manifest(b"a"), lambda _: [next(replies)])
    assert not list(tmp_path.glob("*/*"))
    assert cache.get(manifest(b"a"), lambda _: [next(replies)]).graph_path.read_bytes() == b"a"


@each_harm
def test_the_cache_fetches_again_only_what_was_harmed(tmp_path, harm):
    contents, fetched = {"m.onnx": b"the graph", "data/weights": b"its weights"}, []
    refs = {name: manifest(content).files["m.onnx"] for name, content in contents.items()}
    cache, model = ModelCache(tmp_path / "models", 1), Manifest(graph="m.onnx", files=refs)

    def download(ref):
        fetched.append(name := next(name for name in refs if refs[name] == ref))
        return [contents[name]]

    def get():
        fetched.clear()
        folder = cache.get(model, download).folder
        assert {name: (folder / name).read_bytes() for name in contents} == contents
        return folder

    for name in contents:
        harm(get() / name)
        get()
        assert fetched == [name]
    shutil.rmtree(tmp_path / "models")
    get()
    assert fetched == [*contents]
