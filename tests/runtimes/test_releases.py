"""Published releases are listed and installed with the real uv, from an index in a folder."""

import pytest

from onnxlab.client.settings import ReleaseSettings
from onnxlab.errors import MeasureError
from onnxlab.runtimes.definitions import added_names
from onnxlab.runtimes.releases import ReleaseFolder, ReleaseInstaller
from tests import releases

pytestmark = pytest.mark.slow


@pytest.fixture
def index(tmp_path, monkeypatch):
    for version in ("1.19.2", "1.20.0", "1.20.1", "1.22.0", "1.22.1rc1", "1.22.1", "1.23.0"):
        releases.publish(tmp_path / "index", version)
    releases.publish(tmp_path / "index", "1.21.0", tag="py3-none-linux_s390x")
    for name, value in releases.variables(tmp_path / "index").items():
        monkeypatch.setenv(name, value)
    return tmp_path / "index"


def installer(tmp_path, good="1.20", bad="1.22", most_bytes=2**30):
    return ReleaseInstaller(ReleaseFolder.of_worker(tmp_path / "worker", most_bytes), good, bad)


def test_a_release_for_another_system_is_listed_and_cannot_be_installed(index, tmp_path):
    assert installer(tmp_path).published() == ["1.20.0", "1.20.1", "1.21.0", "1.22.0", "1.22.1"]
    assert installer(tmp_path, "1.20.1", "1.22.0").published() == ["1.20.1", "1.21.0", "1.22.0"]
    with pytest.raises(MeasureError, match=r"1\.21\.0 has no wheels"):
        installer(tmp_path).install("1.21.0")
    assert installer(tmp_path).installed() == []


def test_the_oldest_release_of_an_index_can_be_the_good_one(index, tmp_path):
    assert installer(tmp_path, "1.19", "1.20.0").published() == ["1.19.2", "1.20.0"]


@pytest.mark.parametrize("asked", ["1.23.0", "1.20", "1.22.1rc1", "1.20.0 other", "../1.20.0", ""])
def test_nothing_but_a_release_in_the_jobs_range_is_installed(index, tmp_path, asked):
    with pytest.raises(MeasureError, match="is no release from"):
        installer(tmp_path).install(asked)


def test_releases_stay_within_their_space_and_are_not_the_hosts_runtimes(index, tmp_path):
    assert installer(tmp_path).install("1.20.0").info.version == "1.20.0"
    size = sum(path.lstat().st_size for path in (tmp_path / "worker").rglob("*"))
    later = installer(tmp_path, most_bytes=size * 3 // 2)
    later.install("1.20.1")
    assert later.installed() == ["1.20.1"]
    with pytest.raises(MeasureError, match="does not fit"):  # The job still needs the other.
        later.install("1.22.0")
    assert later.installed() == ["1.20.1"]
    assert added_names(tmp_path / "worker") == []


def test_an_error_does_not_give_the_index_away(tmp_path, monkeypatch):
    (broken := tmp_path / "secret-index/onnxruntime").mkdir(parents=True)
    (broken / "index.html").write_text('<a href="onnxruntime-1.20.0-py3-none-any.whl">a</a>')
    for name, value in releases.variables(broken.parent).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(MeasureError) as raised:
        installer(tmp_path).install("1.20.0")
    assert "file://" not in raised.value.message


@pytest.mark.parametrize(
    ("setting", "own", "allowed"),
    [("", False, False), ("", True, True), ("true", False, True), ("false", True, False)],
)
def test_only_a_persons_own_machine_installs_unasked(monkeypatch, setting, own, allowed):
    monkeypatch.setenv("ONNXLAB_INSTALL_RELEASES", setting)
    assert ReleaseSettings().release_bytes(own_machine=own) == 2**31 * allowed


def test_the_project_in_the_current_folder_does_not_choose_what_is_installed(
    index, tmp_path, monkeypatch
):
    (project := tmp_path / "project").mkdir()
    settings = '[tool.uv]\noverride-dependencies = ["onnxruntime==1.19.2"]\n'
    (project / "pyproject.toml").write_text(settings)
    monkeypatch.chdir(project)
    monkeypatch.delenv("UV_NO_CONFIG")
    assert installer(tmp_path).install("1.20.0").info.version == "1.20.0"
    assert installer(tmp_path, "1.22.0", "1.23").published() == ["1.22.0", "1.22.1", "1.23.0"]


def test_another_version_never_passes_for_a_release(index, tmp_path, monkeypatch):
    (overrides := tmp_path / "overrides.txt").write_text("onnxruntime==1.22.0\n")
    monkeypatch.setenv("UV_OVERRIDE", str(overrides))
    with pytest.raises(MeasureError, match="override the version"):
        installer(tmp_path).published()
    with pytest.raises(MeasureError, match=r"It gave 1\.22\.0"):
        installer(tmp_path).install("1.20.0")
    assert installer(tmp_path).installed() == []
