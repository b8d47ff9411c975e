"""Checks an upload before anything is queued. The files are untrusted, so run it in the sandbox."""

import posixpath
from collections import defaultdict
from collections.abc import Collection
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from onnxlab.errors import InputError, listing
from onnxlab.model.choose import NamedFile
from onnxlab.model.gather import gather, gather_parts, only_model
from onnxlab.model.outline import Locate


def _match(sent: list[NamedFile], folder: str, locations: Collection[str]) -> dict[str, Path]:
    """Match the uploaded files to the paths of the external data that the graph names.

    A file matches by its whole name, or else by its base name, which is all that curl and browsers
    send.
    """
    by_name: dict[str, list[Path]] = defaultdict(list)
    for name, path in sent:
        beside = not folder or name.startswith(f"{folder}/")
        by_name[name.removeprefix(f"{folder}/") if beside else f"/{name}"].append(path)
    found = {each: by_name.pop(each)[0] for each in locations if len(by_name[each]) == 1}
    offered: dict[str, list[Path]] = defaultdict(list)
    wanted: dict[str, list[str]] = defaultdict(list)
    for name, paths in by_name.items():
        offered[posixpath.basename(name)] += paths
    for location in (each for each in locations if each not in found):
        wanted[posixpath.basename(location)].append(location)
    for base, places in wanted.items():
        if len(offered[base]) == len(places) == 1:
            found[places[0]] = offered[base][0]
        elif offered[base]:
            message = f"It is not clear which file named {base} is meant for {listing(places)}."
            hint = f"Give each its whole name, as in -F 'data=@FILE;filename={places[0]}'."
            raise InputError("ambiguous_weights", message, hint)
    return found


def _named(files: list[list[str]]) -> list[NamedFile]:
    return [(posixpath.normpath(name.replace("\\", "/")), Path(path)) for name, path in files]


def validate(
    model: list[list[str]], data: list[list[str]], scratch: str, max_bytes: int
) -> dict[str, Any]:
    """Check an upload, and return its signature, its graph's name and the path of each file it
    uses.

    Each file is given as a name and a path. The graph, or an archive that holds it, is among
    `model`.
    """
    offered, hint = _named(model), "Send one at a time, with its weights in the field 'data'."
    sent = [*offered, *_named(data)]

    def locate_for(graph: NamedFile) -> Locate:
        return partial(
            _match, [file for file in sent if file != graph], posixpath.dirname(graph[0])
        )

    folder = posixpath.commonpath([f"/{name}" for name, _ in offered]).strip("/")
    place = folder if len(offered) > 1 else ""
    if found := gather_parts(sent, place, locate_for, Path(scratch)):
        found = replace(found, name=found.name or " + ".join(found.parts))
    else:
        graph = offered[0] if len(offered) == 1 else only_model(offered, "The upload", hint)
        found = gather(graph[1], graph[0], locate_for(graph), Path(scratch), max_bytes)
    return {
        "parts": found.parts,
        "name": found.name,
        "signature": [asdict(each) for each in found.outline.inputs],
        "graph": found.graph,
        "files": {name: str(path.resolve()) for name, path in found.files.items()},
    }
