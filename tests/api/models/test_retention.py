"""Which files retention removes, and which it spares."""

import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
from sqlalchemy import update

from onnxlab_api.models import retention
from onnxlab_db.tables import FileRow, ModelRow


def age(lab):
    with lab.database.write() as session:
        session.execute(update(FileRow).values(used_at=datetime(2000, 1, 1, tzinfo=UTC)))
        session.execute(update(ModelRow).values(created_at=datetime(2000, 1, 1, tzinfo=UTC)))


def sweep(lab):
    retention.sweep(dataclasses.replace(lab, keep_files=timedelta(days=1)))
    # Unlike rglob, os.walk passes over an upload's folder that goes away meanwhile.
    return sum(len(names) for _, _, names in os.walk(lab.store.folder))


def test_retention_spares_open_runs_and_kept_models_and_never_touches_results(
    lab, api, submit, new_worker, dense, tmp_path
):
    np.save(tmp_path / "x.npy", np.ones((1, 16), np.float32))
    files = {
        "model": ("m.onnx", dense.read_bytes()),
        "inputs": ("x.npy", (tmp_path / "x.npy").read_bytes()),
    }
    worker, run = new_worker(), api.post("/runs", files=files).json()
    model = f"/models/{run['model']['id']}"
    age(lab)
    assert sweep(lab) == 2
    worker.complete(worker.take())
    done = api.get(f"/runs/{run['id']}").json()
    assert api.put(f"{model}/kept").json()["kept"]
    age(lab)
    assert sweep(lab) == 1
    api.delete(f"{model}/kept")
    retention.sweep(lab)
    assert api.get(model).json()["has_files"]
    assert sweep(lab) == 0

    assert (api.get(f"/runs/{run['id']}").json(), api.get(model).json()["has_files"]) == (
        done,
        False,
    )
    again = api.post("/runs", json={"model": run["model"]["id"]})
    for reply in (again, api.get(f"{model}/inspection"), api.put(f"{model}/kept")):
        assert (reply.status_code, reply.json()["code"]) == (410, "files_removed")
    api.post(f"/runs/{submit().json()['id']}/cancel").raise_for_status()
    assert (sweep(lab), api.get(model).json()["has_files"]) == (1, True)


def test_a_file_stays_while_any_project_uses_it_and_only_old_leftovers_go(lab, holder, dense):
    files = {"model": ("m.onnx", dense.read_bytes())}
    ours, theirs = holder("submitter"), holder("submitter", "vision")
    run = ours.post("/runs", files=files).json()
    ours.post(f"/runs/{run['id']}/cancel")
    theirs.post("/runs", files=files).raise_for_status()
    age(lab)
    old = [lab.store.path("a" * 64), lab.store.incoming / "cut", lab.store.folder / "aa" / "notes"]
    new = [lab.store.path("a" * 63 + "b"), lab.store.incoming / "arriving"]
    for path in (*old, *new):
        path.parent.mkdir(exist_ok=True)
        path.touch()
        os.utime(path, (10**9, 10**9) if path in old else None)
    assert sweep(lab) == 4
    assert [path.exists() for path in (*old, *new)] == [False, False, True, True, True]
    assert ours.post("/runs", json={"model": run["model"]["id"]}).status_code == 410


def test_a_server_on_a_new_database_leaves_the_files_of_the_stores_own_lab(lab, submit):
    (theirs := lab.store.path("a" * 64)).parent.mkdir()
    theirs.touch()
    os.utime(theirs, (0, 0))
    assert sweep(lab) == 1
    submit().raise_for_status()
    age(lab)
    sweep(lab)
    assert theirs.exists()


def test_a_submission_that_races_a_sweep_always_has_its_file(lab, api, submit):
    with ThreadPoolExecutor(2) as pool:
        for _ in range(8):
            age(lab)
            swept, run = pool.submit(sweep, lab), submit().raise_for_status().json()
            swept.result()
            assert api.get(f"/models/{run['model']['id']}").json()["has_files"]
            api.post(f"/runs/{run['id']}/cancel")
