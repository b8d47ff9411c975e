"""Reads YAML with only JSON's types, which is what the manual promises of a spec file.

No library's loader does that. PyYAML's and ruamel.yaml's both read the shape `0x3` as 3, and the
server reads specs from anyone: a few lines of `<<` keys take ruamel.yaml exponential time. PyYAML's
also read `1:30` as 90 and an input called `no` as false, and keep the last of two equal keys.
"""

import json
import re
from typing import Any

import yaml

MAX_VALUES = 100_000
"""With aliases expanded, since a few lines of them can stand for billions of values."""

_JSON_SCALAR = re.compile(r"null|true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+]?[0-9]+)?")


def _scalar(node: yaml.ScalarNode) -> Any:
    if node.style:
        return node.value
    text = "null" if node.value in ("", "~") else node.value.lower()
    return json.loads(text) if _JSON_SCALAR.fullmatch(text) else node.value


def _refuse(node: yaml.Node, problem: str) -> ValueError:
    return ValueError(f"{problem} (line {node.start_mark.line + 1})")


class _Builder:
    def __init__(self) -> None:
        self._values = 0

    def build(self, node: yaml.Node) -> Any:
        self._values += 1
        if self._values > MAX_VALUES:
            raise _refuse(node, f"its aliases stand for more than {MAX_VALUES:,} values")
        if isinstance(node, yaml.ScalarNode):
            return _scalar(node)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item) for item in node.value]
        found: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _refuse(key, "a key must be a name")
            if key.value in found:
                raise _refuse(key, f"the key {key.value!r} is given twice")
            found[key.value] = self.build(value)
        return found


def read_yaml(text: str) -> Any:
    """Raises a ValueError that names the line."""
    try:
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        steps = [(error.context, error.context_mark), (error.problem, error.problem_mark)]
        said = [f"{what} (line {mark.line + 1})" for what, mark in steps if what and mark]
        raise ValueError(", ".join(said)) from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ValueError(f"{error.reason} (line {line})") from error
    return root and _Builder().build(root)
