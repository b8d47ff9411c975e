from functools import partial
from typing import Annotated

import typer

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
    from onnxlab.schema.document import parse_document
    from onnxlab.schema.upgrades import NewUpgrade
    from onnxlab_cli.server.finding import find_lab
    from onnxlab_cli.settings import load_settings

    flags = {"names": name, "on": on, "effort": effort or None, "threshold_pct": threshold or None}
    asked = parse_document(NewUpgrade, {"old": old, "new": new, **flags})
    asked.runtimes()  # Refuses a mistake before a lab is started for it.
    with find_lab(load_settings(), worker=True) as connect:
        from onnxlab.remote.watching import check_upgrade
        from onnxlab.report.lab.upgrade import upgrade_rows, upgrade_section
        from onnxlab_cli.output import print_document
        from onnxlab_cli.terminal import follow_one_of, print_error

        upgrade = check_upgrade(client := connect(), asked, partial(follow_one_of, client))
    with exits.reporting(status := upgrade.exit_status or exits.FINE):
        print_document(upgrade, upgrade_section(upgrade), form, upgrade_rows(upgrade))
    if not upgrade.baselines:
        hint = "`onnxlab check MODEL --name NAME` on the target branch makes one."
        print_error("The project has no baseline to compare.", hint)
    raise typer.Exit(status)
