from typing import TYPE_CHECKING

from onnxlab_cli.flags.groups import GoalFlags, QualityFlags, SampleFlags, SpecFlags, VariantFlags
from onnxlab_cli.flags.options import (
    ExpectedOption,
    MeasuredModelArgument,
    NoTestDataOption,
    PipelineOption,
    ReportFlags,
    with_flag_groups,
)

if TYPE_CHECKING:
    from onnxlab.model.bundle import Bundle
    from onnxlab.remote.client import Client
    from onnxlab.schema.runs import Run


@with_flag_groups
def tune(
    model: MeasuredModelArgument = "",
    *,
    goal: GoalFlags,
    variant_flags: VariantFlags,
    flags: SpecFlags,
    pipeline: PipelineOption = None,
    samples: SampleFlags,
    quality: QualityFlags,
    expected: ExpectedOption = None,
    no_test_data: NoTestDataOption = False,
    reporting: ReportFlags,
) -> None:
    """Find the best correct hardware and settings, and confirm them against the defaults.

    A list of providers, levels or threads narrows the search, which otherwise tries them all, and
    an option that is given stays as it is. Exit status: 0 there is a recommendation, 1 nothing is
    correct and within the budgets, 2 bad input, 3 not measured.
    """
    from onnxlab_cli.measuring import measure

    spec, given = flags.spec(goal, variant_flags, quality), samples.paths(expected)

    def start(client: "Client", bundles: list["Bundle"]) -> "Run":
        from onnxlab.remote.submission import submit

        return submit(
            client,
            bundles[0],
            spec,
            given,
            use_test_data=not no_test_data,
            route="/tunings",
        )

    measure(
        [model],
        start,
        reporting,
        [flags.spec_file, *given.paths],
        wait_s=spec.wait_s,
        pipeline=pipeline,
        tuning=True,
    )
