"""Axis names that are arithmetic on other axes' names, such as `height // 8`."""

import ast
import contextlib
import math
import operator
from collections.abc import Callable, Mapping

_LONGEST = 200
_BINARY: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}
_ROUNDINGS = {"floor": math.floor, "ceil": math.ceil, "ceiling": math.ceil}


def _value(tree: ast.expr, sizes: Mapping[str, int]) -> float:
    match tree:
        case ast.Constant(int(number) | float(number)):
            return number
        case ast.Name(name):
            return sizes[name]
        case ast.BinOp(left, op, right):
            return _BINARY[type(op)](_value(left, sizes), _value(right, sizes))
        case ast.Call(ast.Name(name), [argument]):
            return _ROUNDINGS[name](_value(argument, sizes))
    raise ValueError


def evaluate(name: str, sizes: Mapping[str, int]) -> int | None:
    """None unless the name is a formula over these sizes, with a positive result."""
    if len(name) > _LONGEST or name.isidentifier():
        return None
    with contextlib.suppress(SyntaxError, ValueError, KeyError, ArithmeticError):
        if (size := int(_value(ast.parse(name.strip(), mode="eval").body, sizes))) > 0:
            return size
    return None
