import json
import subprocess

import pytest

from onnxlab.errors import InputError
from onnxlab.remote.origin import find_origin

REPOSITORY = {"full_name": "acme/vision", "default_branch": "trunk"}
FORKS_TRUNK = {"number": 7, "head": {"ref": "trunk", "sha": "head"}, "base": {"ref": "trunk"}}
QUEUE = "gh-readonly-queue/release/2/pr-7-0a1b"
GITLAB = {
    "GITLAB_CI": "true",
    "CI_COMMIT_SHA": "built",
    "CI_DEFAULT_BRANCH": "trunk",
    "CI_PROJECT_PATH": "acme/vision",
    "CI_PROJECT_URL": "https://git.example/acme/vision",
}


def told(origin):
    return origin.branch, origin.commit, origin.pull_request, origin.target_branch


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    done = subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)
    return done.stdout.decode().strip()


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")


@pytest.fixture
def github(tmp_path):
    def github(name, ref, event):
        if event is not None:
            (tmp_path / "event.json").write_text(json.dumps({"repository": REPOSITORY} | event))
        return {
            "GITHUB_ACTIONS": "true",
            "GITHUB_EVENT_NAME": name,
            "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
            "GITHUB_REF": f"refs/{ref}",
            "GITHUB_SHA": "built",
            "GITHUB_SERVER_URL": "https://git.example",
            "GITHUB_REPOSITORY": "acme/vision",
        }

    return github


def earlier(event, source="acme/vision", pulls=()):
    run = {"event": event, "head_branch": "trunk", "head_sha": "head", "pull_requests": pulls}
    return {
        "workflow_run": run | {"repository": REPOSITORY, "head_repository": {"full_name": source}}
    }


PULL = ("trunk", "head", "7", "trunk")
ON_GITHUB = {
    "push": ("push", "heads/trunk", {}, ("trunk", "built", None, "trunk")),
    "another branch": ("push", "heads/main", {}, ("main", "built", None, "trunk")),
    "tag": ("push", "tags/trunk", {}, (None, "built", None, "trunk")),
    "schedule": ("schedule", "heads/trunk", None, ("trunk", "built", None, "trunk")),
    "fork": ("pull_request", "pull/7/merge", {"pull_request": FORKS_TRUNK}, PULL),
    "target": ("pull_request_target", "heads/trunk", {"pull_request": FORKS_TRUNK}, PULL),
    "no event": ("pull_request", "pull/7/merge", None, (None, "built", "7", "main")),
    "queue": ("merge_group", f"heads/{QUEUE}", {}, (QUEUE, "built", "7", "release/2")),
    "comment": (
        "issue_comment",
        "heads/trunk",
        {"issue": {"number": 7, "pull_request": {}}},
        (None, None, "7", "trunk"),
    ),
    "after a push": (
        "workflow_run",
        "heads/trunk",
        earlier("push"),
        ("trunk", "head", None, "trunk"),
    ),
    "after a pull": (
        "workflow_run",
        "heads/trunk",
        earlier("pull_request", pulls=[FORKS_TRUNK]),
        PULL,
    ),
    "after a fork's": (
        "workflow_run",
        "heads/trunk",
        earlier("pull_request", "fork/vision"),
        ("trunk", "head", "fork:trunk", "trunk"),
    ),
}


@pytest.mark.parametrize(("name", "ref", "event", "wanted"), ON_GITHUB.values(), ids=ON_GITHUB)
def test_github(github, name, ref, event, wanted):
    origin = find_origin({}, github(name, ref, event))
    assert told(origin) == wanted
    assert origin.repository == "https://git.example/acme/vision"


@pytest.mark.parametrize("number", [None, "", "false"])
def test_flags_do_not_make_a_pull_request_land(github, number):
    variables = github("pull_request", "pull/7/merge", {"pull_request": FORKS_TRUNK})
    flags = {"branch": "main", "target_branch": "main", "commit": " ", "pull_request": number}
    assert told(find_origin(flags, variables)) == ("main", "head", "7", "main")


def test_a_pull_request_without_a_number_is_refused_until_it_has_one(github):
    variables = github("pull_request_target", "heads/main", None)
    with pytest.raises(InputError, match="does not give its number"):
        find_origin({"branch": "main"}, variables)
    assert find_origin({"pull_request": "#7"}, variables).pull_request == "7"


def request(kind, **more):
    keys = {"IID": "7", "SOURCE_BRANCH_NAME": "trunk", "TARGET_BRANCH_NAME": "trunk"} | more
    return {f"CI_{kind}_REQUEST_{key}": value for key, value in keys.items()}


def branch(name, requests):
    return {"CI_COMMIT_BRANCH": name, "CI_OPEN_MERGE_REQUESTS": requests}


ON_GITLAB = {
    "push": (branch("trunk", ""), ("trunk", "built", None, "trunk")),
    "tag": ({"CI_COMMIT_REF_NAME": "trunk"}, (None, "built", None, "trunk")),
    "merge request": (request("MERGE", SOURCE_BRANCH_SHA=""), ("trunk", "built", "7", "trunk")),
    "merge train": (request("MERGE", SOURCE_BRANCH_SHA="head"), PULL),
    "external": (request("EXTERNAL_PULL", SOURCE_BRANCH_SHA="head") | branch("trunk", ""), PULL),
    "open request": (branch("x", "acme/vision!7,acme/vision!9"), ("x", "built", "7", "trunk")),
    "release request": (branch("trunk", "acme/vision!7"), ("trunk", "built", None, "trunk")),
    "fork's trunk": (branch("trunk", "upstream/vision!7"), ("trunk", "built", "7", "trunk")),
}


@pytest.mark.parametrize(("variables", "wanted"), ON_GITLAB.values(), ids=ON_GITLAB)
def test_gitlab(variables, wanted):
    assert told(find_origin({}, GITLAB | variables)) == wanted


def test_a_named_target_branch_lands_despite_its_own_merge_request():
    variables = GITLAB | branch("develop", "acme/vision!7")
    assert find_origin({"target_branch": "develop"}, variables).on_target_branch


def test_git_gives_a_branch_unless_its_head_is_detached():
    git("init", "--initial-branch", "trunk")
    git("commit", "--allow-empty", "--message", "First")
    git("tag", "trunk")
    git("remote", "add", "origin", "https://me:secret@git.example/acme/vision.git")
    git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/trunk")
    origin, commit = find_origin({}, {}), git("rev-parse", "HEAD")
    assert told(origin) == ("trunk", commit, None, "trunk")
    assert origin.repository == "https://git.example/acme/vision"
    git("checkout", "--detach")
    assert told(find_origin({}, {})) == (None, commit, None, "trunk")


def test_work_that_is_not_pushed_is_not_on_the_target_branch(tmp_path):
    git("init", "--initial-branch", "main")
    (tmp_path / "model.onnx").write_text("first")
    git("add", "model.onnx")
    git("commit", "--message", "First")
    git("branch", "shared")
    git("branch", "--set-upstream-to", "shared")
    (tmp_path / "built.onnx").write_text("untracked")
    assert find_origin({}, {}).on_target_branch
    (tmp_path / "model.onnx").write_text("second")
    assert find_origin({}, {}).branch is None
    git("commit", "--all", "--message", "Second")
    assert find_origin({}, {}).branch is None
    assert find_origin({"branch": "main"}, {}).on_target_branch
    git("checkout", "-b", "topic")
    (tmp_path / "model.onnx").write_text("third")
    assert find_origin({}, {}).branch == "topic"


@pytest.mark.parametrize("installed", [True, False])
def test_without_a_repository_or_git_nothing_is_known(monkeypatch, installed):
    if not installed:
        monkeypatch.setenv("PATH", "")
    assert told(find_origin({}, {})) == (None, None, None, "main")


@pytest.mark.parametrize(
    ("remote", "address"),
    [
        ("git@git.example:acme/vision.git", "https://git.example/acme/vision"),
        ("ssh://git@git.example:2222/acme/vision", "https://git.example/acme/vision"),
        ("http://me:s/e@cret@git.example:8080/a/v?token=secret", "http://git.example:8080/a/v"),
        ("https://me:secret@[::1]/a/v", None),
        ("https://me:secret@git.example", None),
        ("../vision.git", None),
        ("file:///srv/vision.git", None),
    ],
)
def test_a_remote_becomes_a_web_address_without_its_login(remote, address):
    git("init")
    git("remote", "add", "origin", remote)
    assert find_origin({}, {}).repository == address


def test_a_bad_flag_is_named():
    with pytest.raises(InputError, match="--target-branch: it must be one line"):
        find_origin({"target_branch": "a\nb"}, {})
