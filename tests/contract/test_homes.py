import contextlib
import gzip
import json
import re
import shutil
import sqlite3

import pytest

import onnxlab
from tests.contract import homes
from tests.processes import onnxlab as command
from tests.servers import Postgres, Redis

VERSIONS = sorted(path.name for path in homes.FOLDER.iterdir())


def lost(old, new, place=""):
    """A later version may add keys, and change nothing."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [each for key in old for each in lost(old[key], new.get(key, ...), f"{place}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [each for pair in zip(old, new, strict=True) for each in lost(*pair, f"{place}[]")]
    return [] if old == new else [f"{place}: {old!r:.100} is now {new!r:.100}"]


def assert_whole(api, version):
    answers = json.loads(gzip.decompress((homes.FOLDER / version / homes.ANSWERS).read_bytes()))
    assert lost(answers, {route: homes.answer(api, route) for route in answers}) == []
    pages = ["/", "/models", "/hosts", "/settings", "/names/net"]
    pages += (route for route in answers if route.startswith(("/runs", "/alerts")))
    pages += (route.removesuffix("/samples") for route in answers if route.endswith("/samples"))
    for page in pages:
        assert api.get(f"http://localhost{page}").status_code == 200, page
    assert "dense.onnx" in api.get("http://localhost/?provider=cpu&csv=map").text


@pytest.fixture(params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture
def home(version, tmp_path):
    return shutil.copytree(homes.FOLDER / version, tmp_path / "home")


def test_this_version_has_left_a_data_folder():
    assert onnxlab.__version__ in VERSIONS, "Run `python -m tests.contract.homes`."


def test_a_data_folder_opens_whole(version, home):
    with homes.opened(home) as api:
        assert_whole(api, version)


def test_it_moves_whole_to_postgresql(version, home, tmp_path):
    assert command(home, "backup", tmp_path / "lab.tar").returncode == 0
    with Postgres() as postgres, Redis() as redis:
        url, moved = postgres.new_database(), tmp_path / "moved"
        restored = command(
            moved,
            "restore",
            tmp_path / "lab.tar",
            ONNXLAB_DATABASE_URL=url,
            ONNXLAB_BROKER_URL=redis.url,
        )
        assert restored.returncode == 0, restored.stderr
        with homes.opened(moved, database_url=url, broker_url=redis.url, keys=home / "keys") as api:
            assert_whole(api, version)


def test_a_released_channel_is_encrypted_and_leaves_no_clear_text(tmp_path):
    home = shutil.copytree(homes.FOLDER / "0.1.0", tmp_path / "home")
    old, new, restored = tmp_path / "old.tar", tmp_path / "new.tar", tmp_path / "restored"

    def holding_it(*paths):
        secrets = rb"whsec_|hooks\.example/onnxlab"
        return [path for path in paths if re.search(secrets, path.read_bytes())]

    # A backup changes nothing, so that the release can still read it.
    assert "in the clear" in command(home, "backup", old).stdout
    assert holding_it(old, home / "onnxlab.db") == [old, home / "onnxlab.db"]
    assert command(restored, "restore", old).returncode == 0
    for folder in (home, restored):
        with homes.opened(folder) as api:
            assert api.get("/channels").json()["channels"][0]["error"] is None
            assert holding_it(*folder.glob("onnxlab.db*")) == []
    assert "in the clear" not in command(home, "backup", new).stdout
    assert holding_it(new) == []


def test_a_released_backup_with_a_damaged_file_gives_back_all_else(tmp_path):
    """That release made it from its data folder, with four bytes of a variant overwritten."""
    backup, home = homes.FOLDER.with_name("0.1.0-damaged.tar.xz"), tmp_path / "home"
    restored = command(home, "restore", backup)
    (lost_file,) = re.findall(
        r"damaged in the backup: dense.float16.onnx .* SHA-256 (\w+)", restored.stdout
    )
    assert (restored.returncode, len(list(home.glob("files/??/*")))) == (3, 7)
    good = next(homes.FOLDER.glob(f"0.1.0/files/??/{lost_file}")).read_bytes()
    with homes.opened(home) as api:
        api.put(f"/files/{lost_file}", content=good).raise_for_status()
        assert_whole(api, "0.1.0")


def test_a_data_folders_versions_stay_in_the_order_of_their_arrival(home):
    with homes.opened(home):
        pass
    with contextlib.closing(sqlite3.connect(home / "onnxlab.db")) as database:
        query = "SELECT id, landed, previous_id, approved, baseline_since FROM versions ORDER BY id"
        rows = database.execute(query).fetchall()
        order = database.execute("SELECT id FROM versions WHERE position NOTNULL ORDER BY position")
        landed = [each for (each,) in order]
    assert landed == [row[0] for row in rows if row[1]] != []
    for version, _, previous, approved, since in rows:
        assert previous == max((each for each in landed if each < version), default=None)
        assert approved == (since is not None)


def test_batches_that_were_guessed_from_shapes_are_not_shown(tmp_path):
    with homes.opened(shutil.copytree(homes.FOLDER / "0.1.0", tmp_path / "home")) as api:
        assert "batch unknown" in api.get("http://localhost/?metric=throughput").text
        assert "Nothing matches" in api.get("http://localhost/?batch=1").text


def test_the_migration_for_big_labs_fills_what_it_adds(tmp_path):
    home = shutil.copytree(homes.FOLDER / "0.1.0", tmp_path / "home")
    added = {"models": "file_name original_id listed measured_at", "versions": "is_baseline"}
    indexes = """models_original_id models_project_id_listed_measured_at runs_model_id_created_at
        runs_project_id_state_created_at versions_is_baseline versions_name_id_id versions_pinned"""
    steps = [f"DROP INDEX ix_{name}" for name in indexes.split()]
    steps += [
        f"ALTER TABLE {t} DROP {name}" for t, names in added.items() for name in names.split()
    ]
    steps += ["DROP TABLE facets", "CREATE INDEX ix_runs_model_id ON runs (model_id)"]
    steps += ["UPDATE alembic_version SET version_num = '0003'"]
    queries = [f"SELECT id, {names.replace(' ', ', ')} FROM {t}" for t, names in added.items()]
    facets = "SELECT * FROM facets WHERE key != 'batch'"

    def contents():
        with contextlib.closing(sqlite3.connect(home / "onnxlab.db")) as database:
            return [{*database.execute(each)} for each in (*queries, facets)]

    before = contents()
    with contextlib.closing(sqlite3.connect(home / "onnxlab.db")) as database:
        database.executescript(";".join(steps))
    with homes.opened(home) as api:
        assert_whole(api, "0.1.0")
    assert contents() == before


def test_runs_and_file_names_from_before_they_could_be_searched_are_found(tmp_path):
    home = shutil.copytree(homes.FOLDER / "0.1.0", tmp_path / "home")
    with contextlib.closing(sqlite3.connect(home / "onnxlab.db")) as database, database:
        query = "SELECT id FROM runs WHERE kind = 'bench' AND state = 'done'"
        (bench,) = database.execute(query).fetchone()
        attempts = "SELECT attempts.id FROM attempts JOIN jobs ON jobs.id = job_id WHERE run_id = ?"
        spoil = f"UPDATE results SET state = 'failed' WHERE attempt_id IN ({attempts})"
        database.execute(spoil, [bench])
        database.execute("UPDATE runs SET file_name = 'renamed.onnx' WHERE id = ?", [bench])
    with homes.opened(home) as api:
        gated = {run["id"] for run in api.get("/runs").json()["runs"] if run["outcome"] == "fail"}
        failed = {run["id"] for run in api.get("/runs?state=failed").json()["runs"]}
        assert gated
        assert failed == {bench, *gated}
        assert "also uploaded as renamed.onnx" in api.get("http://localhost/models?search=ren").text
