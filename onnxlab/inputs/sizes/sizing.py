"""Gives every free axis a size, and the reason for it."""

import ast
import contextlib
import math
import operator
from collections.abc import Callable, Mapping
from typing import NamedTuple

from onnxlab.inputs.overrides import GIVEN, GivenInputs
from onnxlab.inputs.scan.graph_scan import Axis, SizeSymbol
from onnxlab.inputs.scan.roles import IDS_IN_A_BAG, USUAL_SIZES, AxisRole
from onnxlab.inputs.sizes.phases import Phase, given_size

_LONGEST_FORMULA = 200
_BINARY: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}
_ROUNDINGS = {"floor": math.floor, "ceil": math.ceil, "ceiling": math.ceil}


class Size(NamedTuple):
    """The size of an axis, with the reason that the plan shows for it."""

    value: int
    reason: str
    guessed: bool = False
    broadcast: bool = False
    """Whether the size is 1 because the model expands the axis to the size that it works at."""


class Sizing:
    """The size of every axis in one phase.

    What the user gave comes first, then what the search has `changed`, and then the usual sizes.
    """

    def __init__(
        self, phase: Phase, given: GivenInputs, changed: Mapping[SizeSymbol, Size]
    ) -> None:
        self._phase = phase
        self._given = given
        self._symbols = phase.scan.symbols
        self._sizes: dict[SizeSymbol, Size] = {}
        self._symbol_of = {axis: symbol for symbol in self._symbols for axis in symbol.axes}
        for symbol in self._symbols:
            sizes = (given_size(given, axis) for axis in symbol.axes)
            if (size := next((size for size in sizes if size is not None), None)) is not None:
                self._sizes[symbol] = Size(size, GIVEN)
        self.fixed = frozenset(self._sizes)
        """The symbols whose sizes the user gave, which no search may change."""
        self._given_by_role = {s.role: size.value for s, size in reversed(self._sizes.items())}
        self._sizes |= changed
        rest = [symbol for symbol in self._symbols if symbol not in self._sizes]
        for symbol in rest:
            self._sizes[symbol] = self._usual(symbol)
        self._by_role = {s.role: self._sizes[s].value for s in reversed(self._symbols)}
        self._derive(rest)

    def _derive(self, symbols: list[SizeSymbol]) -> None:
        """Replace those of the symbols' sizes that follow from other sizes."""
        named = {str(symbol): size.value for symbol, size in self._sizes.items()}
        for symbol in symbols:
            if symbol.role == "total":
                self._sizes[symbol] = Size(self.past + self.new, USUAL_SIZES["total"].reason)
            elif symbol.role == "bagged" and "bags" in self._by_role:
                ids = IDS_IN_A_BAG * self._by_role["bags"]
                self._sizes[symbol] = Size(ids, USUAL_SIZES["bagged"].reason, guessed=True)
            elif symbol.role not in ("past", "new", "features") and (
                size := evaluate_formula(str(symbol.axes[0].dim), named)
            ):
                self._sizes[symbol] = Size(size, "as its name says", guessed=True)

    def of_symbol(self, symbol: SizeSymbol) -> Size:
        return self._sizes[symbol]

    def of(self, axis: Axis) -> Size:
        if isinstance(axis.dim, int):
            return Size(axis.dim, "fixed by the model")
        size = given_size(self._given, axis)
        return self._sizes[self._symbol_of[axis]] if size is None else Size(size, GIVEN)

    def role(self, axis: Axis) -> AxisRole | None:
        return self._symbol_of[axis].role if axis.free else None

    @property
    def past(self) -> int:
        """How many tokens a decoder's cache holds."""
        return self._by_role.get("past", self._phase.cached)

    @property
    def new(self) -> int:
        """How many new tokens a decoder is given."""
        return self.of(self._phase.tokens).value if self._phase.tokens else 1

    def _usual(self, symbol: SizeSymbol) -> Size:
        """Choose a size from the graph, like axes, the phase, the metadata or else the role."""
        role, demand = symbol.role, symbol.demand
        if demand and demand.kind == "exactly":
            return Size(demand.size, f"{demand.operator} needs it")
        if demand:
            return Size(demand.size, f"{demand.operator} reads that many", guessed=True)
        if role == "total":
            return Size(0, "")  # `_derive` works it out, from the other sizes.
        if (size := self._given_by_role.get(role)) is not None:
            return Size(size, "as given for a like axis", guessed=True)
        if role in self._phase.sizes:
            return Size(*self._phase.sizes[role])
        if role in ("past", "new") and (total := self._given_by_role.get("total")) is not None:
            other: AxisRole = "new" if role == "past" else "past"
            taken = self._given_by_role.get(other)
            if taken is None:
                taken = self._phase.sizes[other][0] if other in self._phase.sizes else self.new
            return Size(max(0, total - taken), "the rest of the given total")
        if symbol.stated:
            return Size(symbol.stated, "as the model's metadata says")
        return Size(
            USUAL_SIZES[role].sizes[0], symbol.reason or USUAL_SIZES[role].reason, guessed=True
        )


def _evaluate_tree(tree: ast.expr, sizes: Mapping[str, int]) -> float:
    """Evaluate arithmetic on sizes. Anything else raises ValueError or KeyError."""
    match tree:
        case ast.Constant(int(number) | float(number)):
            return number
        case ast.Name(name):
            return sizes[name]
        case ast.BinOp(left, op, right):
            return _BINARY[type(op)](_evaluate_tree(left, sizes), _evaluate_tree(right, sizes))
        case ast.Call(ast.Name(name), [argument]):
            return _ROUNDINGS[name](_evaluate_tree(argument, sizes))
    raise ValueError


def evaluate_formula(name: str, sizes: Mapping[str, int]) -> int | None:
    """Return the size of an axis whose name is a formula over other axes, such as `height // 8`.

    None unless the name is a formula over these sizes, with a positive result.
    """
    if len(name) > _LONGEST_FORMULA or name.isidentifier():
        return None
    with contextlib.suppress(SyntaxError, ValueError, KeyError, ArithmeticError):
        if (size := int(_evaluate_tree(ast.parse(name.strip(), mode="eval").body, sizes))) > 0:
            return size
    return None
