from typing import Annotated

import typer

from onnxlab.errors import InputError
from onnxlab_cli import exits
from onnxlab_cli.flags.options import Format, FormatOption, option


def upgrade_check(
    old: Annotated[str, typer.Argument(metavar="OLD", help="The runtime that is in use.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The one that is to replace it.")],
    name: Annotated[list[str] | None, option("LIST", "Only these names. Default: all.")] = None,
    on: Annotated[
        list[str] | None, option("TARGET", "Hosts, as in arch=aarch64. Default: each policy's.")
    ] = None,
    effort: Annotated[str | None, option("EFFORT", "normal or thorough.")] = None,
    threshold: Annotated[str | None, option("PERCENT", "Default: each name's.")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Compare every baseline on two runtimes, interleaved, before an upgrade.

    Exit status: 0 nothing failed, 1 a baseline is slower, wrong or does not run on NEW, 2 bad
    input, 3 something could not be measured.
    """
    from onnxlab.schema.spec import parse_spec
    from onnxlab_cli.server.embedded import find_lab
    from onnxlab_cli.settings import load_settings

    asked = parse_spec(
        {"runtimes": [old, new], "on": on, "effort": effort, "threshold_pct": threshold}
    )
    if len(runtimes := asked.runtimes or []) != 2:
        message = "OLD and NEW must each name one runtime, and not the same."
        raise InputError("invalid_request", message, "`onnxlab hosts` lists each host's runtimes.")
    names = [
        part.strip().lower() for text in name or () for part in text.split(",") if part.strip()
    ]
    with find_lab(load_settings(), worker=True) as connect:
        from onnxlab.report.lab.upgrade import conclude, upgrade_rows, upgrade_section
        from onnxlab_cli.output import print_document
        from onnxlab_cli.terminal import print_error
        from onnxlab_cli.watching import compare_baselines

        entries = compare_baselines(connect(), asked, names)
    upgrade = conclude(runtimes[0], runtimes[1], entries)
    with exits.reporting(upgrade.exit_status):
        print_document(upgrade, upgrade_section(upgrade), form, upgrade_rows(upgrade))
    if not entries:
        hint = "`onnxlab check MODEL --name NAME` on the target branch makes one."
        print_error("The project has no baseline to compare.", hint)
    raise typer.Exit(upgrade.exit_status)
