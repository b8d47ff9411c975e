import json

import pytest

from onnxlab.errors import InputError
from onnxlab.remote.ancestry import find_ancestry
from onnxlab.schema.names import Origin
from tests.cli.test_origin import _elsewhere, git  # noqa: F401


def commit(message):
    git("commit", "--allow-empty", "--message", message)
    return git("rev-parse", "HEAD")


@pytest.fixture
def hashes():
    """The first commit, a squashed one, a pull request's head, and its merge."""
    git("init", "--initial-branch", "main")
    found = [commit("First"), commit("Widen the head (#12)\n\nSee (#99)\nparent 0123")]
    git("checkout", "-b", "topic", found[0])
    found.append(commit('Revert "Something (#98)"'))
    git("checkout", "main")
    git("merge", "--no-ff", "topic", "--message", "Merge\n\nSee merge request acme/vision!13")
    return [*found, git("rev-parse", "HEAD")]


def test_a_whole_clone_gives_first_parents_and_what_they_merged(hashes):
    first, squashed, head, merge = hashes
    found = find_ancestry(Origin(commit=merge), {}, {})
    assert (found.parents, found.ancestors) == ([squashed, head], [squashed, first])
    assert (found.merges, found.built_commit) == ([head, "13", "12"], None)
    assert found.commit_time.timestamp() == int(git("log", "-1", "--format=%ct"))
    older = find_ancestry(Origin(commit=head[:8]), {"merges": ["#5"]}, {})
    assert (older.built_commit, older.ancestors, older.merges) == (head, [first], ["5"])


def test_commits_behind_a_second_parent_are_known_too(hashes):
    git("checkout", "topic")
    commit("More")
    git("merge", "main", "--no-ff", "--message", "Pull")
    assert hashes[1] in find_ancestry(Origin(commit=git("rev-parse", "HEAD")), {}, {}).merges


def test_a_shallow_clone_still_knows_the_parents(hashes, tmp_path, monkeypatch):
    git("clone", "--depth", "1", f"file://{tmp_path}", "shallow")
    monkeypatch.chdir("shallow")
    found = find_ancestry(Origin(commit=hashes[3]), {}, {})
    assert (found.parents, found.ancestors) == (hashes[1:3], hashes[1:2])
    trial = find_ancestry(Origin(commit=hashes[2], pull_request=13), {}, {})
    assert (trial.built_commit, trial.parents) == (hashes[3], hashes[1:3])


@pytest.mark.parametrize("named", ["v1", "main", "--all", "0" * 40, None])
def test_a_commit_that_git_does_not_have_gets_nobody_elses_past(hashes, named):
    found = find_ancestry(Origin(commit=named, pull_request=7), {}, {})
    assert found.model_dump(exclude_defaults=True) == {}


def test_a_merge_train_is_a_queue_of_trial_merges(hashes):
    origin = Origin(commit="a" * 40, pull_request=13)
    found = find_ancestry(origin, {}, {"CI_MERGE_REQUEST_EVENT_TYPE": "merge_train"})
    assert (found.merge_queue, found.built_commit) == (True, hashes[3])


@pytest.mark.parametrize(("forced", "ancestors"), [(False, ["b", "a"]), (True, ["b"])])
def test_githubs_event_stands_in_for_a_missing_history(tmp_path, forced, ancestors):
    commits = [{"id": "b", "message": "One (#1)"}, {"id": "c", "message": "Two (#2)"}]
    event = {"before": "a", "after": "c", "forced": forced, "commits": commits}
    event["head_commit"] = {"timestamp": "2026-01-01T12:00:00+01:00"}
    (tmp_path / "event.json").write_text(json.dumps(event))
    variables = {"GITHUB_ACTIONS": "true", "GITHUB_EVENT_PATH": str(tmp_path / "event.json")}
    found = find_ancestry(Origin(commit="c"), {}, variables)
    assert (found.ancestors, found.merges, found.commit_time.hour) == (ancestors, ["2", "1"], 12)


def test_flags_replace_what_git_says_and_a_bad_one_is_named(hashes):
    found = find_ancestry(Origin(commit=hashes[3]), {"parents": "a,b", "commit_time": None}, {})
    assert (found.parents, found.ancestors) == (["a", "b"], [])
    with pytest.raises(InputError, match="--commit-time"):
        find_ancestry(Origin(), {"commit_time": "yesterday"}, {})
