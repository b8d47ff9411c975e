"""Proposes what to try after a trial has failed, the likeliest remedy first."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from onnxlab.inputs.scan.dataflow import describe
from onnxlab.inputs.scan.graph_scan import ScannedInput, SizeSymbol
from onnxlab.inputs.scan.roles import TIME_ROLES, USUAL_SIZES, AxisRole
from onnxlab.inputs.sizes.sizing import Size
from onnxlab.inputs.trials.proposal import Proposal
from onnxlab.inputs.trials.shape_fitting import ShapeFitter
from onnxlab.model.graph import Node

_ABOUT_VALUES = re.compile(r"ind(ex|ices)|bound|range|zero|positive|negative|value", re.IGNORECASE)
_MAX_SUGGESTED = 8
_MAX_FILLINGS = 10
_LAST_RESORT = (4, 3, 2, 1)
_LARGEST_SIDE = 2048
_LARGEST_BATCH = 1024
_SHAPE = re.compile(r"[{\[(]\s*-?\d+(?:\s*,\s*-?\d+)+\s*[}\])]")
_NUMBER = re.compile(r"(?<![\w.])\d+(?![\w]|\.\d)")
_MAX_NUMBERS = 6
_MIN_SUGGESTED = 4
"""Smaller numbers in a message are mostly ranks and axes, and such sizes mean little."""
_LARGEST_SUGGESTED = 2**22


class Remedies:
    """The proposals that may mend one failure.

    `suspects` names the inputs on which the failure depends, `why` is the reason that a plan will
    give for a change, and `message` is onnxruntime's error.
    """

    def __init__(self, proposal: Proposal, suspects: set[str], why: str, message: str = "") -> None:
        self._proposal = proposal
        self._why = why
        self._message = message
        scan = proposal.scan
        self._suspects = [input_ for name, input_ in scan.inputs.items() if name in suspects]
        by_role: dict[AxisRole, list[SizeSymbol]] = {}
        for symbol in sorted(scan.symbols, key=lambda symbol: symbol.role == "batch"):
            pinned = symbol.role == "new" and "new" in proposal.phase.sizes
            if symbol not in proposal.sizing.fixed and not pinned:
                by_role.setdefault(symbol.role, []).append(symbol)

        # Positions and lengths follow from sizes, those of other inputs too.
        fed = (each for each in proposal.scenario.inputs if each.name in suspects)
        follow = any(
            each.values.kind in ("ramp", "constant") and "int" in each.dtype for each in fed
        )

        def suspect(symbols: list[SizeSymbol]) -> bool:
            if follow and symbols[0].role in TIME_ROLES:
                return True
            return any(axis.input in suspects for symbol in symbols for axis in symbol.axes)

        self._groups = [group for group in by_role.values() if suspect(group)]
        """The suspect symbols by role. Those of a group, such as two sides, change together."""
        singles = ([symbol] for group in self._groups if len(group) > 1 for symbol in group)
        self._singles = [one for one in singles if suspect(one) and one[0].role != "past"]

    def all(self, node: Node | None) -> Iterator[Proposal]:
        """Yield every remedy. `node` is the one that failed, if it is known."""
        if node:
            yield from self._broadcast(node)
            fitter = ShapeFitter(self._proposal, node)
            for symbols in self._groups:
                if symbols[0].role != "batch":
                    yield from fitter.fit_weights(symbols)
            yield from fitter.match_operands([each for group in self._groups for each in group])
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

    def from_message(self, *, only_if_named: bool = False) -> Iterator[Proposal]:
        """Yield the sizes that the numbers in the error message suggest.

        With `only_if_named`, the message must name the axis's size or a limit, since it may
        otherwise be about another axis.
        """
        numbers = _numbers_in(self._message)
        for symbols in (*self._groups, *self._singles):
            role = symbols[0].role
            if role in self._proposal.phase.sizes or role == "total":
                continue
            size = self._size(symbols)
            named = {size, size + 1} & {*numbers} or "inclusive range" in self._message
            if only_if_named and not named:
                continue
            sides = max(Counter(axis.input for each in symbols for axis in each.axes).values())
            sizes = _suggested_sizes(size, numbers, sides)
            if sides > 1 or role == "batch":
                largest = _LARGEST_SIDE if sides > 1 else _LARGEST_BATCH
                sizes = [each for each in sizes if each <= largest]
            if role != "batch" or not self._groups[1:]:
                yield from self._resized(symbols, sizes[:_MAX_SUGGESTED])

    def other_values(self) -> Iterator[Proposal]:
        """Yield the suspect inputs' other fillings, one input at a time and then together."""
        proposal = self._proposal
        changeable = [input_ for input_ in self._suspects if len(proposal.fillings(input_)) > 1]
        # Tensors of plain numbers, such as a decoder's many caches, change together.
        plain = [input_ for input_ in changeable if input_.is_float and len(input_.axes) > 1]
        controlling = [input_ for input_ in changeable if input_ not in plain]
        sets: list[list[ScannedInput]] = [[input_] for input_ in controlling]
        sets += [plain, controlling, *([input_] for input_ in plain[:_MAX_FILLINGS])]
        for inputs in filter(None, sets):
            most = max(len(proposal.fillings(input_)) for input_ in inputs)
            for number in range(min(most, _MAX_FILLINGS)):
                yield proposal.refilled(inputs, number, self._why)

    def _broadcast(self, node: Node) -> Iterator[Proposal]:
        """Try size 1 for an input that the node expands, such as a first frame's state."""
        symbols = (symbol for group in self._groups for symbol in group)
        inputs = self._proposal.flow.inputs
        own = [s for s in symbols if all(inputs[axis.input] is node.input(0) for axis in s.axes)]
        if node.op_type == "Expand" and own:
            yield self._proposal.resized(
                own, Size(1, f"{describe(node)} expands it", True, broadcast=True)
            )

    def _size(self, symbols: list[SizeSymbol]) -> int:
        return self._proposal.sizing.of_symbol(symbols[0]).value

    def _usual_sizes(self, groups: list[list[SizeSymbol]]) -> Iterator[Proposal]:
        """Yield the other sizes that are usual for each group's role."""
        sizing = self._proposal.sizing
        for symbols in groups:
            role = symbols[0].role
            sizes: Iterable[int] = USUAL_SIZES[role].sizes
            if role in self._proposal.phase.sizes:
                sizes = [1]  # Not every operator takes an empty cache.
            elif role == "total":
                sizes = [sizing.new, sizing.past, *_numbers_in(self._message)]
            elif role == "batch":
                sizes = [*sizes, *(n for n in _numbers_in(self._message) if n <= _LARGEST_BATCH)]
            yield from self._resized(symbols, sizes)

    def _resized(self, symbols: list[SizeSymbol], sizes: Iterable[int]) -> Iterator[Proposal]:
        reason = f"found by trial, as {self._why} at {self._size(symbols)}"
        for size in sizes:
            yield self._proposal.resized(symbols, Size(size, reason, guessed=True))


def _numbers_in(message: str) -> list[int]:
    """Return the numbers in an error message and its shapes' element counts, the largest first."""
    found = {int(number) for number in _NUMBER.findall(message) if len(number) < 12}
    for shape in _SHAPE.findall(message):
        if not re.search(rf"range\W*{re.escape(shape)}", message):
            found.add(math.prod(int(size) for size in re.findall(r"(?<![-\d])[1-9]\d*", shape)))
    return sorted((each for each in found if each > 1), reverse=True)[:_MAX_NUMBERS]


def _derived_sizes(size: int, numbers: list[int], axes: int) -> Iterator[float]:
    """Yield the sizes that would turn one number of the message into another."""
    pairs = list(itertools.permutations(numbers, 2))
    pairs.sort(key=lambda pair: pair[0] != size)
    if size in numbers or axes == 1:
        yield from numbers
    for have, want in pairs:
        yield size * (want / have) ** (1 / axes)
    for have, want in pairs:
        if axes > 1:  # Patches and one class token.
            yield size * ((want - 1) / (have - 1)) ** (1 / axes)
        yield size + want - have
    yield from (want * math.ceil(size / want) for want in numbers)
    yield from (number - 1 for number in numbers if number < size)


def _suggested_sizes(size: int, numbers: list[int], axes: int) -> list[int]:
    """Return the sizes that a message's numbers suggest, the likeliest first.

    They are for `axes` sides of one input, which change together and are now `size` long.
    """
    whole = (
        round(each)
        for each in _derived_sizes(size, numbers, axes)
        if abs(each - round(each)) < 1e-6
    )
    return [
        each
        for each in dict.fromkeys(whole)
        if _MIN_SUGGESTED <= each <= _LARGEST_SUGGESTED and each != size
    ]
