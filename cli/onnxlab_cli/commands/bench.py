from typing import TYPE_CHECKING

from onnxlab_cli.flags.groups import QualityFlags, SampleFlags, SpecFlags, VariantFlags
from onnxlab_cli.flags.load_tests import LoadFlags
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
def bench(
    model: MeasuredModelArgument = "",
    *,
    flags: SpecFlags,
    pipeline: PipelineOption = None,
    variant_flags: VariantFlags,
    load: LoadFlags,
    samples: SampleFlags,
    quality: QualityFlags,
    expected: ExpectedOption = None,
    no_test_data: NoTestDataOption = False,
    reporting: ReportFlags,
) -> None:
    """Measure a model across providers and optimization levels.

    Lists are comma-separated, and every combination is measured. Exit status: 0 measured, 2 bad
    input, 3 nothing, or something asked for by name, could not be measured.
    """
    from onnxlab_cli.measuring import measure

    spec, given = flags.spec(variant_flags, load, quality), samples.paths(expected)

    def start(client: "Client", bundles: list["Bundle"]) -> "Run":
        from onnxlab.remote.submission import submit

        return submit(client, bundles[0], spec, given, use_test_data=not no_test_data)

    measure(
        [model],
        start,
        reporting,
        [flags.spec_file, *given.paths],
        wait_s=spec.wait_s,
        pipeline=pipeline,
    )
