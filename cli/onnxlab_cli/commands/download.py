from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxlab.errors import InputError, NotFoundError, choices_hint, listing
from onnxlab_cli.flags.options import option

if TYPE_CHECKING:
    from onnxlab.remote.client import Client
    from onnxlab.schema.manifest import FileRef, Manifest
    from onnxlab.schema.runs import Run


def _variant_id(run: "Run", kind: str) -> str:
    every = [(job.host, each) for job in run.jobs for each in job.variants]
    found = [(host, each) for host, each in every if each.kind == kind]
    if not found:
        kinds = dict.fromkeys(each.kind for _, each in every)
        hint = choices_hint(kind, kinds, "variants") if kinds else "`bench --variants` builds them."
        message = f"The run {run.id} has no variant {kind!r}{'' if run.ended else ' yet'}."
        raise NotFoundError("unknown_variant", message, hint)
    kept = {each.manifest.id: host for host, each in found if each.manifest}
    if len(kept) > 1:
        ids = listing(f"{model} (on {host})" for model, host in kept.items())
        message = f"The hosts of the run {run.id} built different {kind} variants."
        raise InputError("ambiguous_variant", message, f"Give a model's id: {ids}.")
    if not kept:
        why = next(filter(None, [found[0][1].error, *reversed(found[0][1].warnings)]), None)
        message = f"The lab has no files of the variant {kind}. {why.message if why else ''}"
        raise NotFoundError("unknown_variant", message.strip(), why.hint if why else "")
    return next(iter(kept))


def _model_id(client: "Client", source: str, kind: str | None) -> str:
    if not source.startswith("sha256:"):
        run = client.get(source)
        return _variant_id(run, kind.strip().lower()) if kind else run.model.id
    if kind:
        message = "--variant picks from a run, and a model's id was given."
        raise InputError("bad_flags", message, "Give the run's id, or the variant's own alone.")
    return source


def _lacking(manifest: "Manifest", folder: Path, force: bool) -> dict[str, "FileRef"]:
    from onnxlab.schema.manifest import file_ref

    there = {name: file_ref(folder / name) for name in manifest.files if (folder / name).exists()}
    if not force and (others := [name for name in there if there[name] != manifest.files[name]]):
        message = f"{folder} has other files under the model's names: {listing(others, 5)}."
        raise InputError("file_exists", message, "Give another --output, or --force.")
    return {name: ref for name, ref in manifest.files.items() if there.get(name) != ref}


def download(
    source: Annotated[
        str, typer.Argument(metavar="RUN|MODEL", help="A run's id, or a model's (sha256:...).")
    ],
    variant: Annotated[
        str | None, option("KIND", "One that the run built. Default: the run's own model.")
    ] = None,
    output: Annotated[
        Path, option("FOLDER", "Default: the current one.", "--output", "-o")
    ] = Path(),
    force: Annotated[bool, typer.Option("--force", help="Replace files that differ.")] = False,
) -> None:
    """Write a model or a variant to a folder, and print the path to measure it by."""
    from onnxlab.remote.client import path
    from onnxlab.remote.downloading import fetch
    from onnxlab.schema.manifest import Manifest
    from onnxlab.schema.wording import printable
    from onnxlab_cli.server.finding import lab_client

    folder = output.expanduser()
    with lab_client() as client:
        model_id = _model_id(client, source, variant)
        manifest = client.lab.ask(Manifest, "GET", path("models", model_id, "manifest"))
        try:
            for name, ref in _lacking(manifest, folder, force).items():
                fetch(client, model_id, ref, folder / name)
        except OSError as error:
            message = f"Cannot write {error.filename or folder}: {error.strerror}."
            raise InputError("unwritable_file", message, "--output takes a folder.") from error
    print(printable(str(folder if manifest.parts else folder / manifest.graph)))
