"""What the released version stored: its keys still match, and its documents are migrated."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import delete, select

from onnxlab.schema.metrics import TRACKED_METRICS
from onnxlab.schema.results import Environment, Measurement, Result
from onnxlab_api.monitoring import latencies
from onnxlab_api.results.latest_results import summarize_results
from onnxlab_api.runs import documents
from onnxlab_api.watch import identity, wording
from onnxlab_db import migrate
from onnxlab_db.backup import back_up, restore
from onnxlab_db.database import Database
from onnxlab_db.store import Store
from onnxlab_db.tables import AttemptRow, LatestLatencyRow, LatestResultRow, ResultRow
from onnxlab_db.tables.series import ChangePointRow, PointRow
from tests.contract.homes import FOLDER

COPIES = 1100
"""More than two batches of the migration."""


@pytest.fixture
def home(tmp_path):
    return shutil.copytree(FOLDER / "0.1.0", tmp_path / "home")


@pytest.fixture
def released(home):
    with closing(Database(f"sqlite:///{home}/onnxlab.db")) as database:
        yield database


def measured(session, result_id):
    """Return a stored result with its run and its job."""
    run = documents.run(session, session.get_one(ResultRow, result_id).attempt.job.run)
    result = next(each for each in run.results if each.id == result_id)
    return run, next(job for job in run.jobs if job.id == result.job), result


def test_a_released_series_has_the_keys_that_its_results_get_today(released):
    migrate.upgrade(released)
    with released.read() as session:
        points = session.scalars(select(PointRow)).all()
        assert len(points) == 3
        for point in points:
            run, job, result = measured(session, point.result_id)
            digest = identity.series_digest(result, job.inputs, job.environment.method_version)
            assert (digest, identity.spec_digest(run)) == (point.series.digest, point.series.asked)


def test_a_released_latest_result_has_the_keys_that_it_gets_today(released):
    migrate.upgrade(released)
    with released.read() as session:
        rows = session.scalars(select(LatestResultRow)).all()
        assert len({row.setting for row in rows}) > 1
        for row in rows:
            run, job, result = measured(session, row.document["result"])
            (today,) = summarize_results(run.id, [result], job.inputs, job.environment, row.at)
            assert (today.setting, today.inputs) == (row.setting, row.inputs)


def test_released_latencies_are_those_that_their_results_would_leave_today(released):
    def stored():
        rows = session.execute(select(LatestLatencyRow.__table__)).mappings()
        return {row["digest"]: dict(row) | {"at": None} for row in rows}

    migrate.upgrade(released)
    with released.write() as session:
        migrated = stored()
        session.execute(delete(LatestLatencyRow))
        for attempt in session.scalars(select(AttemptRow).order_by(AttemptRow.ended_at)).all():
            results = [Result.model_validate(each.document) for each in attempt.results]
            if results:
                environment = Environment.model_validate(attempt.environment)
                found = Measurement.model_construct(results=results, environment=environment)
                latencies.record(session, attempt.job, found)
        assert stored() == migrated
    assert {"name" in row["labels"] for row in migrated.values()} == {True, False}


def test_a_busy_project_leaves_a_quiet_one_its_latencies(home, released):
    with closing(sqlite3.connect(home / "onnxlab.db")) as connection, connection:
        connection.row_factory = sqlite3.Row
        bench = "SELECT runs.id, attempts.id, results.id FROM runs JOIN jobs ON run_id = runs.id"
        bench += " JOIN attempts ON job_id = jobs.id JOIN results ON attempt_id = attempts.id"
        run, attempt, result = connection.execute(f"{bench} WHERE kind = 'bench'").fetchone()
        connection.executescript(f"""
            INSERT INTO projects (id, name, open_reading) VALUES (99, 'busy', 0);
            UPDATE runs SET project_id = 99 WHERE id = '{run}';
            UPDATE attempts SET ended_at = '2100-01-01 00:00:00' WHERE id = '{attempt}';
        """)
        row = dict(connection.execute("SELECT * FROM results WHERE id = ?", [result]).fetchone())
        row |= {"samples": None, "profile": None}
        copies = ([*(row | {"id": f"{n}", "position": 100 + n}).values()] for n in range(10_000))
        connection.executemany(f"INSERT INTO results VALUES ({', '.join('?' * len(row))})", copies)
    migrate.upgrade(released)
    with released.read() as session:
        assert set(session.scalars(select(LatestLatencyRow.project_id))) == {1, 99}


@pytest.mark.parametrize(
    ("note", "finding", "rest"),
    [
        ("Its outputs were right, and are now wrong.", "wrong_outputs", ""),
        ("An interleaved comparison cleared the model. More.", "model_cleared", "More."),
        ("A check measured it.", None, "A check measured it."),
    ],
)
def test_a_change_point_says_the_same_once_its_finding_has_a_column(
    home, released, note, finding, rest
):
    with closing(sqlite3.connect(home / "onnxlab.db")) as connection, connection:
        connection.execute(
            "INSERT INTO change_points (id, series_id, point_id, direction, state, divides, "
            "change_pct, interleaved, changed, note, tries) SELECT 99, series_id, id, 'slower', "
            "'recorded', 0, 5, 0, '[]', ?, 0 FROM points LIMIT 1",
            [note],
        )
    migrate.upgrade(released)
    with released.read() as session:
        change = session.get_one(ChangePointRow, 99)
        assert (change.finding, change.note) == (finding, rest)
        assert f"+5.0%. {note} Nothing" in wording.message(change)


def test_released_points_get_the_figures_of_their_results_and_steps_keep_theirs(home, released):
    step = {"first": 1, "points": 3, "before_ms": 2.0, "after_ms": 3.0, "threshold_pct": 5.0}
    step |= {"change_low_pct": 40.0, "change_high_pct": 60.0}
    with closing(sqlite3.connect(home / "onnxlab.db")) as connection, connection:
        connection.execute(
            "INSERT INTO change_points (id, series_id, point_id, direction, state, divides, step, "
            "change_pct, interleaved, changed, note, tries) SELECT 99, series_id, id, 'slower', "
            "'recorded', 0, ?, 50, 0, '[]', '', 0 FROM points LIMIT 1",
            [json.dumps(step)],
        )
    migrate.upgrade(released)
    with released.read() as session:
        said = wording.message(session.get_one(ChangePointRow, 99))
        assert "+50.0%, from 2.00 to 3.00 ms; this series' threshold was 5.0%" in said
        for point in session.scalars(select(PointRow)):
            run, _, result = measured(session, point.result_id)
            today = {
                k: m.of_result(result, run.model)._asdict() for k, m in TRACKED_METRICS.items()
            }
            assert (point.figures, point.backfilled) == (today, True)


def copy_first_row(connection, table, change):
    row = dict(connection.execute(f"SELECT * FROM {table}").fetchone())
    insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})"
    connection.executemany(insert, ([*(row | change(row, n)).values()] for n in range(COPIES)))


def from_before_variants(row, number):
    document = json.loads(row["document"]) | {"host": 'a NUL \0 and "variant":'}
    del document["variant"]
    changed = {"id": f"old-{number}", "position": 100 + number, "document": json.dumps(document)}
    return changed | {"samples": None, "profile": None}


@pytest.mark.parametrize("way", ["in place", "restored to sqlite", "restored to postgresql"])
def test_old_documents_are_migrated_and_keep_all_else(way, home, released, tmp_path, request):
    with closing(sqlite3.connect(home / "onnxlab.db")) as connection, connection:
        connection.row_factory = sqlite3.Row
        copy_first_row(connection, "results", from_before_variants)
        copy_first_row(connection, "standings", lambda _, number: {"inputs": f"other-{number}"})

    def stored(database):
        latest = select(LatestResultRow.inputs, LatestResultRow.document)
        with database.read() as session:
            results = dict(session.execute(select(ResultRow.id, ResultRow.document)).all())
            return results, {(key, each["result"]): each for key, each in session.execute(latest)}

    results, latest = stored(released)
    assert sum("variant" not in each for each in results.values()) == COPIES
    assert all(each["batch"] for each in latest.values())
    expected = (
        {key: {"variant": None} | each for key, each in results.items()},
        {key: each | {"batch": None} for key, each in latest.items()},
    )
    if way == "in place":
        migrate.upgrade(released)
        assert stored(released) == expected
        return
    back_up(released, Store(home / "files", 2**30), tmp_path / "lab.tar")
    url = f"sqlite:///{tmp_path}/restored.db"
    if way.endswith("postgresql"):
        url = request.getfixturevalue("postgres").new_database()
    with closing(Database(url)) as restored:
        restore(restored, Store(tmp_path / "files", 0), tmp_path / "lab.tar")
        assert stored(restored) == expected


def test_a_batch_that_was_recorded_and_not_guessed_is_kept(released):
    with released.write() as session:
        migrate.upgrade_to(session.connection(), "0007")
        row = session.scalars(select(LatestResultRow)).first()
        row.batch, row.document = 8, row.document | {"batch": 8}
    migrate.upgrade(released)
    with released.read() as session:
        rows = session.scalars(select(LatestResultRow))
        assert {(each.batch, each.document["batch"]) for each in rows} == {(8, 8), (None, None)}
