import gzip
from contextlib import closing

import pytest
from sqlalchemy import inspect, select

from onnxlab.errors import InputError
from onnxlab.tokens import NewToken
from onnxlab_api.lab import access, runs, tokens
from onnxlab_cli.parts import attach_lab
from onnxlab_cli.settings import Settings
from onnxlab_db import backup, migrate, rows
from onnxlab_db.backup import back_up, restore
from onnxlab_db.database import Database
from onnxlab_db.tables import Base
from tests.processes import onnxlab
from tests.service.conftest import only_sqlite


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
            restore(copy.database, copy.store.folder, path)
            assert contents(copy) == contents(lab)
            assert runs.get_run(copy, 1, run["id"]).model_dump(mode="json") == done
            assert runs.get_samples(copy, 1, done["results"][0]["id"]).model_dump() == samples
            assert access.identify(copy, token, exposed=True).project == "vision"
            third = NewToken(role="viewer", project="third")
            assert tokens.create(copy, access.operator(copy), third).new_project
            with pytest.raises(InputError, match="not empty"):
                restore(copy.database, copy.store.folder, path)


@only_sqlite
def test_an_older_schema_is_migrated_and_a_newer_one_refused(
    lab, submit, new_worker, postgres, tmp_path, monkeypatch
):
    worker, _ = new_worker(), submit()
    worker.complete(worker.take())
    with (
        monkeypatch.context() as patch,
        closing(Database("sqlite://")) as old,
        old.write() as session,
    ):
        migrate.upgrade_to(session.connection(), "0003")
        names = set(inspect(session.connection()).get_table_names()) - {"alembic_version"}
        patch.setattr(backup, "_TABLES", rows.reflect(session, names))
        for revision in ("0003", "9999"):
            patch.setattr(migrate, "latest_revision", lambda revision=revision: revision)
            back_up(lab.database, lab.store, tmp_path / revision)

    for name, url in (("sqlite", None), ("postgresql", postgres.new_database())):
        with empty_lab(tmp_path / name, database_url=url) as copy:
            with pytest.raises(InputError, match="written by a newer onnxlab"):
                restore(copy.database, copy.store.folder, tmp_path / "9999")
            restore(copy.database, copy.store.folder, tmp_path / "0003")
            assert contents(copy) == contents(lab)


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
        for damaged in (whole[:4096], whole.replace(model, model[::-1]), b"", model):
            path.write_bytes(damaged)
            with pytest.raises(InputError, match="cut short or damaged"):
                restore(copy.database, copy.store.folder, path)
            assert contents(copy) == before
        path.write_bytes(gzip.compress(whole))
        assert onnxlab(tmp_path / "copy", "restore", path).returncode == 0
        assert contents(copy)[1] == contents(lab)[1]
