"""Proposes values for the inputs that carry data: ids, categories, text, masks and plain numbers.

Each private function is one rule, which yields nothing for an input that it does not apply to.
`data_fillings`, at the end, puts the rules in order.
"""

import math
from collections.abc import Iterator

from onnxlab.inputs.generate import png_sides_within
from onnxlab.inputs.scan.graph_scan import GraphScan, ScannedInput
from onnxlab.inputs.scan.operands import IMAGE_DECODERS
from onnxlab.inputs.scan.trees import spanning
from onnxlab.inputs.scan.value_uses import ValueUse
from onnxlab.inputs.sizes.sizing import Sizing
from onnxlab.inputs.values.filling import Filling, constant, integers, uniform
from onnxlab.schema.input_plan import Item, Values, shape_text
from onnxlab.schema.signature import integer_range

_MAX_WORDS = 256
_WORDS_IN_A_TEXT = 32
_USUAL_AMOUNT = 16
_GRID_SIDES = (128, 32, 8)
_FRAMES_PER_TOKEN = (2, 8)
_PLAIN_WORDS: list[Item] = ["apple", "river", "Stone", "window", "seven", "garden"]
_EXACT_IN_FLOATS = {"float16": 2048, "bfloat16": 256}
"""The largest id that each of the narrow float types holds without rounding."""


def vocabulary(uses: list[ValueUse]) -> list[Item]:
    """Return the words that all these encoders know or, if there are none, the nearest one's."""
    common = set.intersection(*(set(use.items) for use in uses))
    words = [word for word in dict.fromkeys(uses[0].items) if word in common or not common]
    return words[:: math.ceil(len(words) / _MAX_WORDS)]


def _words(uses: list[ValueUse]) -> Values:
    """Return random words from the vocabulary, as sentences if a tokenizer comes first."""
    if uses[0].transform.tokenized:
        return Values(kind="text", items=vocabulary(uses), high=_WORDS_IN_A_TEXT)
    return Values(kind="choice", items=vocabulary(uses))


def _categories(input_: ScannedInput, sizing: Sizing, rest: Values) -> Iterator[Filling]:
    """Propose the categories that the model's encoders know.

    Each column of a table can go to an encoder of its own. The other columns get `rest`.
    """
    if input_.declared.kind == "map":
        return  # A map's vocabulary is that of its keys.
    uses = input_.used_as("vocabulary")
    if not uses:  # Exporters spell out a one-hot encoding as a comparison with every category.
        text, tests = input_.declared.dtype == "string", input_.used_as("compared")
        uses = [use for use in tests if isinstance(use.items[0], str) == text]
        uses = [
            use for use in uses if text or (len({*use.items}) > 2 and use.transform.is_identity)
        ]
    if not uses:
        return
    width = sizing.of(input_.axes[-1]).value if input_.axes else 0
    by_column: dict[int, list[ValueUse]] = {}
    for use in uses:
        for column in use.transform.columns:
            if -width <= column < width:
                by_column.setdefault(column % width, []).append(use)
    columns = {column: _words(found) for column, found in sorted(by_column.items())}
    if whole := [use for use in uses if not use.transform.columns]:
        rest = _words(whole)
    elif len(columns) == width > 0:
        rest = columns.pop(0)
    reason = f"{uses[0].operator} knows them"
    yield Filling(rest.model_copy(update={"columns": columns}), reason, guessed=False)


def _index_range(use: ValueUse, scan: GraphScan, sizing: Sizing) -> tuple[float, float, str] | None:
    """Return the lowest and highest value that may reach a node, and why. None if unknown."""
    if use.kind == "clipped":
        return float(use.items[0]), float(use.items[1]), f"{use.operator} clips them"
    if use.items:
        rows = int(use.items[0])
        return 0, rows - 1, f"they index a table of {rows:,} in {use.operator}"
    for axis in scan.axes_used_at(use.node, "indexed"):
        return 0, sizing.of(axis).value - 1, f"they index {axis} of {axis.input}"
    return None


def _indices(input_: ScannedInput, scan: GraphScan, sizing: Sizing) -> Iterator[Filling]:
    """Propose integers that stay inside every table that they index."""
    uses = input_.used_as("index") if input_.is_float else input_.used_as("index", "clipped")
    if not uses or input_.declared.dtype == "bool":
        return
    low, high, reason, unsure = -math.inf, math.inf, "", ""
    for use in uses:
        if not (limit := _index_range(use, scan, sizing)):
            unsure = f"they index something of unknown size in {use.operator}"
            continue
        first, last, why = limit
        ends = sorted(map(use.transform.inverse, (first, last - use.transform.spread)))
        if ends[1] < high:
            high, reason = ends[1], why
        low = max(low, ends[0])
    # Ids that are shifted up on their way still start at 0.
    low = max(low, int(bool(input_.used_as("divisor")))) if high >= 1 else low
    representable = integer_range(input_.declared.dtype)
    exact = _EXACT_IN_FLOATS.get(input_.declared.dtype, 2**24)
    low, high = (
        max(low, representable[0] if representable else -exact),
        min(high, representable[-1] if representable else exact, 2**53),
    )
    if reason and math.ceil(low) <= math.floor(high):
        values = integers(math.ceil(low), math.floor(high))
        for use in input_.used_as("sought")[:1] if input_.axes else ():
            values.last = round(use.transform.inverse(float(use.items[0])))
            reason += f"; {use.operator} looks for {values.last}"
        yield Filling(values, reason, guessed=bool(unsure))
    if unsure:
        yield from (Filling(integers(0, 1), unsure), Filling(constant(input_, [0]), unsure))


def _coordinates(input_: ScannedInput, sizing: Sizing) -> Iterator[Filling]:
    """Propose points on a grid, of which each column indexes an axis of its own.

    The points of a scatter are distinct, since writing twice to one place is undefined.
    """
    width = sizing.of(input_.axes[-1]).value if len(input_.axes) > 1 else 0
    for use in input_.used_as("coordinates")[:1]:
        sizes = [int(size) for size in use.items[:width]]
        unchanged = use.transform.keeps_last_axis and use.transform.is_identity
        if unchanged and 1 < width == len(sizes) and min(sizes) > 0:
            values = integers(0, sizes[0] - 1)
            values.columns = {n: integers(0, size - 1) for n, size in enumerate(sizes) if n}
            values.distinct = bool(input_.used_as("slots"))
            reason = f"they point into a grid of {shape_text(sizes)} in {use.operator}"
            yield Filling(values, reason, guessed=False)


def _flattened_coordinates(input_: ScannedInput, scan: GraphScan) -> Iterator[Filling]:
    """Propose coordinates that are combined into one index, as in `y * width + x`."""
    narrow = len(input_.axes) > 1 and input_.axes[-1].dim in (2, 3, 4)
    if narrow and "int" in input_.declared.dtype and input_.name in scan.scatter_inputs:
        for side in _GRID_SIDES:
            yield Filling(integers(0, side - 1), "places on a grid, for a scatter")


def _offsets(input_: ScannedInput, scan: GraphScan, sizing: Sizing) -> Iterator[Filling]:
    """Propose the offsets that cut another input's ids into bags of equal size."""
    for use in input_.used_as("offsets")[:1] if input_.axes else ():
        cut = scan.axes_used_at(use.node, "cut")
        if cut and (count := sizing.of(input_.axes[-1]).value):
            ids = sizing.of(cut[0]).value
            last = ids if use.items[0] else ids * (count - 1) // count
            reason = f"bags of equal size for {use.operator}"
            yield Filling(Values(kind="rising", high=last), reason)


def _work_amounts(input_: ScannedInput, scan: GraphScan) -> Iterator[Filling]:
    """Propose numbers that set how much work follows, for which 1 would leave almost none."""
    is_number = input_.declared.dtype != "bool" and not input_.used_as("data")
    if not (is_number and input_.name in scan.work_inputs):
        return
    if all(axis.dim == 1 for axis in input_.axes) and not input_.is_float:
        yield Filling(constant(input_, [_USUAL_AMOUNT]), "it sets how much work follows")
    elif input_.used_as("summed", "shape", "parameter") and input_.axes and input_.axes[-1].free:
        reason = "durations, which set the length of what follows"
        yield Filling(integers(*_FRAMES_PER_TOKEN), reason)


def _masks(input_: ScannedInput) -> Iterator[Filling]:
    """Propose a mask that hides nothing, whether the model takes 1 or 0 for that."""
    hinted, reason = input_.named_like("mask"), "a mask that hides nothing"
    for use in input_.used_as("unmasking"):
        value = use.transform.inverse(float(use.items[0]))
        if value in (0, 1) and (hinted or not input_.used_as("data")):
            yield Filling(constant(input_, [value]), f"{reason} in {use.operator}", guessed=False)
            return
    for use in input_.used_as("mask")[:1]:
        added = input_.is_float and not use.node.domain  # ONNX adds a float mask to the scores.
        yield Filling(constant(input_, [not added]), f"{reason} in {use.operator}", guessed=False)
    spread = any(not use.transform.keeps_last_axis for use in input_.used_as("factor"))
    if (hinted or (spread and len(input_.axes) == 2)) and not input_.used_as("data"):
        yield Filling(constant(input_, [1]), reason)


def _voices(input_: ScannedInput, scan: GraphScan, sizing: Sizing) -> Iterator[Filling]:
    """Propose a speaker's embedding of about length 1. A longer one predicts absurd durations."""
    one_vector = all(sizing.of(axis).value == 1 for axis in input_.axes[:-1])
    fixed_width = bool(input_.axes) and not input_.axes[-1].free
    if "speech" in scan.roles and input_.is_float and one_vector and fixed_width:
        bound = round(math.sqrt(3 / max(3, sizing.of(input_.axes[-1]).value)), 3)
        yield Filling(uniform(-bound, bound), "a voice, as a vector of length 1")


def _encoded_file(input_: ScannedInput, sizing: Sizing) -> Filling:
    """Propose an encoded file. Only images can be made up."""
    decoder = input_.used_as("file")[0]
    size = sizing.of(input_.axes[-1]).value if input_.axes else 1
    if decoder.node.op_type in IMAGE_DECODERS and (sides := png_sides_within(size)):
        return Filling(Values(kind="png", items=[*sides]), f"{decoder.operator} decodes it")
    return Filling(constant(input_, [1]), f"not a file that {decoder.operator} can decode")


def _floats(input_: ScannedInput) -> Iterator[Filling]:
    """Propose floats: first within the limits that operators set, and then in common ranges."""
    for use in input_.used_as("regions")[:1]:
        yield Filling(constant(input_, [0, 0, 32, 32]), f"regions for {use.operator}")
    for use in input_.used_as("share")[:1]:
        yield Filling(uniform(0, 1), f"{use.operator} expects 0 to 1", guessed=False)
    for use in input_.used_as("positive", "divisor")[:1]:
        if use.transform.scale > 0 and use.transform.offset <= 1:
            low = max(0, use.transform.inverse(1))
            reason = f"{use.operator} needs them positive"
            yield Filling(uniform(low, low + 1), reason, guessed=False)
    if not input_.axes or all(axis.dim == 1 for axis in input_.axes):
        yield Filling(constant(input_, [0.5]), "nothing limits it")
    yield Filling(uniform(-1, 1), "nothing limits them", guessed=False)
    # As factors of a Resize, a pixel's values would ask for gigabytes.
    pixels = [] if input_.used_as("scales") else [uniform(0, 255)]
    for values in (uniform(0.1, 1), *pixels, constant(input_, [1]), constant(input_, [0])):
        yield Filling(values, "nothing limits them")


def _whole_numbers(input_: ScannedInput) -> Iterator[Filling]:
    """Propose integers or booleans for an input that no other rule has settled."""
    dtype = input_.declared.dtype
    if representable := integer_range(dtype):
        for use in input_.used_as("divisor")[:1]:
            low = max(1, math.ceil(use.transform.inverse(1)))
            yield Filling(integers(low, low + 6), f"{use.operator} divides by them", guessed=False)
        if representable[-1] < 2**16 and (input_.used_as("data") or len(input_.axes) > 2):
            values = integers(representable[0], representable[-1])
            yield Filling(values, "all that the type holds", guessed=False)
        elif input_.used_as("data"):
            yield Filling(integers(0, 9), "small numbers for arithmetic")
    yield Filling(constant(input_, [1]), "valid as a mask, a count and most indices")
    for value in (0,) if dtype == "bool" else (0, 2, 16, 64):
        yield Filling(constant(input_, [value]), "a plain number")


def data_fillings(input_: ScannedInput, scan: GraphScan, sizing: Sizing) -> Iterator[Filling]:
    """Yield the ways to fill an input, the likeliest first. There is always at least one."""
    if input_.declared.dtype == "string":
        plain = Values(kind="choice", items=_PLAIN_WORDS)
        digits = Filling(integers(0, 9), "they are read as numbers", guessed=False)
        is_numeral = input_.used_as("numeral")
        yield from _categories(input_, sizing, digits.values if is_numeral else plain)
        if is_numeral:
            yield digits
        yield Filling(plain, "plain words")
        return
    if input_.used_as("file"):
        yield _encoded_file(input_, sizing)
        return
    yield from _categories(input_, sizing, uniform(-1, 1) if input_.is_float else integers(0, 1))
    positions = input_.used_as("positions")
    if positions or (not input_.is_float and input_.named_like("position|^pos_?id")):
        ramp = Values(kind="ramp", low=sizing.past)
        yield Filling(ramp, "consecutive positions", guessed=not positions)
    if input_.used_as("slots") and len(input_.axes) == 1:
        yield Filling(Values(kind="ramp"), "a slot of its own for each")
    yield from _offsets(input_, scan, sizing)
    yield from _coordinates(input_, sizing)
    yield from (indices := list(_indices(input_, scan, sizing)))
    if indices and not indices[0].guessed:
        # Numbers outside the range could only fail, or pass by luck.
        yield Filling(constant(input_, [indices[0].values.low]), indices[0].reason)
        return
    yield from _masks(input_)
    if thresholds := scan.thresholds.get(input_.name):
        width = sizing.of(input_.axes[-1]).value
        if within := {column: each for column, each in thresholds.items() if column < width}:
            values = spanning(within, as_integers=not input_.is_float)
            yield Filling(values, "they span the trees' thresholds")
    yield from _flattened_coordinates(input_, scan)
    yield from _work_amounts(input_, scan)
    yield from _voices(input_, scan, sizing)
    yield from _floats(input_) if input_.is_float else _whole_numbers(input_)
