"""A real worker builds variants, and the lab keeps, shows and hands out their files."""

import io
import json
import tarfile
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import onnx
import pytest
from sqlalchemy import update

from onnxlab.model.bundle import open_bundle
from onnxlab_api.models import retention
from onnxlab_api.models import service as model_service
from onnxlab_cli.server.lab_parts import attach_lab
from onnxlab_cli.settings import Settings
from onnxlab_db.backup import back_up, restore
from onnxlab_db.tables import FileRow
from tests import graphs
from tests.processes import PATIENT, QUICK, onnxlab, server


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    home, path = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("model") / "<b>m.onnx"
    model = graphs.build(graphs.DENSE.replace("16", "256"), w=(256, 8))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    with server(home) as up, httpx.Client(base_url=up.url, **PATIENT) as web:
        flags = ("--variant", "float16,int8-dynamic,int8-static", "--format", "json")
        done = onnxlab(home, "bench", path, *QUICK, *flags)
        run = json.loads(done.stdout)
        ids = {v["kind"]: v["model"]["id"] for v in run["jobs"][0]["variants"] if v["model"]}
        yield SimpleNamespace(home=home, web=web, run=run, ids=ids, status=done.returncode)


def test_a_variant_that_was_asked_for_by_name_and_not_built_has_the_status_3(lab):
    assert (lab.status, [*lab.ids]) == (3, ["float16", "int8-dynamic"])
    done = onnxlab(lab.home, "download", lab.run["id"], "--variant", "int8-static")
    assert (done.returncode, "must be calibrated on real samples" in done.stderr) == (2, True)


def test_a_variant_is_a_model_that_records_its_origin(lab):
    listed = lab.web.get(f"/api/v1/models/{lab.run['model']['id']}/variants").json()["variants"]
    assert {each["origin"]["kind"]: each["id"] for each in listed} == lab.ids
    origin = lab.web.get(f"/api/v1/models/{lab.ids['float16']}").json()["origin"]
    assert (origin["original"], origin["run"]) == (lab.run["model"], lab.run["id"])
    assert "convert_float_to_float16" in origin["recipe"]["tool"]
    again = {"model": lab.ids["float16"], "spec": {"effort": "quick", "levels": ["all"]}}
    run = lab.web.post("/api/v1/runs", json=again).raise_for_status().json()
    (result,) = lab.web.get(f"/api/v1/runs/{run['id']}?wait=250").json()["results"]
    assert (result["model"], result["outputs"]["precision"]) == (lab.ids["float16"], "float16")


def test_the_command_downloads_what_was_measured_and_overwrites_nothing_unasked(lab, tmp_path):
    def download(*flags):
        return onnxlab(lab.home, "download", lab.run["id"], "-o", tmp_path, *flags)

    path = tmp_path / download("--variant", "float16").stdout.strip()
    manifest = open_bundle(path).manifest
    assert (manifest.id, len(manifest.files)) == (lab.ids["float16"], 2)
    path.write_bytes(b"mine")
    assert (download("--variant", "float16").returncode, path.read_bytes()) == (2, b"mine")
    download("--variant", "float16", "--force")
    assert open_bundle(path).manifest == manifest


def test_rest_gives_a_tar_of_a_model_with_external_data(lab, tmp_path):
    reply = lab.web.get(f"/api/v1/models/{lab.ids['int8-dynamic']}/download")
    with tarfile.open(fileobj=io.BytesIO(reply.content)) as archive:
        archive.extractall(tmp_path, filter="data")
    assert open_bundle(next(tmp_path.glob("*.onnx"))).manifest.id == lab.ids["int8-dynamic"]


def test_the_pages_link_a_variant_its_run_and_its_original(lab):
    def page(path):
        text = lab.web.get(path).raise_for_status().text
        assert "<b>m" not in text
        return text.replace("%3A", ":")

    run, original, half = lab.run["id"], lab.run["model"]["id"], lab.ids["float16"]
    shown = page(f"/runs/{run}")
    assert all(said in shown for said in ("Speed against size", "synthetic inputs only"))
    assert all(f"{half}/download" in text for text in (shown, page(f"/models/{original}")))
    assert all(link in page(f"/models/{half}") for link in (f"/runs/{run}", f"/models/{original}"))


def test_variants_are_backed_up_and_expire_like_any_model(lab, tmp_path):
    with closing(attach_lab(Settings(home=lab.home))) as live:
        back_up(live.database, live.store, tmp_path / "lab.tar")
    with closing(attach_lab(Settings(home=tmp_path))) as copy:
        restore(copy.database, copy.store, tmp_path / "lab.tar")
        files = model_service.open_model(copy, 1, lab.ids["float16"]).files.values()
        assert [copy.store.path(f.sha256).stat().st_size for f in files] == [f.size for f in files]
        expiring = replace(copy, keep_files=timedelta(days=1))
        retention.sweep(expiring)
        assert all(copy.store.path(each.sha256).exists() for each in files)
        with copy.database.write() as session:
            session.execute(update(FileRow).values(used_at=datetime(2000, 1, 1, tzinfo=UTC)))
        retention.sweep(expiring)
    with server(tmp_path, "serve") as later:
        reply = httpx.get(f"{later.url}/api/v1/models/{lab.ids['float16']}/download", **PATIENT)
    assert reply.json()["code"] == "files_removed"
    assert not any(copy.store.path(each.sha256).exists() for each in files)
