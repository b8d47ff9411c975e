"""Proposes values for the small inputs that control a model, such as lengths and sizes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher

from onnxlab.errors import listing
from onnxlab.inputs.scan.axis_trace import trace_axis
from onnxlab.inputs.scan.graph_scan import Axis, GraphScan, ScannedInput
from onnxlab.inputs.scan.roles import TIME_ROLES
from onnxlab.inputs.scan.value_uses import ValueUse
from onnxlab.inputs.sizes.sizing import Sizing
from onnxlab.inputs.values.filling import Filling, constant
from onnxlab.schema.input_plan import Values

_MAX_ELEMENTS = 8
_TRIPS = 16
_GENERATED_TOKENS = 32
_SIDES = (224, 64, 8, 2)
_SAMPLE_RATE = 16000
_MAX_LENGTHS = 4


class ControlRules:
    """The rules for one input, each of which yields nothing if it does not apply.

    Most of these values follow from the sizes of the other inputs, so they change with `sizing`.
    """

    def __init__(self, input_: ScannedInput, scan: GraphScan, sizing: Sizing) -> None:
        self._input = input_
        self._sizing = sizing
        self._scan = scan
        own = (axis for axis in input_.axes if sizing.role(axis) != "batch")
        self._count = math.prod(sizing.of(axis).value for axis in own)
        """How many elements the input has for each item of the batch."""

    @property
    def _others(self) -> Iterator[ScannedInput]:
        return (other for other in self._scan.inputs.values() if other.name != self._input.name)

    def fillings(self) -> Iterator[Filling]:
        """Yield the ways to fill the input, the likeliest first. A large input has none."""
        input_ = self._input
        if input_.used_as("offsets"):
            return
        if not self._count or (self._count > _MAX_ELEMENTS and len(input_.axes) > 1):
            return
        yield from self._packed()
        yield from self._token_counts()
        for use in input_.used_as("parameter"):
            what, *usual = use.items
            for value in usual:
                yield self._arriving_as(use, float(value), f"the {what} of {use.operator}")
        yield from self._cuts()
        if self._count == 1 or (len(input_.axes) == 1 and not input_.axes[0].free):
            yield from self._lengths()
        yield from self._sizes()
        if self._count == 1 and not input_.used_as("index", "data"):
            yield from self._tested_values()
        if input_.is_float and self._count <= _MAX_ELEMENTS and not input_.used_as("data"):
            yield from self._floats()

    def _packed(self) -> Iterator[Filling]:
        """Fill a vector that the model takes apart: each element gets what it would get alone."""
        input_ = self._input
        if not 1 < self._count <= _MAX_ELEMENTS or input_.axes[-1].dim != self._count:
            return
        found = []
        for column in range(self._count):
            only_this = ((column,), (column - self._count,))
            uses = [use for use in input_.value_uses if use.transform.columns in only_this]
            element = replace(input_, axes=[], value_uses=uses)
            alone = ControlRules(element, self._scan, self._sizing)
            found.append(next((each for each in alone.fillings() if uses), None))
        if reasons := [each.reason for each in found if each]:
            items = [
                float(each.values.items[0]) if each and each.values.items else 1 for each in found
            ]
            items = items if len(set(items)) > 1 else items[:1]
            yield Filling(constant(input_, items), listing(dict.fromkeys(reasons), most=3))

    def _arriving_as(
        self, use: ValueUse, value: float, reason: str, *, guessed: bool = True
    ) -> Filling:
        """Fill the input so that `value` arrives at the node, through any arithmetic on the way."""
        return Filling(constant(self._input, [use.transform.inverse(value)]), reason, guessed)

    def _token_counts(self) -> Iterator[Filling]:
        """Propose how many tokens a decoder has cached or in all, or how many to generate."""
        past, total = self._sizing.past, self._sizing.past + self._sizing.new
        for kind, value, reason in (
            ("total", total, "the cached and the new tokens together"),
            ("last_position", total - 1, "the position of the last token"),
            ("past", past, "the tokens in the cache"),
        ):
            for use in self._input.used_as(kind)[:1]:
                yield self._arriving_as(use, value, reason, guessed=False)
        for use in self._input.used_as("most_tokens", "least_tokens")[:1]:
            values, ids = self._scan.flow.inputs, use.node.input(0)
            prompts = (o for o in self._others if values[o.name] is ids and not o.is_float)
            prompt = next((self._sizing.of(o.axes[-1]).value for o in prompts if o.axes), 0)
            for more in (_GENERATED_TOKENS, 4):
                reason = f"{use.operator} generates about {more} tokens"
                yield self._arriving_as(use, prompt + more - (use.kind == "least_tokens"), reason)

    def _cuts(self) -> Iterator[Filling]:
        """Propose the ends of a Slice, or the parts of a Split, that keep all of another input."""
        for use in self._input.used_as("length", "parts"):
            cut = {
                axis_use.size: self._sizing.of(axis).value
                for other in self._others
                for axis in other.axes
                for axis_use in axis.used_as("cut")
                if axis_use.node is use.node
            }
            sizes = [cut[number] for number in sorted(cut)]
            if sizes and use.kind == "parts":
                sizes = [(sizes[0] + part) // self._count for part in range(self._count)]
            if len(sizes) == self._count and use.transform.is_identity:
                yield Filling(constant(self._input, sizes), f"{use.operator} keeps everything")

    def _time_axes(self, *, any_axis: bool) -> list[Axis]:
        """Return the other inputs' axes whose length this one may state, the likeliest first."""
        name, nodes = self._input.name, {use.node for use in self._input.value_uses}

        def evidence(axis: Axis) -> tuple[bool, bool, bool, bool]:
            timed = axis.used_as("sequence", "audio")
            role = self._sizing.role(axis) in TIME_ROLES and self._sizing.role(axis) != "past"
            meets_this_input = any(axis_use.node in nodes for axis_use in timed)
            return meets_this_input, axis.dim == name, role, bool(timed)

        def rank(axis: Axis) -> tuple[object, ...]:
            likeness = SequenceMatcher(None, name, axis.input).find_longest_match().size
            return evidence(axis), likeness, axis.position == 1

        axes = [axis for other in self._others for axis in other.axes]
        axes = [axis for axis in axes if self._sizing.role(axis) != "batch" and axis.dim != 1]
        likely = [axis for axis in axes if any_axis or any(evidence(axis))]
        return sorted(likely, key=rank, reverse=True)[:_MAX_LENGTHS]

    def _lengths(self) -> Iterator[Filling]:
        """Propose the valid length of a sequence, or the trip count of a Loop."""
        input_ = self._input
        hinted = not input_.is_float and input_.named_like("len(gth)?s?($|[^a-z])|^len")
        if input_.named_like("past|cache|offset") and self._sizing.past and not input_.is_float:
            yield Filling(constant(input_, [self._sizing.past]), "the tokens in the cache")
        stated = input_.used_as("length")
        if not stated and len(input_.axes) == 1:
            stated = input_.used_as("mask")  # The attention operators take it as lengths.
        if stated or hinted or (self._count == 1 and input_.used_as("trips", "shape")):
            for number, axis in enumerate(self._time_axes(any_axis=bool(stated or hinted))):
                size, where = self._sizing.of(axis).value, f"{axis} in {axis.input}"
                is_time = self._sizing.role(axis) in TIME_ROLES or axis.used_as("sequence")
                sure = stated and is_time
                yield Filling(constant(input_, [size]), f"the whole length of {where}", not sure)
                # A strided layer can leave fewer frames than the model's own arithmetic expects.
                for less in () if number else (size - 1, size * 7 // 8, size // 2):
                    yield Filling(constant(input_, [max(1, less)]), f"a part of {where}")
        for use in input_.used_as("trips", "length")[:1]:
            yield self._arriving_as(use, _TRIPS, f"how far {use.operator} goes")

    def _other_shapes(self) -> list[list[int]]:
        """Return the other inputs' shapes, the largest first."""
        shapes = ([self._sizing.of(axis).value for axis in other.axes] for other in self._others)
        return sorted(shapes, key=math.prod, reverse=True)

    def _reshape_target(self, use: ValueUse) -> list[int]:
        """Return the sizes that the operators after a Reshape need, with -1 in one open place."""
        output, count = use.node.outputs[0], self._count
        traces = (trace_axis(self._scan.flow, output, axis, count) for axis in range(count))
        sizes = [next((u.size for u in trace if u.kind == "exactly"), 0) for trace in traces]
        last_open = max((axis for axis in range(count) if not sizes[axis]), default=None)
        return [-1 if axis == last_open else size or 1 for axis, size in enumerate(sizes)]

    def _sizes(self) -> Iterator[Filling]:
        """Propose shapes, image sizes, scales and lists of axes."""
        input_, count = self._input, self._count
        named = count == 2 and input_.named_like("size|shape")
        shapes = self._other_shapes() if named or input_.used_as("image_size", "shape") else []
        image = next((shape for shape in shapes if len(shape) >= max(3, count)), [])
        for use in input_.used_as("image_size")[:1]:
            for side in _SIDES:
                sides = [*image[: max(0, count - 2)], side, side][-count:]
                yield Filling(constant(input_, sides), f"the size that {use.operator} makes")
        for use in input_.used_as("scales")[:1]:
            if input_.named_like("down|shrink"):
                yield Filling(constant(input_, [1]), f"{use.operator} keeps the full size")
            scales = [*[1] * (count - 2), 2, 2][-count:]
            yield Filling(constant(input_, scales), f"{use.operator} doubles the sides")
        for use in input_.used_as("shape")[:1]:
            alike = [shape for shape in shapes if len(shape) == count][:2]
            flat = self._reshape_target(use) if use.node.op_type == "Reshape" and count > 1 else []
            boxes = [[*[1] * (count - 2), side, side][-count:] for side in _SIDES[1:]]
            for shape in filter(None, (*alike, flat, *boxes)):
                yield Filling(constant(input_, shape), f"a shape for {use.operator}")
        for use in input_.used_as("axes")[:1]:
            yield Filling(Values(kind="ramp"), f"the axes of {use.operator}")
        if named and image:
            yield Filling(constant(input_, image[-2:]), "the image's height and width")

    def _tested_values(self) -> Iterator[Filling]:
        """Propose the constants that the model compares the input with, such as a sample rate."""
        for use in self._input.used_as("compared"):
            for value in use.items[:_MAX_LENGTHS]:
                if not isinstance(value, str):
                    yield self._arriving_as(use, value, f"{use.operator} tests for it")
        if self._input.named_like(r"^sr$|sampl(e|ing)_?rate"):
            yield Filling(constant(self._input, [_SAMPLE_RATE]), "a common sample rate")

    def _floats(self) -> Iterator[Filling]:
        """Propose a factor that changes nothing, or a middling threshold."""
        for use in self._input.used_as("factor", "divisor")[:1]:
            yield Filling(constant(self._input, [1]), f"a neutral factor in {use.operator}")
        for use in self._input.used_as("threshold")[:1]:
            if not use.items and self._count == 1:
                yield Filling(constant(self._input, [0.5]), f"a threshold in {use.operator}")
