"""The last step of action.yml: a check, then the job's summary, its outputs and the comment."""

import json
import os
import secrets
import shlex
import tempfile
from pathlib import Path

import httpx

from onnxlab.client.replies import read_reply
from onnxlab.errors import InputError, OnnxlabError
from onnxlab.remote.origin import find_origin
from onnxlab.remote.suites import suite_name
from onnxlab.report.sections import Line, Section
from onnxlab.report.suites.formats import suite_marker
from onnxlab.report.suites.summary import explanations
from onnxlab.report.writers.markdown import marker, sections_to_markdown
from onnxlab.schema.runs import Run
from onnxlab.schema.suites import SUITE_ID_PREFIX, Suite
from onnxlab.schema.wording import printable
from onnxlab_cli import exits
from onnxlab_cli.ci.github import keep_comment, merged_pull_requests
from onnxlab_cli.main import main as onnxlab


def _input(name: str) -> str:
    return os.environ.get(f"INPUT_{name}", "").strip()


def _annotate(level: str, text: str) -> None:
    print(f"::{level} title=onnxlab::{printable(text).replace('%', '%25')}")


def _append(variable: str, text: str) -> None:
    with Path(os.environ[variable]).open("a", encoding="utf-8") as file:
        file.write(text)


def _merges() -> list[str]:
    """Return the flags that name the pull requests that a push has merged."""
    if os.environ.get("GITHUB_EVENT_NAME") != "push":
        return []
    try:
        numbers = merged_pull_requests(_input("GITHUB_TOKEN"), os.environ["GITHUB_SHA"])
    except httpx.HTTPError as error:
        said = str(error).partition("\n")[0]
        print(f"GitHub did not say what this push merged: {said}. It needs pull-requests: read.")
        return []
    return [f"--merges={number}" for number in numbers]


def _check(reports: dict[str, Path]) -> tuple[int, str]:
    """Run `onnxlab check`. Return its exit status, and the error that stopped it, if one did."""
    try:
        flags = shlex.split(_input("ARGS"))
    except ValueError as error:
        return exits.BAD_INPUT, f"The input args cannot be split into flags: {error}."
    flags += [f"--report={form}={path}" for form, path in reports.items()] + _merges()
    named = [f"--{key}={given}" for key in ("name", "suite") if (given := _input(key.upper()))]
    # The runner obeys a line that starts with two colons, and a report prints models' own names.
    resume = secrets.token_hex(16)
    print(f"::stop-commands::{resume}", flush=True)
    try:
        onnxlab(["check", *named, *flags, "--", _input("MODEL")])
    except SystemExit as ended:
        cause = ended.__context__
        said = f"{cause.message} {cause.hint}" if isinstance(cause, OnnxlabError) else ""
        return int(ended.code or exits.FINE), said.strip()
    finally:
        print(f"::{resume}::", flush=True)


def _marker(found: Run | Suite | None) -> str:
    """Return the first line of the comment that is this check's or this suite's."""
    name = _input("NAME").lower()
    if isinstance(found, Suite):
        return suite_marker(found.name)
    if found or not _input("SUITE"):
        return marker(name)
    return suite_marker(name or suite_name(Path(_input("SUITE"))))


def _comment(run: Run | Suite | None, text: str) -> None:
    """Post the report on the pull request.

    A check that gave no run posts nothing new. It only replaces an earlier verdict, which no longer
    holds.
    """
    if run and run.state == "cancelled":  # By a later push, whose report this must not replace.
        return
    try:
        origin = (run.version if isinstance(run, Run) else run) or find_origin({})
    except InputError:  # The check has already said so.
        return
    if not (origin.pull_request or "").isdecimal():
        return
    first_line = _marker(run)
    body = first_line + text.removeprefix(first_line)  # A renamed name's report has another.
    try:
        token = _input("GITHUB_TOKEN")
        keep_comment(token, int(origin.pull_request or 0), first_line, body, create=bool(run))
    except httpx.HTTPError as error:
        said = str(error).partition("\n")[0]
        _annotate("warning", f"No comment was written: {said}. It needs pull-requests: write.")


def main() -> int:
    folder = Path(tempfile.mkdtemp(prefix="onnxlab-", dir=os.environ["RUNNER_TEMP"]))
    reports = {"json": folder / "run.json", "markdown": folder / "report.md"}
    if authority := _input("CA"):
        (folder / "ca.pem").write_text(authority, encoding="utf-8")
        os.environ["ONNXLAB_CA_FILE"] = str(folder / "ca.pem")
    if project := _input("PROJECT"):
        os.environ["ONNXLAB_PROJECT"] = project
    status, said = _check(reports)
    with exits.reporting(status):
        _publish(reports, status, said)
    return status


def _publish(reports: dict[str, Path], status: int, said: str) -> None:
    outputs: dict[str, object] = {"exit-status": status, "outcome": "error"}
    run: Run | Suite | None = None
    if all(path.exists() for path in reports.values()):
        document = reports["json"].read_bytes()
        is_suite = json.loads(document)["id"].startswith(SUITE_ID_PREFIX)
        run = read_reply(Suite, document) if is_suite else read_reply(Run, document)
        text = reports["markdown"].read_text(encoding="utf-8")
        outputs |= {"run": run.id, **reports}
    else:
        said = said or f"The check ended with status {status}. The job's log says why."
        text = sections_to_markdown([Section("Not measured", [[Line(said)]])])
        _annotate("error", said)
    if isinstance(run, Suite):
        outputs["outcome"] = run.outcome
        for line in explanations(run):
            _annotate("error" if status and line.tone == "error" else "warning", line.text)
    elif run and run.gate:
        outputs["outcome"] = run.gate.outcome
        for reason in run.gate.reasons:
            _annotate("error" if status else "warning", reason.message)
    _append("GITHUB_STEP_SUMMARY", text)
    _append("GITHUB_OUTPUT", "".join(f"{key}={value}\n" for key, value in outputs.items()))
    if _input("COMMENT").lower() == "true":
        _comment(run, text)


if __name__ == "__main__":
    exits.run_and_exit(main)
