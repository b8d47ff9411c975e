import gzip
import hashlib
import io
import json
import lzma
import sqlite3
import tarfile
from contextlib import closing

import pytest
from sqlalchemy import inspect, select, text

from onnxlab.errors import InputError
from onnxlab.schema.tokens import NewToken
from onnxlab_api.access import permissions, tokens
from onnxlab_api.runs import service as run_service
from onnxlab_cli.server.home import open_store
from onnxlab_cli.server.lab_parts import attach_lab, database_as_it_is
from onnxlab_cli.settings import Settings
from onnxlab_db import migrate, rows
from onnxlab_db.backup import back_up, restore
from onnxlab_db.tables import Base
from tests.api.conftest import only_sqlite
from tests.damage import each_harm, overwrite
from tests.processes import onnxlab

INDEX = "onnxlab-backup.json"


def contents(lab):
    with lab.database.read() as session:
        tables = Base.metadata.sorted_tables
        found = {t.name: sorted(map(repr, session.execute(select(t)))) for t in tables}
    return found, {path.name: path.read_bytes() for path in lab.store.folder.glob("??/*")}


def empty_lab(home, **settings):
    home.mkdir()
    return closing(attach_lab(Settings(home=home, **settings)))


def test_a_running_lab_is_restored_whole_on_either_database(
    lab, api, submit, new_worker, holder, postgres, tmp_path
):
    worker, run = new_worker(), submit().json()
    worker.complete(worker.take())
    done = api.get(f"/runs/{run['id']}").json()
    samples = api.get(f"/results/{done['results'][0]['id']}/samples").json()
    token = holder("admin", "vision").issued.token
    back_up(lab.database, lab.store, path := tmp_path / "lab.tar")
    assert path.stat().st_mode & 0o777 == 0o600

    for name, url in (("sqlite", None), ("postgresql", postgres.new_database())):
        with empty_lab(tmp_path / name, database_url=url) as copy:
            restore(copy.database, copy.store, path)
            assert contents(copy) == contents(lab)
            assert run_service.get_run(copy, 1, run["id"]).model_dump(mode="json") == done
            assert (
                run_service.get_samples(copy, 1, done["results"][0]["id"]).model_dump() == samples
            )
            assert permissions.identify(copy, token, exposed=True).project == "vision"
            third = NewToken(role="viewer", project="third")
            assert tokens.create(copy, permissions.operator(copy), third).new_project
            with pytest.raises(InputError, match="already holds data"):
                restore(copy.database, copy.store, path)


def members(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def rewritten(path, tables=None, **index):
    """A copy of a backup with other tables (None drops one) or index keys, and the right hashes."""
    found = members(path)
    index = json.loads(found[INDEX]) | index
    for name, content in (tables or {}).items():
        found[f"tables/{name}.jsonl"] = content or b""
        index["tables"][name] = hashlib.sha256(content or b"").hexdigest()
        if content is None:
            del index["tables"][name]
    found[INDEX] = json.dumps(index).encode()
    with tarfile.open(copy := path.with_suffix(".rewritten"), "w") as archive:
        for name, content in found.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return copy


def test_an_older_schema_is_backed_up_as_it_is_and_migrated_by_a_restore(
    backend, settings, tmp_path
):
    def schema():
        with database.read() as session:
            tables = inspect(session.connection()).get_table_names()
            return migrate.current_revision(session.connection()), set(tables)

    variables = {f"ONNXLAB_{key.upper()}": url for key, url in backend.items()}
    with closing(database_as_it_is(settings)) as database:
        with pytest.raises(InputError, match="holds no lab"):
            back_up(database, open_store(settings), tmp_path / "none.tar")
        with database.write() as session:
            migrate.upgrade_to(session.connection(), "0001")
            session.execute(text("INSERT INTO projects (id, name) VALUES (2, 'vision')"))
            session.execute(text("CREATE TABLE of_another_program (n INTEGER)"))
        before = schema()
        done = onnxlab(settings.home, "backup", path := tmp_path / "lab.tar", **variables)
        assert done.returncode == 0, done.stderr
        assert "already holds data" in onnxlab(settings.home, "restore", path, **variables).stderr
        assert schema() == before
    index = json.loads(members(path)[INDEX])
    assert index["revision"] == "0001"
    assert before[1] - set(index["tables"]) == {"alembic_version", "of_another_program"}
    with empty_lab(tmp_path / "copy") as copy:
        restore(copy.database, copy.store, path)
        assert "vision" in contents(copy)[0]["projects"][1]


def test_a_backup_that_does_not_fit_its_schema_restores_nothing(lab, tmp_path):
    with empty_lab(tmp_path / "original") as original:
        back_up(original.database, original.store, path := tmp_path / "lab.tar")
    orphan = b'{"project_id": 7, "key": "level", "value": "all"}\n'
    before = contents(lab)
    for changes, said in (
        ({"revision": "9999"}, "written by a newer onnxlab"),
        ({"tables": {"alerts": None}}, "differ from schema .* in: alerts"),
        ({"tables": {"alembic_version": b"{}\n"}}, "in: alembic_version"),
        ({"tables": {"facets": orphan}}, "rows of facets do not fit"),
        ({"tables": {"projects": b'{"id": 1}\n'}}, "rows of projects do not fit"),
    ):
        with pytest.raises(InputError, match=said):
            restore(lab.database, lab.store, rewritten(path, **changes))
        assert contents(lab) == before


def test_rows_may_refer_to_later_rows_of_their_table(lab):
    table = "CREATE TABLE chain (id INTEGER PRIMARY KEY, next INTEGER REFERENCES chain (id))"
    links = [{"id": n, "next": 501 - n if n % 3 else None} for n in range(1, 501)]
    with lab.database.write() as session:
        session.execute(text(table))
        (chain,) = rows.reflect(session, ["chain"])
        rows.load(session, chain, (json.dumps(link).encode() for link in links))
        assert sorted(map(json.loads, rows.dump(session, chain)), key=lambda r: r["id"]) == links


@only_sqlite
@each_harm
def test_a_harmed_file_is_named_and_everything_else_is_saved(settings, lab, repo, tmp_path, harm):
    model = repo.check(1.0)["model"]["id"]
    (path,) = lab.store.folder.glob("??/*")
    repo.check(1.0)
    harm(path)
    tables, stored = contents(lab)
    done = onnxlab(settings.home, "backup", tmp_path / "lab.tar")
    assert (done.returncode, contents(lab)) == (3, (tables, stored))
    assert f"m.onnx of the model {model} (project default, SHA-256 {path.name})" in done.stdout
    assert "Upload each again" in done.stderr
    with empty_lab(tmp_path / "copy") as copy:
        outcome = restore(copy.database, copy.store, tmp_path / "lab.tar")
        stored.pop(path.name, None)
        assert (outcome.files, contents(copy)) == (1, (tables, stored))
        assert [(loss.sha256, loss.fault) for loss in outcome.losses] == [
            (path.name, "not in the backup")
        ]


@only_sqlite
@pytest.mark.parametrize("part", ["offset", "offset_data"], ids=["header", "contents"])
def test_damage_to_one_file_of_a_backup_costs_only_that_file(lab, repo, tmp_path, part):
    repo.model(1.0), repo.model(2.0)
    back_up(lab.database, lab.store, path := tmp_path / "lab.tar")
    with tarfile.open(path) as archive:
        first = next(member for member in archive if member.name.startswith("files/"))
    overwrite(path, getattr(first, part) + 20)
    tables, stored = contents(lab)
    del stored[sha256 := first.name.removeprefix("files/")]
    with empty_lab(tmp_path / "copy") as copy:
        (loss,) = restore(copy.database, copy.store, path).losses
        assert (loss.sha256, loss.fault) == (sha256, "damaged in the backup")
        assert contents(copy) == (tables, stored)
    with empty_lab(tmp_path / "beside", store=lab.store.folder) as copy:
        assert restore(copy.database, copy.store, path).losses == []


def test_a_damaged_database_is_not_backed_up(tmp_path):
    with empty_lab(home := tmp_path / "home"):
        pass
    with closing(sqlite3.connect(home / "onnxlab.db")) as database:
        query = (
            "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size WHERE name=?"
        )
        (start,) = database.execute(query, ["hosts"]).fetchone()
    overwrite(home / "onnxlab.db", start)
    done = onnxlab(home, "backup", tmp_path / "lab.tar")
    assert (done.returncode, (tmp_path / "lab.tar").exists()) == (3, False)
    assert "The lab's database is damaged" in done.stderr


@only_sqlite
def test_a_damaged_backup_restores_nothing_and_a_compressed_one_everything(
    settings, lab, api, submit, dense, tmp_path
):
    submit()
    assert (
        "Unset it"
        in onnxlab(settings.home, "backup", tmp_path / "x", ONNXLAB_URL=str(api.base_url)).stderr
    )
    done = onnxlab(settings.home, "backup", path := tmp_path / "lab.tar")
    assert "Runs: 1. Files: 1." in done.stdout, done.stderr
    with pytest.raises(InputError, match="exists"):
        back_up(lab.database, lab.store, path)
    whole, model = path.read_bytes(), dense.read_bytes()
    with empty_lab(tmp_path / "copy") as copy:
        before = contents(copy)
        packed = lzma.compress(whole)
        changed = whole.replace(b'"name": "default"', b'"name": "defunct"')
        for damaged in (whole[:4096], changed, b"", model, packed[:-99] + bytes(99)):
            path.write_bytes(damaged)
            with pytest.raises(InputError, match="cut short or damaged"):
                restore(copy.database, copy.store, path)
            assert contents(copy) == before
        path.write_bytes(gzip.compress(whole))
        assert onnxlab(tmp_path / "copy", "restore", path).returncode == 0
        assert contents(copy)[1] == contents(lab)[1]
