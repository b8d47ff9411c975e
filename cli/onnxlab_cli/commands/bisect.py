from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from onnxlab_cli.flags.groups import SampleFlags, SpecFlags
from onnxlab_cli.flags.options import (
    MeasuredModelArgument,
    NoTestDataOption,
    PipelineOption,
    ReportFlags,
    option,
    with_flag_groups,
)

if TYPE_CHECKING:
    from onnxlab.model.bundle import Bundle
    from onnxlab.remote.client import Client
    from onnxlab.schema.runs import Run


@dataclass(frozen=True)
class ReleaseFlags:
    """The flags that name the two ends of a bisection."""

    good: Annotated[
        str | None, option("RELEASE", "Where it is fast, as in 1.24 (its newest patch) or 1.24.1.")
    ] = None
    bad: Annotated[str | None, option("RELEASE", "The later release, where it is slow.")] = None

    def keys(self) -> dict[str, Any]:
        return {"good": self.good, "bad": self.bad}


def _write_bug_reports(client: "Client", run: "Run", folder: Path | None) -> None:
    from onnxlab.remote.downloading import write_bug_reports
    from onnxlab_cli.terminal import print_note

    for written in write_bug_reports(client, run, folder or Path(f"bug-report-{run.id}")):
        print_note(f"The bug report is in {written}. Read its README.md before you share it.")


@with_flag_groups
def bisect(
    model: MeasuredModelArgument = "",
    *,
    ends: ReleaseFlags,
    output: Annotated[
        Path | None,
        option("FOLDER", "For the bug report. Default: bug-report-RUN.", "--output", "-o"),
    ] = None,
    flags: SpecFlags,
    pipeline: PipelineOption = None,
    samples: SampleFlags,
    no_test_data: NoTestDataOption = False,
    reporting: ReportFlags,
) -> None:
    """Find the release of onnxruntime at which a model became slower, and write a bug report.

    The releases between --good and --bad are installed as needed. In their place, --runtime
    lists builds of your own, from the good one to the bad one. Exit status: 0 a slowdown was found,
    1 the bad release is no slower, 2 bad input, 3 not measured or not decided.
    """
    from onnxlab.report.writers.bug_reports import require_free
    from onnxlab_cli.measuring import measure

    spec, given, folder = flags.spec(ends), samples.paths(), output and output.expanduser()
    if folder:
        require_free(folder)

    def start(client: "Client", bundles: list["Bundle"]) -> "Run":
        from onnxlab.remote.submission import submit

        use_test_data = not no_test_data
        return submit(
            client, bundles[0], spec, given, use_test_data=use_test_data, route="/bisections"
        )

    measure(
        [model],
        start,
        reporting,
        [flags.spec_file, *given.paths],
        wait_s=spec.wait_s,
        pipeline=pipeline,
        download=lambda client, run: _write_bug_reports(client, run, folder),
    )
