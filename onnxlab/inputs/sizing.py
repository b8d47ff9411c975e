"""Gives every free axis a size."""

from collections.abc import Mapping
from typing import NamedTuple

from onnxlab.inputs.formulas import evaluate
from onnxlab.inputs.graph_scan import Axis, Symbol
from onnxlab.inputs.overrides import Given
from onnxlab.inputs.phases import Phase, given_size
from onnxlab.inputs.roles import IDS_IN_A_BAG, USUAL, AxisRole


class Size(NamedTuple):
    value: int
    reason: str
    guessed: bool = False
    broadcast: bool = False
    """It is 1, and the model expands it to the size that it works at."""


class Sizing:
    """`changed` holds the sizes that the search has put in place of the usual ones."""

    def __init__(self, phase: Phase, given: Given, changed: Mapping[Symbol, Size]) -> None:
        self._phase = phase
        self._given = given
        self._symbols = phase.survey.symbols
        self._sizes: dict[Symbol, Size] = {}
        self._symbol_of = {axis: symbol for symbol in self._symbols for axis in symbol.axes}
        for symbol in self._symbols:
            sizes = (given_size(given, axis) for axis in symbol.axes)
            if (size := next((size for size in sizes if size is not None), None)) is not None:
                self._sizes[symbol] = Size(size, "given")
        self.fixed = frozenset(self._sizes)
        self._given_by_role = {s.role: size.value for s, size in reversed(self._sizes.items())}
        self._sizes |= changed
        rest = [symbol for symbol in self._symbols if symbol not in self._sizes]
        for symbol in rest:
            self._sizes[symbol] = self._usual(symbol)
        self._by_role = {s.role: self._sizes[s].value for s in reversed(self._symbols)}
        named = {str(symbol): size.value for symbol, size in self._sizes.items()}
        for symbol in rest:
            if symbol.role == "total":
                self._sizes[symbol] = Size(self.past + self.new, USUAL["total"].reason)
            elif symbol.role == "bagged" and "bags" in self._by_role:
                ids = IDS_IN_A_BAG * self._by_role["bags"]
                self._sizes[symbol] = Size(ids, USUAL["bagged"].reason, guessed=True)
            elif symbol.role not in ("past", "new", "features") and (
                size := evaluate(str(symbol.axes[0].dim), named)
            ):
                self._sizes[symbol] = Size(size, "as its name says", guessed=True)

    def of_symbol(self, symbol: Symbol) -> Size:
        return self._sizes[symbol]

    def of(self, axis: Axis) -> Size:
        if isinstance(axis.dim, int):
            return Size(axis.dim, "fixed by the model")
        size = given_size(self._given, axis)
        return self._sizes[self._symbol_of[axis]] if size is None else Size(size, "given")

    def role(self, axis: Axis) -> AxisRole | None:
        return self._symbol_of[axis].role if axis.free else None

    @property
    def past(self) -> int:
        return self._by_role.get("past", self._phase.cached)

    @property
    def new(self) -> int:
        return self.of(self._phase.tokens).value if self._phase.tokens else 1

    def _usual(self, symbol: Symbol) -> Size:
        role, demand = symbol.role, symbol.demand
        if demand and demand.kind == "exactly":
            return Size(demand.size, f"{demand.node} needs it")
        if demand:
            return Size(demand.size, f"{demand.node} reads that many", guessed=True)
        if role == "total":
            return Size(0, "")  # It is worked out last.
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
        return Size(USUAL[role].sizes[0], symbol.reason or USUAL[role].reason, guessed=True)
