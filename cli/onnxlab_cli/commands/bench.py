from pathlib import Path
from typing import Annotated, Any

import typer

from onnxlab_cli.exits import status_of
from onnxlab_cli.options import Format, FormatOption, ModelArgument


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def bench(
    model: ModelArgument,
    provider: Annotated[
        list[str] | None, _option("LIST", "cpu, cuda, openvino, ... Default: all that work.")
    ] = None,
    level: Annotated[
        list[str] | None,
        _option("LIST", "disable, basic, extended, layout, all. Default: all but layout."),
    ] = None,
    threads: Annotated[
        list[str] | None, _option("LIST", "Intra-op threads. Default: the physical cores.")
    ] = None,
    runtime: Annotated[
        list[str] | None, _option("LIST", "Default: for each provider, the first that runs it.")
    ] = None,
    copies: Annotated[
        list[str] | None,
        _option("LIST", "Host copies: included, excluded. Default: both on NVIDIA's GPUs."),
    ] = None,
    provider_option: Annotated[
        list[str] | None, _option("PROVIDER.KEY=VALUE", "As in cuda.use_tf32=0.")
    ] = None,
    session_option: Annotated[
        list[str] | None, _option("KEY=VALUE", "As in session.intra_op.allow_spinning=0.")
    ] = None,
    dim: Annotated[
        list[str] | None, _option("NAME=LIST", "Sizes for a free axis, as in batch=1,8.")
    ] = None,
    shape: Annotated[
        list[str] | None, _option("NAME=SHAPE", "An input's shape, as in image=1x3x224x224.")
    ] = None,
    value: Annotated[
        list[str] | None, _option("NAME=VALUES", "An input's values: 16000, 480,640 or 0..99.")
    ] = None,
    inputs: Annotated[
        list[Path] | None,
        _option("PATH", "Real samples: .npz, .npy, test_data_set_N, or a folder of them."),
    ] = None,
    expected: Annotated[
        list[Path] | None, _option("PATH", "The samples' right outputs: .npz, .npy or output_K.pb.")
    ] = None,
    no_test_data: Annotated[
        bool, typer.Option("--no-test-data", help="Ignore test_data_set_N beside the model.")
    ] = False,
    effort: Annotated[
        str | None, _option("EFFORT", "quick (one round, no interval), normal or thorough.")
    ] = None,
    threshold: Annotated[
        str | None, _option("PERCENT", "Smaller differences are ties. Default: 2%.")
    ] = None,
    timeout: Annotated[
        float | None, _option("SECONDS", "For loading, and for one inference. Default: 300.")
    ] = None,
    memory_limit: Annotated[
        int | None, _option("MIB", "For one cell. Default: 90% of the host's free memory.")
    ] = None,
    on: Annotated[
        list[str] | None,
        _option("TARGET", "Hosts, as in pi-1 or arch=aarch64. Default: every pool online."),
    ] = None,
    priority: Annotated[
        str | None, _option("PRIORITY", "gate goes ahead of sweep, the default.")
    ] = None,
    wait: Annotated[
        float | None, _option("SECONDS", "How long to wait for offline hosts. Default: 1800.")
    ] = None,
    spec_file: Annotated[
        Path | None,
        typer.Option("--spec", metavar="FILE", help="TOML, YAML or JSON. Flags override it."),
    ] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Measure a model across providers and optimization levels.

    Lists are comma-separated, and every combination is measured. Exit status: 0 measured, 2 bad
    input, 3 nothing, or something asked for by name, could not be measured.
    """
    from onnxlab_cli.embedded import find_lab
    from onnxlab_cli.settings import load_settings
    from onnxlab_cli.spec_flags import build_spec, named_options, named_shapes, named_values

    spec = build_spec(
        spec_file,
        providers=provider,
        levels=level,
        threads=threads,
        runtimes=runtime,
        copies=copies,
        provider_options=named_options("--provider-option", "cuda.use_tf32=0", provider_option),
        session_options=named_options("--session-option", "enable_mem_pattern=0", session_option),
        dims=named_values("--dim", "batch=1,8", dim),
        shapes=named_shapes(shape),
        values=named_values("--value", "sr=16000", value),
        effort=effort,
        on=on,
        priority=priority,
        wait_s=wait,
        threshold_pct=threshold,
        limits={"timeout_s": timeout, "memory_mb": memory_limit},
    )
    with find_lab(load_settings(), worker=True) as connect:
        from onnxlab.model.sources import open_model
        from onnxlab_cli.output import print_run
        from onnxlab_cli.submission import submit
        from onnxlab_cli.terminal import errors, progress_bars

        with progress_bars() as report:
            with open_model(model) as bundle:
                client = connect()
                run = submit(
                    client,
                    bundle,
                    spec,
                    inputs or [],
                    expected or [],
                    use_test_data=not no_test_data,
                )
            run = client.follow(run, 3 if errors.is_terminal else 10, report)
    print_run(run, form)
    raise typer.Exit(status_of(run))
