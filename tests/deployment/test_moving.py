"""`onnxlab move-store`, between a folder and a bucket of a real SeaweedFS."""

import os
from contextlib import closing

import pytest

from onnxlab_api.models import files
from onnxlab_cli.server.lab_parts import attach_lab
from onnxlab_db import moving
from onnxlab_db.store import StoreUnavailableError
from tests.damage import overwrite
from tests.deployment.test_bucket import MIB, add, key
from tests.processes import onnxlab


@pytest.fixture
def old(new_settings):
    """A lab whose store is a folder."""
    with closing(attach_lab(new_settings("home", {}))) as lab:
        yield lab


@pytest.fixture
def new(old, new_settings, in_bucket):
    """The same lab, with the bucket as its store."""
    with closing(attach_lab(new_settings("home", in_bucket))) as lab:
        yield lab


def in_folder(folder):
    return {path.name: path.read_bytes() for path in folder.glob("??/*")}


def test_a_move_goes_on_where_it_stopped_and_can_be_undone(
    old, new, in_bucket, relay, objects, tmp_path
):
    hashes = sorted(add(old, os.urandom(size)) for size in (0, 5, MIB, MIB, 9 * MIB))

    def fail_at_the_third(done, _):
        relay.down = done == 2

    with pytest.raises(StoreUnavailableError):
        moving.move(old.database, old.store, new.store, fail_at_the_third)
    relay.down = False
    with pytest.raises(StoreUnavailableError, match="none of the lab's files"):
        files.missing(new, 1, hashes)  # A server that starts too early calls no file lost.
    objects.put(key(hashes[0]), b"changed since")
    objects.put(key(hashes[4]), b"left by someone else")
    before = in_folder(old.store.folder)
    done = onnxlab(tmp_path / "home", "move-store", old.store.folder, **in_bucket)
    assert (done.returncode, "4 copied, 1 there before" in done.stdout) == (0, True), done.stderr
    assert {each: objects.get(key(each)).bytes() for each in hashes} == before
    assert in_folder(old.store.folder) == before

    late = add(old, b"sent to a server that still had the folder")
    assert files.missing(new, 1, [*hashes, late]) == [late]
    relay.received = 0
    assert moving.move(old.database, old.store, new.store, lambda *_: None) == (1, 5, [])
    assert relay.received < MIB  # What was read back once is not read again.
    assert files.missing(new, 1, [*hashes, late]) == []

    back = in_bucket | {"ONNXLAB_STORE": str(tmp_path / "back")}
    assert onnxlab(tmp_path / "home", "move-store", new.store.location, **back).returncode == 0
    assert in_folder(tmp_path / "back") == in_folder(old.store.folder)


def test_a_move_that_lacks_files_ends_only_if_that_is_accepted(old, new, in_bucket, tmp_path):
    def move(*arguments, variables=in_bucket):
        done = onnxlab(tmp_path / "home", "move-store", *arguments, **variables)
        return done.returncode, done.stdout + done.stderr

    whole, damaged = add(old, b"whole" * 100), add(old, b"damaged" * 100)
    overwrite(old.store.path(damaged))
    assert move(tmp_path / "mistyped")[0] == 2
    assert not (tmp_path / "mistyped").exists()
    assert "is the lab's store already" in move(old.store.folder, variables={})[1]
    status, said = move(old.store.folder)
    assert (status, f"damaged in {old.store.folder}" in said, damaged in said) == (3, True, True)
    with pytest.raises(StoreUnavailableError):
        new.store.check()
    assert move(old.store.folder, "--accept-losses")[0] == 0
    assert files.missing(new, 1, [whole, damaged]) == [damaged]
