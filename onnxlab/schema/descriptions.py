"""Puts the docstrings of a class's fields into its JSON schema, and so into the OpenAPI document.

Pydantic's `use_attribute_docstrings` does the same, but reads the source when a class is defined,
which makes importing the documents take half as long again in every process.
"""

import ast
import functools
import inspect
import itertools
from typing import Any


@functools.cache
def _own_descriptions(cls: Any) -> dict[str, str]:
    (definition,) = ast.parse(inspect.getsource(cls)).body
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for pair in itertools.pairwise(definition.body):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = " ".join(text.split())
    return found


def field_descriptions(cls: type) -> dict[str, str]:
    """Return the docstring of each field of a class, inherited ones included."""
    bases: list[Any] = [each for each in reversed(cls.__mro__) if issubclass(each, Described)]
    return {name: text for base in bases for name, text in _own_descriptions(base).items()}


class Described:
    """A base for classes whose fields are described by the docstrings that follow them."""

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: Any) -> dict[str, Any]:
        schema: dict[str, Any] = handler(core_schema)
        properties = handler.resolve_ref_schema(schema).get("properties", {})
        for name, text in field_descriptions(cls).items():
            if name in properties:
                properties[name].setdefault("description", text)
        return schema
