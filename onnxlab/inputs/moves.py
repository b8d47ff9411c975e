"""What to try next after a draft has failed, the likeliest remedy first."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from onnxlab.inputs.clues import quantities, suggested_sizes
from onnxlab.inputs.dataflow import Node
from onnxlab.inputs.draft import Draft
from onnxlab.inputs.fitting import Fitting
from onnxlab.inputs.graph_scan import Input, Symbol
from onnxlab.inputs.roles import TIMED, USUAL, AxisRole
from onnxlab.inputs.sizing import Size

_ABOUT_VALUES = re.compile(r"ind(ex|ices)|bound|range|zero|positive|negative|value", re.IGNORECASE)
_MOST_CLUES = 8
_MOST_OPTIONS = 10
_LAST_RESORT = (4, 3, 2, 1)
_LARGEST_SIDE = 2048
_LARGEST_BATCH = 1024


class Moves:
    """`suspects` names the inputs on which the failure depends."""

    def __init__(self, draft: Draft, suspects: set[str], why: str, message: str = "") -> None:
        self._draft = draft
        self._why = why
        self._message = message
        survey = draft.phase.survey
        self._suspects = [owner for name, owner in survey.inputs.items() if name in suspects]
        by_role: dict[AxisRole, list[Symbol]] = {}
        for symbol in sorted(survey.symbols, key=lambda symbol: symbol.role == "batch"):
            pinned = symbol.role == "new" and "new" in draft.phase.sizes
            if symbol not in draft.sizing.fixed and not pinned:
                by_role.setdefault(symbol.role, []).append(symbol)

        # Positions and lengths follow from sizes, those of other inputs too.
        fed = (each for each in draft.scenario.inputs if each.name in suspects)
        follow = any(
            each.values.kind in ("ramp", "constant") and "int" in each.dtype for each in fed
        )

        def suspect(symbols: list[Symbol]) -> bool:
            if follow and symbols[0].role in TIMED:
                return True
            return any(axis.input in suspects for symbol in symbols for axis in symbol.axes)

        self._groups = [group for group in by_role.values() if suspect(group)]
        singles = ([symbol] for group in self._groups if len(group) > 1 for symbol in group)
        self._singles = [one for one in singles if suspect(one) and one[0].role != "past"]

    def all(self, node: Node | None) -> Iterator[Draft]:
        """`node` is the one that failed."""
        if node:
            yield from self._broadcast(node)
            fitting = Fitting(self._draft, node)
            for symbols in self._groups:
                if symbols[0].role != "batch":
                    yield from fitting.drafts(symbols)
            yield from fitting.matched([each for group in self._groups for each in group])
        yield from self.from_message(only_if_named=True)
        if _ABOUT_VALUES.search(self._message):
            yield from self.other_values()
        yield from self._usual_sizes(self._groups)
        yield from self.from_message()
        yield from self.other_values()
        yield from self._usual_sizes(self._singles)
        for symbols in (*self._singles, *self._groups):
            if symbols[0].role not in ("new", "past"):
                yield from self._resized(symbols, _LAST_RESORT)

    def from_message(self, *, only_if_named: bool = False) -> Iterator[Draft]:
        """A message that names neither the axis's size nor a limit may be about another axis."""
        numbers = quantities(self._message)
        for symbols in (*self._groups, *self._singles):
            role = symbols[0].role
            if role in self._draft.phase.sizes or role == "total":
                continue
            size = self._size(symbols)
            named = {size, size + 1} & {*numbers} or "inclusive range" in self._message
            if only_if_named and not named:
                continue
            sides = max(Counter(axis.input for each in symbols for axis in each.axes).values())
            sizes = suggested_sizes(size, numbers, sides)
            if sides > 1 or role == "batch":
                largest = _LARGEST_SIDE if sides > 1 else _LARGEST_BATCH
                sizes = [each for each in sizes if each <= largest]
            if role != "batch" or not self._groups[1:]:
                yield from self._resized(symbols, sizes[:_MOST_CLUES])

    def other_values(self) -> Iterator[Draft]:
        draft = self._draft
        open_ = [owner for owner in self._suspects if len(draft.options(owner)) > 1]
        # Tensors of plain numbers, such as a decoder's many caches, change together.
        plain = [owner for owner in open_ if owner.is_float and len(owner.axes) > 1]
        steering = [owner for owner in open_ if owner not in plain]
        sets: list[list[Input]] = [[owner] for owner in steering]
        sets += [plain, steering, *([owner] for owner in plain[:_MOST_OPTIONS])]
        for owners in filter(None, sets):
            most = max(len(draft.options(owner)) for owner in owners)
            for number in range(min(most, _MOST_OPTIONS)):
                yield draft.refilled(owners, number, self._why)

    def _broadcast(self, node: Node) -> Iterator[Draft]:
        """An input that is expanded to fit, such as a first frame's state, fits at size 1."""
        symbols = (symbol for group in self._groups for symbol in group)
        own = [s for s in symbols if all(axis.input == node.operand(0) for axis in s.axes)]
        if node.op == "Expand" and own:
            yield self._draft.resized(own, Size(1, f"{node} expands it", True, broadcast=True))

    def _size(self, symbols: list[Symbol]) -> int:
        return self._draft.sizing.of_symbol(symbols[0]).value

    def _usual_sizes(self, knobs: list[list[Symbol]]) -> Iterator[Draft]:
        sizing = self._draft.sizing
        for symbols in knobs:
            role = symbols[0].role
            sizes: Iterable[int] = USUAL[role].sizes
            if role in self._draft.phase.sizes:
                sizes = [1]  # Not every operator takes an empty cache.
            elif role == "total":
                sizes = [sizing.new, sizing.past, *quantities(self._message)]
            elif role == "batch":
                sizes = [*sizes, *(n for n in quantities(self._message) if n <= _LARGEST_BATCH)]
            yield from self._resized(symbols, sizes)

    def _resized(self, symbols: list[Symbol], sizes: Iterable[int]) -> Iterator[Draft]:
        reason = f"found by trial, as {self._why} at {self._size(symbols)}"
        for size in sizes:
            yield self._draft.resized(symbols, Size(size, reason, guessed=True))
