"""Reads a cluster's database directly, to see that nothing was lost or doubled."""

import psycopg
from psycopg.rows import namedtuple_row

_FLAWS = {
    "has not ended": "SELECT id FROM runs WHERE state IN ('queued', 'running') OR ended_at IS NULL",
    "has no job": "SELECT id FROM runs WHERE id NOT IN (SELECT run_id FROM jobs)",
    "has a job that has not ended": "SELECT run_id FROM jobs WHERE state IN ('queued', 'running')",
    "failed without a reason": "SELECT run_id FROM jobs WHERE state = 'failed' AND error IS NULL",
    "has an attempt that has not ended": """
        SELECT run_id FROM jobs j JOIN attempts a ON a.job_id = j.id WHERE a.state = 'running'""",
    "was attempted twice at once": """
        SELECT run_id FROM jobs j JOIN attempts a ON a.job_id = j.id
        JOIN attempts b ON b.job_id = j.id AND b.number > a.number AND b.started_at < a.ended_at""",
    "has results of an attempt that was not its last, or not done": """
        SELECT run_id FROM jobs j JOIN attempts a ON a.job_id = j.id
        JOIN results r ON r.attempt_id = a.id WHERE a.state <> 'done' OR j.state <> 'done'
        OR a.number < (SELECT max(number) FROM attempts WHERE job_id = j.id)""",
    # The specs of these runs vary nothing but the level.
    "does not have exactly one result per cell": """
        SELECT run_id FROM jobs j JOIN runs ON runs.id = j.run_id WHERE j.state = 'done'
        AND ARRAY(SELECT json_array_elements_text(spec -> 'levels') ORDER BY 1) <> ARRAY(
            SELECT level::text FROM results r JOIN attempts a ON a.id = r.attempt_id
            WHERE a.job_id = j.id ORDER BY 1)""",
}


def query(cluster, text, *values):
    url = cluster.settings["ONNXLAB_DATABASE_URL"]
    with psycopg.connect(url, row_factory=namedtuple_row) as connection:
        return connection.execute(text, values).fetchall()


def attempts(cluster, run):
    text = "SELECT a.* FROM attempts a JOIN jobs j ON j.id = a.job_id WHERE run_id = %s"
    return query(cluster, f"{text} ORDER BY number", run["id"])


def flaws(cluster):
    """Return what is wrong in the database. Call this only when every run should have ended."""
    return [f"run {row[0]} {flaw}" for flaw, text in _FLAWS.items() for row in query(cluster, text)]
