"""What programs may rely on, as a set of facts. `make contract` records today's."""

import functools
import inspect
import json
import sys
from pathlib import Path
from unittest.mock import Mock

import typer
from fastapi.routing import iter_route_contexts

import onnxlab
from onnxlab.report.formats import FORMATS
from onnxlab_api.app import create_app
from onnxlab_cli import exits
from onnxlab_cli.flags.options import Format
from onnxlab_cli.main import app
from onnxlab_cli.settings import Settings
from onnxlab_dashboards.site import add_pages

OPENAPI = Path(__file__).parents[2] / "docs/openapi.json"
OTHERS = Path(__file__).with_name("surface.txt")


def _fields(schema, place, known, within=()):
    """By their place and not by their schema's name, which no program sees."""
    if reference := schema.get("$ref"):
        if reference not in within:
            yield from _fields(known[reference.split("/")[-1]], place, known, (*within, reference))
        return
    if kind := schema.get("type"):
        yield f"{place}: {kind}"
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"{place} = {value}"
    for name, each in schema.get("properties", {}).items():
        yield f"{place}.{name}"
        yield from [f"{place}.{name} may be left out"] * (name not in schema.get("required", ()))
        yield from _fields(each, f"{place}.{name}", known, within)
    for each in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from _fields(each, place, known, within)
    for each in (schema.get("items"), schema.get("additionalProperties")):
        yield from _fields(each, f"{place}[]", known, within) if isinstance(each, dict) else ()


def api_facts(document):
    known = document["components"]["schemas"]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield (route := f"{method.upper()} {path}")
            for each in operation.get("parameters", ()):
                yield from _fields(each["schema"], f"{route} {each['in']} {each['name']}", known)
                yield from [f"{route} needs no {each['name']}"] * (not each["required"])
            bodies = {"takes": operation.get("requestBody", {}), **operation["responses"]}
            for name, body in bodies.items():
                yield from [f"{route} {name}"] * bool(body)
                for media_type, content in body.get("content", {}).items():
                    yield (place := f"{route} {name} {media_type}")
                    yield from _fields(content.get("schema", {}), place, known)


def _commands(command, words):
    yield words
    arguments = (each for each in command.params if each.param_type_name == "argument")
    yield from (f"{words} argument {number}" for number, _ in enumerate(arguments, 1))
    for each in command.params:
        flags = [*each.opts, *each.secondary_opts] if each.param_type_name == "option" else []
        yield from (f"{words} {flag}" for flag in flags)
    for name, each in getattr(command, "commands", {}).items():
        yield from _commands(each, f"{words} {name}")


@functools.cache
def openapi():
    """Return the OpenAPI document. It is shared, so copy it before changing it."""
    return json.loads(json.dumps(create_app(Mock(), exposed=False).openapi()))


def _pages():
    add_pages(application := create_app(Mock(), exposed=False))
    for route in iter_route_contexts(application.routes):
        if "GET" in (route.methods or ()) and not route.path.startswith("/api/"):
            yield f"page {route.path}"


def other_facts():
    yield from _commands(typer.main.get_command(app), "onnxlab")
    yield from _pages()
    yield from (f"exit status {n}: {name}" for name, n in vars(exits).items() if type(n) is int)
    yield from (f"format {name}" for name in (*FORMATS, *Format))
    yield from (f"setting ONNXLAB_{name.upper()}" for name in Settings.model_fields)
    for name in onnxlab.__all__:
        for each in inspect.signature(getattr(onnxlab, name)).parameters.values():
            yield f"onnxlab.{name}({each.name}: {each.kind.description})"


def recorded():
    return {*api_facts(json.loads(OPENAPI.read_text())), *OTHERS.read_text().splitlines()}


def current():
    return {*api_facts(openapi()), *other_facts()}


if __name__ == "__main__":
    if OPENAPI.exists() and (lost := recorded() - current()):
        sys.exit("This would break programs:\n" + "\n".join(sorted(lost)[:50]))
    OPENAPI.write_text(json.dumps(openapi(), indent=1) + "\n")
    OTHERS.write_text("\n".join(sorted({*other_facts()})) + "\n")
