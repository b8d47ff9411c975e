"""A lab whose store is a bucket of a real SeaweedFS."""

import dataclasses
import hashlib
import io
import logging
import os
import re
import tarfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import numpy as np
import psutil
import pytest
from pydantic import ValidationError
from sqlalchemy import update

from onnxlab.errors import InputError, TooLargeError
from onnxlab.model.sources import open_model
from onnxlab.remote.client import Client
from onnxlab.schema.manifest import file_ref
from onnxlab_api.models import files, inspections, parsers, retention
from onnxlab_cli.server.bucket_access import bucket_access
from onnxlab_cli.server.home import open_store
from onnxlab_cli.server.lab_parts import attach_lab
from onnxlab_db.backup import back_up, restore
from onnxlab_db.bucket_store import MARK
from onnxlab_db.store import StoreUnavailableError, Upload
from onnxlab_db.tables import FileRow, ModelRow
from tests import graphs
from tests.processes import eventually, onnxlab, server
from tests.servers import free_port

MIB = 2**20


def key(sha256):
    return f"{sha256[:2]}/{sha256}"


def stored(objects):
    return {each["path"][3:] for each in objects.list().collect() if each["path"] != MARK}


def copies(lab):
    return {path.name for path in lab.store.folder.rglob("*") if path.is_file()}


def add(lab, content):
    with lab.store.scratch() as scratch, Upload(lab.store) as upload:
        upload.write(content)
        files.record(lab, 1, [ref := upload.hold(scratch)])
    return ref.sha256


def assert_outage(reply, cause):
    assert (reply.status_code, reply.json()["code"]) == (503, "store_unavailable"), reply.text
    assert cause in reply.json()["detail"]


def health(api):
    reply = api.get(api.base_url.join("/healthz"))
    return reply.status_code, reply.json()["status"], reply.json()["store"]


@pytest.fixture
def model(submit):
    """The route of a model that has been submitted."""
    return f"/models/{submit().raise_for_status().json()['model']['id']}"


def test_files_are_parsed_and_sent_from_the_bucket(lab, api, objects, tmp_path):
    with open_model(str(graphs.write_with_external_data(tmp_path / "m" / "m.onnx"))) as bundle:
        model = Client(str(api.base_url.join("/"))).upload(bundle).id
    assert stored(objects) == {ref.sha256 for ref in bundle.manifest.files.values()}
    assert api.get(f"/models/{model}/inspection").raise_for_status().json()["model"] == model
    assert inspections.draw_model(lab, 1, model, {}, {})
    with tarfile.open(fileobj=io.BytesIO(api.get(f"/models/{model}/download").content)) as tar:
        sent = {name: tar.extractfile(name).read() for name in tar.getnames()}
    assert sent == {name: (bundle.folder / name).read_bytes() for name in bundle.manifest.files}

    sha256 = bundle.manifest.files["weights/data.bin"].sha256
    resuming = {"Range": "bytes=10-19", "If-Range": f'"{sha256}"'}
    part = api.get(f"/models/{model}/files/{sha256}", headers=resuming)
    assert (part.status_code, part.content) == (206, sent["weights/data.bin"][10:20])
    eventually(lambda: not copies(lab))


def test_two_models_of_a_form_may_share_a_file_that_the_cache_has_dropped(
    api, new_worker, tmp_path
):
    new_worker()
    path = graphs.write_with_external_data(tmp_path / "m" / "m.onnx", "data.bin")
    graph, weights = path.read_bytes(), path.with_name("data.bin").read_bytes()
    form = {"model": ("m.onnx", graph), "base": ("m.onnx", graph + b"\x32\x01x")}  # A doc_string.
    form |= dict.fromkeys(["data", "base_data"], ("data.bin", weights))
    reply = api.post("/comparisons", files=form)
    assert reply.status_code == 202, reply.text


def test_samples_are_checked_against_their_model(api, dense, objects):
    def post(array):
        np.save(file := io.BytesIO(), array)
        form = {"model": (dense.name, dense.read_bytes()), "inputs": ("x.npy", file.getvalue())}
        return api.post("/runs", files=form)

    assert post(np.ones((1, 3, 3), "float32")).status_code == 422
    assert post(np.ones((1, 16), "float32")).status_code == 202
    assert len(stored(objects)) == 3


@pytest.mark.parametrize("fault", ["damaged", "missing"])
def test_a_lost_object_is_named_and_an_upload_mends_it(api, model, submit, dense, objects, fault):
    sha256 = file_ref(dense).sha256
    for noticed_by_download in (True, False):
        if fault == "missing":
            objects.delete(key(sha256))
        else:
            objects.put(key(sha256), bytes(dense.stat().st_size))
        if noticed_by_download:
            refused = api.get(f"{model}/download")
        else:
            assert api.post("/files/missing", json={"sha256": [sha256]}).json()["sha256"]
            refused = api.post("/runs", json={"model": model.rpartition("/")[2]})
        assert (refused.status_code, refused.json()["code"]) == (410, "files_damaged")
        assert f"dense.onnx (SHA-256 {sha256}) is {fault}" in refused.json()["detail"]
        assert not api.get(model).json()["has_files"]
        submit().raise_for_status()
        assert api.get(model).json()["has_files"]
        assert objects.get(key(sha256)).bytes() == dense.read_bytes()


def test_an_outage_is_never_taken_for_a_lost_file(lab, api, model, submit, dense, relay, tmp_path):
    sha256 = file_ref(dense).sha256
    inspections._cached_answer.cache_clear()
    assert health(api) == (200, "ok", "ok")
    relay.down = True
    for reply in (
        submit(),
        api.get(f"{model}/download"),
        api.post("/files/missing", json={"sha256": [sha256]}),
        api.post("/projects/default/prune", json={"unused": "1d"}),
    ):
        assert_outage(reply, "the connection to it failed")
    assert health(api) == (200, "degraded", "down")
    page = api.get(api.base_url.join(model), headers={"Accept": "text/html"})
    assert (page.status_code, "store is unavailable" in page.text) == (200, True)
    with pytest.raises(StoreUnavailableError):
        back_up(lab.database, lab.store, tmp_path / "lab.tar")
    assert not (tmp_path / "lab.tar").exists()
    assert api.get(model).json()["has_files"]
    assert api.post("/runs", json={"model": model.rpartition("/")[2]}).status_code == 202
    relay.down = False
    assert api.get(f"{model}/download").content == dense.read_bytes()
    eventually(lambda: health(api) == (200, "ok", "ok"))


def test_a_download_that_goes_wrong_on_the_way_condemns_no_file(lab, relay):
    names = {(sha256 := add(lab, b"weights " * MIB)): "weights"}
    relay.change_reply = lambda chunk: b"" if b"weights" in chunk else chunk
    with pytest.raises(StoreUnavailableError):
        files.verify(lab, names)

    def change_once(chunk):
        if b"weights" in chunk:
            relay.change_reply = lambda chunk: chunk
        return chunk.replace(b"weights", b"WEIGHTS", 1)

    relay.change_reply = change_once
    files.verify(lab, names)
    assert relay.change_reply is not change_once
    assert files.missing(lab, 1, [sha256]) == []


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"store": "s3://lab/mistyped"}, "has none of the lab's files"),
        ({"store": "s3://mistyped"}, "does not exist"),
        ({"s3_secret_access_key": "mistyped-secret"}, "403, so it refuses the lab's access key"),
    ],
)
def test_a_wrong_setting_loses_nothing_and_shows_no_key(
    lab, new_settings, in_bucket, seaweed, objects, wrong, cause, caplog
):
    caplog.set_level(logging.DEBUG)
    sha256, mistaken = add(lab, b"weights"), new_settings("home", in_bucket, **wrong)
    with closing(attach_lab(mistaken)) as other:
        for call in (
            lambda: files.verify(other, {sha256: "weights"}),
            lambda: files.missing(other, 1, [sha256]),
            lambda: add(other, b"more"),
            lambda: retention.sweep(dataclasses.replace(other, keep_files=timedelta(0))),
        ):
            with pytest.raises(StoreUnavailableError, match=cause) as raised:
                call()
            shown = "".join(traceback.format_exception(raised.value)) + caplog.text + repr(mistaken)
            assert seaweed.key_id not in shown
            assert mistaken.s3_secret_access_key not in shown
    assert (files.missing(lab, 1, [sha256]), stored(objects)) == ([], {sha256})


def test_a_parser_is_not_given_the_access_key(lab, in_bucket, monkeypatch):
    secret = in_bucket["ONNXLAB_S3_SECRET_ACCESS_KEY"]
    for name in ("ONNXLAB_S3_SECRET_ACCESS_KEY", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, secret)
        assert parsers.parse(lab, 1, "os:getenv", {"key": name, "default": "unset"}, []) == "unset"


def test_the_local_worker_is_not_given_the_access_key(in_bucket, tmp_path):
    with server(tmp_path, "up", **in_bucket) as lab:
        children = eventually(psutil.Process(lab.pid).children)
        given = [each.environ() for each in children]
    assert any("ONNXLAB_TOKEN" in each for each in given)
    assert in_bucket["ONNXLAB_S3_SECRET_ACCESS_KEY"] not in str(given)


def test_a_lab_on_a_folder_loads_nothing_of_buckets(tmp_path):
    done = onnxlab(tmp_path, "token", "list", PYTHONPROFILEIMPORTTIME="1")
    assert (done.returncode, "onnxlab_db.store" in done.stderr) == (0, True)
    assert not re.search("obstore|bucket", done.stderr)


def test_the_cache_keeps_what_was_used_last_and_what_is_being_read(new_settings, in_bucket, relay):
    settings = new_settings("cached", in_bucket, store_cache_mb=2)
    with closing(attach_lab(settings)) as lab:
        first, second, third = (add(lab, bytes([n]) * MIB) for n in range(3))
        assert copies(lab) == {second, third}
        with lab.store.holding(all_three := dict.fromkeys([first, second, third], "")):
            files.verify(lab, all_three)
            assert copies(lab) == all_three.keys()
        assert len(copies(lab)) == 2

        lab.store.path(first).write_bytes(b"rotten")
        relay.received = 0
        with lab.store.holding([first]), ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda _: files.verify(lab, {first: ""}), range(6)))
        assert MIB < relay.received < 2 * MIB
        assert file_ref(lab.store.path(first)).sha256 == first
        with closing(open_store(settings)) as beside:
            assert beside.path(first) != lab.store.path(first)
    relay.down = True
    with closing(attach_lab(settings)) as restarted:
        files.verify(restarted, {first: ""})


def test_a_cached_copy_does_not_hide_a_damaged_object(new_settings, in_bucket, objects):
    with closing(attach_lab(new_settings("cached", in_bucket))) as lab:
        objects.put(key(sha256 := add(lab, b"weights")), b"WEIGHTS")
        assert files.missing(lab, 1, [sha256]) == [sha256]


def test_retention_removes_only_the_labs_unused_files(lab, model, dense, objects, seaweed, prefix):
    unused, orphan = add(lab, b"unused"), hashlib.sha256(b"orphan").hexdigest()
    objects.put(key(orphan), b"orphan")
    with lab.database.write() as session:
        session.execute(update(ModelRow).values(created_at=datetime(2000, 1, 1, tzinfo=UTC)))
    others = [f"{prefix}/notes", f"{prefix}/inner/{key(orphan)}", f"{prefix}-2/{key(orphan)}"]
    for other in others:
        seaweed.objects("").put(other, b"not the lab's")
    retention.sweep(dataclasses.replace(lab, keep_files=timedelta(days=1)))
    assert {unused, orphan} <= stored(objects)
    retention.sweep(dataclasses.replace(lab, keep_files=timedelta(0)))
    assert {each for each in stored(objects) if len(each) == 64} == {file_ref(dense).sha256}
    assert all(seaweed.objects("").head(other) for other in (*others, f"{prefix}/{MARK}"))


def test_a_file_that_retention_takes_as_it_arrives_is_stored_again(lab, objects, monkeypatch):
    keep = lab.store.keep

    def after_retention(paths, staged):
        objects.delete([key(each) for each in paths])
        keep(paths, staged)

    monkeypatch.setattr(lab.store, "keep", after_retention)
    assert objects.get(key(add(lab, b"weights"))).bytes() == b"weights"


def test_a_file_that_retention_takes_as_it_is_read_is_missing(lab, objects, relay):
    sha256 = add(lab, b"weights")

    def remove_once_found(chunk):
        objects.delete(key(sha256))
        return chunk

    relay.change_reply = remove_once_found
    with pytest.raises(files.RemovedError, match="is missing"):
        files.verify(lab, {sha256: "weights"})


def test_a_share_is_set_by_the_admin_and_not_by_the_local_disk(lab, holder, objects):
    holder("admin", "vision")
    assert files.room_for(lab, 1).most_bytes is None
    limited = dataclasses.replace(lab, project_store_bytes=10)
    kept = add(limited, b"weights")
    with pytest.raises(TooLargeError, match="has 3 B left"):
        add(limited, b"more weights")
    assert stored(objects) == {kept}


def test_a_backup_of_a_bucket_restores_into_a_folder_and_into_a_bucket(
    lab, new_settings, in_bucket, objects, tmp_path
):
    contents = {add(lab, each): each for each in (b"", os.urandom(17 * MIB))}
    objects.delete(key(lost := add(lab, b"lost")))
    with lab.database.write() as session:
        session.execute(update(FileRow).values(used_at=datetime.now(UTC), fault="missing"))
    (loss,) = back_up(lab.database, lab.store, tmp_path / "lab.tar").losses
    assert (loss.sha256, loss.fault) == (lost, "missing in the store")
    elsewhere = in_bucket | {"ONNXLAB_STORE": in_bucket["ONNXLAB_STORE"] + "-restored"}
    for home, variables in (("folder", {}), ("bucket", elsewhere)):
        with closing(attach_lab(new_settings(home, variables, max_upload_mb=1))) as copy:
            assert restore(copy.database, copy.store, tmp_path / "lab.tar").files == 2
            assert files.missing(copy, 1, [*contents, lost]) == [lost]
            for sha256, content in contents.items():
                with copy.store.open_verified(sha256) as file:
                    assert file.read() == content


def test_tls_needs_a_trusted_certificate(new_settings, in_bucket, seaweed):
    def store(**more):
        return open_store(new_settings("home", in_bucket, s3_endpoint=seaweed.tls_url, **more))

    with pytest.raises(StoreUnavailableError, match="its certificate is not trusted"):
        store().mark()
    store(s3_ca_file=seaweed.ca_file).mark()
    open_store(new_settings("home", in_bucket)).check()


def test_aws_variables_count_only_if_asked_for(new_settings, in_bucket, seaweed, monkeypatch):
    nowhere = f"http://127.0.0.1:{free_port()}"
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_METADATA_ENDPOINT"):
        monkeypatch.setenv(name, nowhere)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", seaweed.key_id)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", seaweed.password)
    no_key = {"s3_access_key_id": None, "s3_secret_access_key": None}
    with pytest.raises(InputError, match="no access key"):
        bucket_access(new_settings("home", in_bucket, **no_key))
    open_store(new_settings("home", in_bucket, **no_key, s3_cloud_credentials=True)).mark()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "another")
    open_store(new_settings("home", in_bucket)).check()


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({"s3_endpoint": None}, "needs ONNXLAB_S3_ENDPOINT"),
        ({"s3_endpoint": "http://store.invalid"}, "without TLS"),
        ({"s3_secret_access_key": None, "s3_cloud_credentials": True}, "no access key"),
        ({"s3_ca_file": __file__}, "holds no certificate"),
    ],
)
def test_unsafe_settings_are_refused_before_any_request(new_settings, in_bucket, wrong, said):
    with pytest.raises(InputError, match=said):
        bucket_access(new_settings("home", in_bucket, **wrong))


def test_a_bucket_is_never_taken_for_a_folder(new_settings):
    for typed in ("s3://lab/a/b", "S3://lab/a/b/", " s3://lab/a/b\n"):
        assert new_settings("home", {}, store=typed).store == "s3://lab/a/b"
    wrong = ("s3://", "s3:/lab", "gs://lab", "s3://KEY:SECRET@lab", "s3://lab/../a", '"s3://lab"')
    for typed in wrong:
        with pytest.raises(ValidationError, match="s3://BUCKET/PREFIX") as raised:
            new_settings("home", {}, store=typed)
        assert "SECRET" not in str(raised.value)
