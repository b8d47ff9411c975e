"""Values for the inputs that carry data: ids, categories, text, masks and plain numbers."""

import math
from collections.abc import Iterator

from onnxlab.inputs.graph_scan import Input, InputSurvey
from onnxlab.inputs.needs import Need
from onnxlab.inputs.operands import IMAGE_DECODERS
from onnxlab.inputs.option import Option, constant, integers, uniform
from onnxlab.inputs.png import sides_within
from onnxlab.inputs.sizing import Sizing
from onnxlab.inputs.trees import spanning
from onnxlab.schema.input_plan import Item, Values, shape_text
from onnxlab.schema.signature import integer_range

_MOST_WORDS = 256
_WORDS_IN_A_TEXT = 32
_USUAL_AMOUNT = 16
_GRID_SIDES = (128, 32, 8)
_FRAMES_PER_TOKEN = (2, 8)
_PLAIN_WORDS: list[Item] = ["apple", "river", "Stone", "window", "seven", "garden"]
_EXACT_IN_FLOATS = {"float16": 2048, "bfloat16": 256}
"""The largest ids that a float holds without rounding."""


def vocabulary(needs: list[Need]) -> list[Item]:
    """What every encoder knows or, failing that, the nearest."""
    common = set.intersection(*(set(need.items) for need in needs))
    words = [word for word in dict.fromkeys(needs[0].items) if word in common or not common]
    return words[:: math.ceil(len(words) / _MOST_WORDS)]


def _picks(needs: list[Need]) -> Values:
    if needs[0].route.tokenized:
        return Values(kind="text", items=vocabulary(needs), high=_WORDS_IN_A_TEXT)
    return Values(kind="choice", items=vocabulary(needs))


def _categories(owner: Input, sizing: Sizing, rest: Values) -> Iterator[Option]:
    """Each column of a table can go to an encoder of its own."""
    if owner.declared.kind == "map":
        return  # Its vocabulary is that of its keys.
    needs = owner.needed("vocabulary")
    if not needs:  # Exporters spell out a one-hot encoding as a comparison with every category.
        text, tests = owner.declared.dtype == "string", owner.needed("compared")
        needs = [need for need in tests if isinstance(need.items[0], str) == text]
        needs = [need for need in needs if text or (len({*need.items}) > 2 and need.route.plain)]
    if not needs:
        return
    width = sizing.of(owner.axes[-1]).value if owner.axes else 0
    by_column: dict[int, list[Need]] = {}
    for need in needs:
        for column in need.route.columns:
            if -width <= column < width:
                by_column.setdefault(column % width, []).append(need)
    columns = {column: _picks(found) for column, found in sorted(by_column.items())}
    if whole := [need for need in needs if not need.route.columns]:
        rest = _picks(whole)
    elif len(columns) == width > 0:
        rest = columns.pop(0)
    reason = f"{needs[0].node} knows them"
    yield Option(rest.model_copy(update={"columns": columns}), reason, guessed=False)


def _limit(need: Need, survey: InputSurvey, sizing: Sizing) -> tuple[float, float, str] | None:
    """The range in which the values must arrive."""
    if need.kind == "clipped":
        return float(need.items[0]), float(need.items[1]), f"{need.node} clips them"
    if need.items:
        rows = int(need.items[0])
        return 0, rows - 1, f"they index a table of {rows:,} in {need.node}"
    for axis in (axis for other in survey.inputs.values() for axis in other.axes):
        if any(use.node is need.node for use in axis.used_as("indexed")):
            return 0, sizing.of(axis).value - 1, f"they index {axis} of {axis.input}"
    return None


def _indices(owner: Input, survey: InputSurvey, sizing: Sizing) -> Iterator[Option]:
    needs = owner.needed("index") if owner.is_float else owner.needed("index", "clipped")
    if not needs or owner.declared.dtype == "bool":
        return
    low, high, reason, unsure = -math.inf, math.inf, "", ""
    for need in needs:
        if not (limit := _limit(need, survey, sizing)):
            unsure = f"they index something of unknown size in {need.node}"
            continue
        ends = sorted(
            [need.route.source(limit[0]), need.route.source(limit[1] - need.route.spread)]
        )
        if ends[1] < high:
            high, reason = ends[1], limit[2]
        low = max(low, ends[0])
    # Ids that are shifted up on their way still start at 0.
    low = max(low, int(bool(owner.needed("divisor")))) if high >= 1 else low
    held = integer_range(owner.declared.dtype)
    exact = _EXACT_IN_FLOATS.get(owner.declared.dtype, 2**24)
    low, high = max(low, held[0] if held else -exact), min(high, held[-1] if held else exact, 2**53)
    if reason and math.ceil(low) <= math.floor(high):
        values = integers(math.ceil(low), math.floor(high))
        for need in owner.needed("sought")[:1] if owner.axes else ():
            values.last = round(need.route.source(float(need.items[0])))
            reason += f"; {need.node} looks for {values.last}"
        yield Option(values, reason, guessed=bool(unsure))
    if unsure:
        yield from (Option(integers(0, 1), unsure), Option(constant(owner, [0]), unsure))


def _coordinates(owner: Input, sizing: Sizing) -> Iterator[Option]:
    """Each column indexes an axis of its own. Writing twice to one place is undefined."""
    width = sizing.of(owner.axes[-1]).value if len(owner.axes) > 1 else 0
    for need in owner.needed("coordinates")[:1]:
        sizes = [int(size) for size in need.items[:width]]
        if need.route.whole and need.route.plain and 1 < width == len(sizes) and min(sizes) > 0:
            values = integers(0, sizes[0] - 1)
            values.columns = {n: integers(0, size - 1) for n, size in enumerate(sizes) if n}
            values.distinct = bool(owner.needed("slots"))
            yield Option(
                values, f"they point into a grid of {shape_text(sizes)} in {need.node}", False
            )


def _places(owner: Input, survey: InputSurvey) -> Iterator[Option]:
    """Coordinates that are combined into one index, as in `y * width + x`."""
    narrow = (
        len(owner.axes) > 1 and owner.axes[-1].dim in (2, 3, 4) and "int" in owner.declared.dtype
    )
    for side in _GRID_SIDES if narrow and owner.name in survey.scattering else ():
        yield Option(integers(0, side - 1), "places on a grid, for a scatter")


def _offsets(owner: Input, survey: InputSurvey, sizing: Sizing) -> Iterator[Option]:
    for need in owner.needed("offsets")[:1] if owner.axes else ():
        axes = (axis for other in survey.inputs.values() for axis in other.axes)
        cut = [axis for axis in axes if any(use.node is need.node for use in axis.used_as("cut"))]
        if cut and (count := sizing.of(owner.axes[-1]).value):
            ids = sizing.of(cut[0]).value
            last = ids if need.items[0] else ids * (count - 1) // count
            yield Option(Values(kind="rising", high=last), f"bags of equal size for {need.node}")


def _amounts(owner: Input, survey: InputSurvey) -> Iterator[Option]:
    """Numbers that set how much work follows, for which 1 would leave almost none."""
    single = all(axis.dim == 1 for axis in owner.axes) and not owner.is_float
    if owner.declared.dtype == "bool" or owner.needed("data") or owner.name not in survey.steering:
        return
    if single:
        yield Option(constant(owner, [_USUAL_AMOUNT]), "it sets how much work follows")
    elif owner.needed("summed", "shape", "setting") and any(axis.free for axis in owner.axes[-1:]):
        yield Option(
            integers(*_FRAMES_PER_TOKEN), "durations, which set the length of what follows"
        )


def _masks(owner: Input) -> Iterator[Option]:
    hinted = owner.named_like("mask")
    for need in owner.needed("unmasking"):
        value = need.route.source(float(need.items[0]))
        if value in (0, 1) and (hinted or not owner.needed("data")):
            yield Option(
                constant(owner, [value]), f"a mask that hides nothing in {need.node}", False
            )
            return
    for need in owner.needed("mask")[:1]:
        added = owner.is_float and not need.node.domain
        yield Option(
            constant(owner, [not added]), f"a mask that hides nothing in {need.node}", False
        )
    spread = any(not need.route.whole for need in owner.needed("factor")) and len(owner.axes) == 2
    if (hinted or spread) and not owner.needed("data"):
        yield Option(constant(owner, [1]), "a mask that hides nothing")


def _voices(owner: Input, survey: InputSurvey, sizing: Sizing) -> Iterator[Option]:
    """A speaker's embedding has a length of about 1. A larger one predicts absurd durations."""
    one_vector = all(sizing.of(axis).value == 1 for axis in owner.axes[:-1])
    if (
        "speech" in survey.roles
        and owner.is_float
        and owner.axes
        and one_vector
        and not owner.axes[-1].free
    ):
        bound = round(math.sqrt(3 / max(3, sizing.of(owner.axes[-1]).value)), 3)
        yield Option(uniform(-bound, bound), "a voice, as a vector of length 1")


def _file(owner: Input, sizing: Sizing) -> Option:
    decoder = owner.needed("file")[0].node
    size = sizing.of(owner.axes[-1]).value if owner.axes else 1
    if decoder.op in IMAGE_DECODERS and (sides := sides_within(size)):
        return Option(Values(kind="png", items=[*sides]), f"{decoder} decodes it")
    return Option(constant(owner, [1]), f"not a file that {decoder} can decode")


def _floats(owner: Input) -> Iterator[Option]:
    for need in owner.needed("regions")[:1]:
        yield Option(constant(owner, [0, 0, 32, 32]), f"regions for {need.node}")
    for need in owner.needed("share")[:1]:
        yield Option(uniform(0, 1), f"{need.node} expects 0 to 1", guessed=False)
    for need in owner.needed("positive", "divisor")[:1]:
        if need.route.scale > 0 and need.route.offset <= 1:
            low = max(0, need.route.source(1))
            yield Option(uniform(low, low + 1), f"{need.node} needs them positive", guessed=False)
    if not owner.axes or all(axis.dim == 1 for axis in owner.axes):
        yield Option(constant(owner, [0.5]), "nothing limits it")
    yield Option(uniform(-1, 1), "nothing limits them", guessed=False)
    # As factors of a Resize, a pixel's values would ask for gigabytes.
    pixels = [] if owner.needed("scales") else [uniform(0, 255)]
    for values in (uniform(0.1, 1), *pixels, constant(owner, [1]), constant(owner, [0])):
        yield Option(values, "nothing limits them")


def _whole_numbers(owner: Input) -> Iterator[Option]:
    dtype = owner.declared.dtype
    if held := integer_range(dtype):
        for need in owner.needed("divisor")[:1]:
            low = max(1, math.ceil(need.route.source(1)))
            yield Option(integers(low, low + 6), f"{need.node} divides by them", guessed=False)
        if held[-1] < 2**16 and (owner.needed("data") or len(owner.axes) > 2):
            yield Option(integers(held[0], held[-1]), "all that the type holds", guessed=False)
        elif owner.needed("data"):
            yield Option(integers(0, 9), "small numbers for arithmetic")
    yield Option(constant(owner, [1]), "valid as a mask, a count and most indices")
    for value in (0,) if dtype == "bool" else (0, 2, 16, 64):
        yield Option(constant(owner, [value]), "a plain number")


def contents(owner: Input, survey: InputSurvey, sizing: Sizing) -> Iterator[Option]:
    """The likeliest first; there is always at least one."""
    if owner.declared.dtype == "string":
        plain = Values(kind="choice", items=_PLAIN_WORDS)
        digits = Option(integers(0, 9), "they are read as numbers", guessed=False)
        yield from _categories(owner, sizing, digits.values if owner.needed("numeral") else plain)
        yield from [digits] if owner.needed("numeral") else []
        yield Option(plain, "plain words")
        return
    if owner.needed("file"):
        yield _file(owner, sizing)
        return
    yield from _categories(owner, sizing, uniform(-1, 1) if owner.is_float else integers(0, 1))
    if owner.needed("positions") or (not owner.is_float and owner.named_like("position|^pos_?id")):
        reason = "consecutive positions"
        yield Option(Values(kind="ramp", low=sizing.past), reason, not owner.needed("positions"))
    if owner.needed("slots") and len(owner.axes) == 1:
        yield Option(Values(kind="ramp"), "a slot of its own for each")
    yield from _offsets(owner, survey, sizing)
    yield from _coordinates(owner, sizing)
    yield from (indices := list(_indices(owner, survey, sizing)))
    if indices and not indices[0].guessed:
        # Numbers outside the range could only fail, or pass by luck.
        yield Option(constant(owner, [indices[0].values.low]), indices[0].reason)
        return
    yield from _masks(owner)
    if thresholds := survey.thresholds.get(owner.name):
        width = sizing.of(owner.axes[-1]).value
        if within := {column: each for column, each in thresholds.items() if column < width}:
            yield Option(
                spanning(within, whole=not owner.is_float), "they span the trees' thresholds"
            )
    yield from _places(owner, survey)
    yield from _amounts(owner, survey)
    yield from _voices(owner, survey, sizing)
    yield from _floats(owner) if owner.is_float else _whole_numbers(owner)
