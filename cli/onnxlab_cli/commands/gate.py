from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxlab.errors import InputError
from onnxlab_cli.flags.groups import GateFlags, QualityFlags, SampleFlags, SpecFlags
from onnxlab_cli.flags.options import (
    ExpectedOption,
    MeasuredModelArgument,
    PipelineOption,
    ReportFlags,
    RunArgument,
    option,
    with_flag_groups,
)

if TYPE_CHECKING:
    from onnxlab.model.bundle import Bundle
    from onnxlab.remote.client import Client
    from onnxlab.schema.runs import Run


@dataclass(frozen=True)
class OriginFlags:
    branch: Annotated[str | None, option("BRANCH", "The model's branch.")] = None
    commit: Annotated[str | None, option("SHA", "The model's commit.")] = None
    pull_request: Annotated[
        str | None, option("NUMBER", "A pull request never becomes a baseline.")
    ] = None
    target_branch: Annotated[
        str | None, option("BRANCH", "Whose baseline to use. Default: the default branch, or main.")
    ] = None
    repository: Annotated[str | None, option("URL", "For links to commits.")] = None


@dataclass(frozen=True)
class AncestryFlags:
    parents: Annotated[str | None, option("SHAS", "The commit's parents. Default: git's.")] = None
    ancestors: Annotated[
        str | None, option("SHAS", "Its first parents, the nearest first. Default: git's.")
    ] = None
    commit_time: Annotated[
        str | None, option("TIME", "Seconds since 1970, or ISO 8601. Default: git's.")
    ] = None
    merges: Annotated[
        list[str] | None, option("NUMBER", "A pull request that it merges, if git does not say.")
    ] = None
    merge_queue: Annotated[
        bool, typer.Option("--merge-queue", help="It is built on the entries ahead in a queue.")
    ] = False


@with_flag_groups
def compare(
    base: Annotated[str, typer.Argument(metavar="BASE", help="A model, as bench takes it.")],
    candidate: Annotated[
        str | None,
        typer.Argument(metavar="CANDIDATE", help="Without it, give --runtime OLD,NEW."),
    ] = None,
    *,
    flags: SpecFlags,
    pipeline: PipelineOption = None,
    gate: GateFlags,
    samples: SampleFlags,
    quality: QualityFlags,
    expected: ExpectedOption = None,
    reporting: ReportFlags,
) -> None:
    """Compare two models, or one on two runtimes, interleaved on the same host.

    Exit status: 0 passed or undecided, 1 slower, worse, over budget or wrong, 2 bad input, 3 not
    measured.
    """
    from onnxlab_cli.measuring import measure

    spec, given = flags.spec(gate, quality), samples.paths(expected)
    if candidate is None and len(spec.runtimes or ()) != 2:
        hint = "Give a second model, or two runtimes: --runtime OLD,NEW."
        raise InputError("nothing_to_compare", f"There is nothing to compare {base} with.", hint)

    def start(client: "Client", bundles: list["Bundle"]) -> "Run":
        from onnxlab.remote.submission import submit_comparison

        return submit_comparison(client, bundles, spec, given)

    models = [base] if candidate is None else [base, candidate]
    measure(
        models,
        start,
        reporting,
        [flags.spec_file, *given.paths],
        wait_s=spec.wait_s,
        pipeline=pipeline,
    )


@with_flag_groups
def check(
    model: MeasuredModelArgument = "",
    *,
    name: Annotated[
        str | None, option("NAME", "What its versions, baseline and policy go by.", "--name")
    ] = None,
    suite: Annotated[
        Path | None, option("FILE", "In place of MODEL: a TOML file that lists many models.")
    ] = None,
    source: OriginFlags,
    history: AncestryFlags,
    gate: GateFlags,
    flags: SpecFlags,
    pipeline: PipelineOption = None,
    samples: SampleFlags,
    quality: QualityFlags,
    expected: ExpectedOption = None,
    reporting: ReportFlags,
) -> None:
    """Gate a version of a model against its name's baseline, which is measured again beside it.

    With --suite, gate many models at once, and measure only those that have changed.

    Flags are laid over the name's policy. Branch, commit and pull request come from flags, else
    from GitHub's or GitLab's variables, else from git. Exit status: 0 passed or undecided, 1
    slower, worse, over budget or wrong, 2 bad input, 3 not measured.
    """
    from onnxlab.remote.ancestry import find_ancestry
    from onnxlab.remote.origin import find_origin
    from onnxlab.schema.given import given_name
    from onnxlab_cli.measuring import measure

    spec, given = flags.spec(gate, quality), samples.paths(expected)
    origin = find_origin(asdict(source))
    ancestry = find_ancestry(origin, asdict(history))
    if suite:
        from onnxlab_cli.suites import run_suite

        if model or pipeline or given:
            hint = "Give each model's path and samples in the suite's file."
            message = "--suite cannot be given with a model, a pipeline or samples."
            raise InputError("invalid_flag", message, hint)
        run_suite(suite, name, spec, origin, ancestry, reporting, flags.spec_file)
    if name is None:
        hint = "Give MODEL --name NAME, or --suite FILE."
        raise InputError("invalid_flag", "A check needs --name.", hint)
    checked = given_name(name)

    def start(client: "Client", bundles: list["Bundle"]) -> "Run":
        from onnxlab.remote.submission import submit_check

        return submit_check(
            client,
            bundles[0],
            spec,
            given,
            name=checked,
            origin=origin,
            ancestry=ancestry,
        )

    measure(
        [model],
        start,
        reporting,
        [flags.spec_file, *given.paths],
        wait_s=spec.wait_s,
        pipeline=pipeline,
    )


@with_flag_groups
def accept(
    run: RunArgument,
    *,
    reason: Annotated[str | None, option("TEXT", "Why the slowdown is worth it.")] = None,
    withdraw: Annotated[
        bool, typer.Option("--withdraw", help="Take back an approval that has not landed.")
    ] = False,
    reporting: ReportFlags,
) -> None:
    """Approve a check's intended slowdown or loss of quality, up to its measured size.

    A suite's id approves all of its failures that can be approved.
    """
    from onnxlab.remote.client import path
    from onnxlab.schema.gate import NewAcceptance
    from onnxlab.schema.given import from_flags
    from onnxlab.schema.runs import Run
    from onnxlab.schema.suites import SUITE_ID_PREFIX, Suite
    from onnxlab_cli.reports import Reports
    from onnxlab_cli.server.finding import lab_client

    if withdraw == (reason is not None):
        hint = f"For example: onnxlab accept {run} --reason 'A wider head is worth it'"
        raise InputError("invalid_flag", "Give either --reason or --withdraw.", hint)
    new = None if withdraw else from_flags(NewAcceptance, {"reason": reason})
    reports, method = Reports(reporting), "DELETE" if withdraw else "POST"
    found: Run | Suite
    with lab_client() as client:
        if run.startswith(SUITE_ID_PREFIX):
            reports.require_suite_formats()
            found = client.lab.ask(Suite, method, path("suites", run, "accept"), new)
        else:
            found = client.lab.ask(Run, method, path("runs", run, "accept"), new)
    reports.write_all(found)
