"""The commands for tokens, projects and the audit log: on the database, and through the API."""

import contextlib
import json

import pytest

from tests.processes import onnxlab, server


@pytest.fixture(params=["database", "api"])
def run(request, tmp_path):
    with contextlib.ExitStack() as stack:
        remote = {}
        if request.param == "api":
            remote["ONNXLAB_TOKEN"] = onnxlab(tmp_path, "token", "create", "--role", "admin").stdout
            remote["ONNXLAB_URL"] = stack.enter_context(server(tmp_path, "serve")).url
        yield lambda line: onnxlab(tmp_path, *line.split(), **remote)


def test_a_token_is_made_and_rotated_and_its_mistyped_project_removed(run):
    assert (
        "--expires: write it with its unit" in run("token create --role viewer --expires 9").stderr
    )
    made = run("token create --role viewer --project visoin --name ci --expires 90d")
    assert ("Made the project visoin" in made.stderr, "It expires at" in made.stderr) == (1, 1)
    token = json.loads(run("token list --format json").stdout)["tokens"][-1]
    rotated = run(f"token rotate {token['id']} --overlap 2h --expires never")
    assert rotated.stdout.startswith("onnxlab_")
    assert rotated.stdout != made.stdout
    assert "The new one expires" not in rotated.stderr
    assert "former secret of the viewer" in run(rotated.stderr.partition(": onnxlab ")[2]).stdout

    assert run("projects create vision").stdout == "Made the project vision.\n"
    assert "Nothing was removed" in run("projects prune vision --unused 30d").stdout
    assert run("projects remove visoin").stdout.endswith("and revoked 1 token.\n")
    assert run("projects remove ../tokens").returncode == 2
    assert json.loads(run("projects --format json").stdout)["projects"] == ["default", "vision"]
    entries = json.loads(run("audit --project visoin --format json").stdout)["entries"]
    assert [each["action"] for each in entries][::-1] == [
        *("project_made", "token_made", "token_rotated"),
        *("token_revoked", "token_revoked", "project_removed"),
    ]
    assert f"--before {entries[0]['id']}" in run("audit --limit 1").stdout
