from typing import Annotated

import typer

from onnxlab_cli.flags.options import Format, FormatOption, option


def audit(
    project: Annotated[str | None, option("NAME", "Default: all that you manage.")] = None,
    action: Annotated[
        str | None, option("KIND", "Such as accepted, pinned, policy_changed or token_made.")
    ] = None,
    subject: Annotated[str | None, option("NAME", "A model's name, or a token's id.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="How many to list.")] = 50,
    before: Annotated[int | None, option("ENTRY", "List older ones.")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """List who accepted, pinned, changed a policy or made a token, the newest first."""
    from onnxlab.report.lab.access import audit_section
    from onnxlab.schema.audit import AuditQuery
    from onnxlab.schema.given import from_flags
    from onnxlab_cli.administration import administration
    from onnxlab_cli.output import print_document

    wanted = {"project": project, "action": action, "subject": subject}
    asked = from_flags(AuditQuery, wanted | {"limit": limit, "before": before})
    with administration() as ring:
        page = ring.audit(asked)
    print_document(page, audit_section(page), form)
