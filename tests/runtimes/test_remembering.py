"""A runtime is examined again only if something about it has changed."""

import sys
from pathlib import Path

import pytest

from onnxlab.host.confinement.paths import EXTRA_PATHS
from onnxlab.runtimes import discovery


@pytest.fixture
def examined(monkeypatch):
    """The names of the runtimes that were really started."""
    names, examine = [], discovery._examine
    monkeypatch.setattr(
        discovery, "_examine", lambda *all_: names.append(all_[0]) or examine(*all_)
    )
    return names


def test_a_runtime_is_remembered_until_its_files_change(tmp_path, monkeypatch, examined):
    library = tmp_path / "packages/onnxruntime/capi/library.so"
    library.parent.mkdir(parents=True)
    library.write_text("a build")
    monkeypatch.setenv(EXTRA_PATHS, str(tmp_path / "packages"))

    def discover():
        return discovery.discover_runtime("own", Path(sys.executable), None, tmp_path / "proofs")

    first = discover()
    assert (discover(), len(examined)) == (first, 1)
    library.write_text("another build")
    assert (discover(), len(examined)) == (first, 2)
    record = tmp_path / "proofs.all"
    record.write_text(record.read_text()[:-5])
    assert (discover(), len(examined)) == (first, 3)
