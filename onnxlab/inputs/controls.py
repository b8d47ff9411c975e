"""Values for the small inputs that steer a model: lengths, sizes, settings and rates."""

import math
from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher

from onnxlab.errors import listing
from onnxlab.inputs.axis_trace import trace_axis
from onnxlab.inputs.graph_scan import Axis, Input, InputSurvey
from onnxlab.inputs.needs import Need
from onnxlab.inputs.option import Option, constant
from onnxlab.inputs.roles import TIMED
from onnxlab.inputs.sizing import Sizing
from onnxlab.schema.input_plan import Values

_MOST_ELEMENTS = 8
_TRIPS = 16
_GENERATED_TOKENS = 32
_SIDES = (224, 64, 8, 2)
_SAMPLE_RATE = 16000
_MOST_LENGTHS = 4


class Controls:
    def __init__(self, owner: Input, survey: InputSurvey, sizing: Sizing) -> None:
        self._owner = owner
        self._sizing = sizing
        self._survey = survey
        own = (axis for axis in owner.axes if sizing.role(axis) != "batch")
        self._count = math.prod(sizing.of(axis).value for axis in own)

    @property
    def _others(self) -> Iterator[Input]:
        return (other for other in self._survey.inputs.values() if other.name != self._owner.name)

    def options(self) -> Iterator[Option]:
        owner = self._owner
        if owner.needed("offsets"):
            return
        if not self._count or (self._count > _MOST_ELEMENTS and len(owner.axes) > 1):
            return
        yield from self._packed()
        yield from self._token_counts()
        for need in owner.needed("setting"):
            what, *usual = need.items
            for value in usual:
                yield self._arriving(need, float(value), f"the {what} of {need.node}")
        yield from self._cuts()
        if self._count == 1 or (len(owner.axes) == 1 and not owner.axes[0].free):
            yield from self._lengths()
        yield from self._sizes()
        if self._count == 1 and not owner.needed("index", "data"):
            yield from self._tested_values()
        if owner.is_float and self._count <= _MOST_ELEMENTS and not owner.needed("data"):
            yield from self._floats()

    def _packed(self) -> Iterator[Option]:
        """A vector that the model takes apart: each element gets what it would get alone."""
        owner = self._owner
        if not 1 < self._count <= _MOST_ELEMENTS or owner.axes[-1].dim != self._count:
            return
        found = []
        for column in range(self._count):
            needs = [
                n for n in owner.needs if n.route.columns in ((column,), (column - self._count,))
            ]
            alone = Controls(replace(owner, axes=[], needs=needs), self._survey, self._sizing)
            found.append(next((each for each in alone.options() if needs), None))
        if reasons := [each.reason for each in found if each]:
            items = [
                float(each.values.items[0]) if each and each.values.items else 1 for each in found
            ]
            items = items if len(set(items)) > 1 else items[:1]
            yield Option(constant(owner, items), listing(dict.fromkeys(reasons), most=3))

    def _arriving(self, need: Need, value: float, reason: str, *, guessed: bool = True) -> Option:
        return Option(constant(self._owner, [need.route.source(value)]), reason, guessed)

    def _token_counts(self) -> Iterator[Option]:
        past, total = self._sizing.past, self._sizing.past + self._sizing.new
        for kind, value, reason in (
            ("total", total, "the cached and the new tokens together"),
            ("last_position", total - 1, "the position of the last token"),
            ("past", past, "the tokens in the cache"),
        ):
            for need in self._owner.needed(kind)[:1]:
                yield self._arriving(need, value, reason, guessed=False)
        for need in self._owner.needed("most_tokens", "least_tokens")[:1]:
            prompts = (o for o in self._others if o.name == need.node.operand(0) and not o.is_float)
            prompt = next((self._sizing.of(o.axes[-1]).value for o in prompts if o.axes), 0)
            for more in (_GENERATED_TOKENS, 4):
                reason = f"{need.node} generates about {more} tokens"
                yield self._arriving(need, prompt + more - (need.kind == "least_tokens"), reason)

    def _cuts(self) -> Iterator[Option]:
        """The ends of a Slice, or the parts of a Split, that take in all of another input."""
        for need in self._owner.needed("length", "parts"):
            uses = (
                (axis, use) for o in self._others for axis in o.axes for use in axis.used_as("cut")
            )
            cut = {
                use.size: self._sizing.of(axis).value for axis, use in uses if use.node is need.node
            }
            sizes = [cut[number] for number in sorted(cut)]
            if sizes and need.kind == "parts":
                sizes = [(sizes[0] + part) // self._count for part in range(self._count)]
            if len(sizes) == self._count and need.route.plain:
                yield Option(constant(self._owner, sizes), f"{need.node} keeps everything")

    def _time_axes(self, *, any_axis: bool) -> list[Axis]:
        """The axes whose length this input may state, the likeliest first."""
        name, nodes = self._owner.name, {need.node for need in self._owner.needs}

        def evidence(axis: Axis) -> tuple[bool, bool, bool, bool]:
            timed = axis.used_as("sequence", "audio")
            role = self._sizing.role(axis) in TIMED and self._sizing.role(axis) != "past"
            return any(use.node in nodes for use in timed), axis.dim == name, role, bool(timed)

        def rank(axis: Axis) -> tuple[object, ...]:
            likeness = SequenceMatcher(None, name, axis.input).find_longest_match().size
            return evidence(axis), likeness, axis.position == 1

        axes = [axis for other in self._others for axis in other.axes]
        axes = [axis for axis in axes if self._sizing.role(axis) != "batch" and axis.dim != 1]
        likely = [axis for axis in axes if any_axis or any(evidence(axis))]
        return sorted(likely, key=rank, reverse=True)[:_MOST_LENGTHS]

    def _lengths(self) -> Iterator[Option]:
        owner = self._owner
        hinted = not owner.is_float and owner.named_like("len(gth)?s?($|[^a-z])|^len")
        if owner.named_like("past|cache|offset") and self._sizing.past and not owner.is_float:
            yield Option(constant(owner, [self._sizing.past]), "the tokens in the cache")
        # onnxruntime's attention operators take a mask of rank 1 as lengths.
        stated = owner.needed("length") or (owner.needed("mask") if len(owner.axes) == 1 else [])
        if stated or hinted or (self._count == 1 and owner.needed("trips", "shape")):
            for number, axis in enumerate(self._time_axes(any_axis=bool(stated or hinted))):
                size, where = self._sizing.of(axis).value, f"{axis} in {axis.input}"
                sure = stated and (self._sizing.role(axis) in TIMED or axis.used_as("sequence"))
                yield Option(constant(owner, [size]), f"the whole length of {where}", not sure)
                # A strided layer can leave fewer frames than the model's own arithmetic expects.
                for less in () if number else (size - 1, size * 7 // 8, size // 2):
                    yield Option(constant(owner, [max(1, less)]), f"a part of {where}")
        for need in owner.needed("trips", "length")[:1]:
            yield self._arriving(need, _TRIPS, f"how far {need.node} goes")

    def _shapes(self) -> list[list[int]]:
        """The other inputs' shapes, the largest first."""
        shapes = ([self._sizing.of(axis).value for axis in other.axes] for other in self._others)
        return sorted(shapes, key=math.prod, reverse=True)

    def _reshaped(self, need: Need) -> list[int]:
        """The sizes that later operators need, with -1 for the last of the others."""
        output, count = need.node.outputs[0], self._count
        uses = (trace_axis(self._survey.flow, output, axis, count) for axis in range(count))
        sizes = [next((use.size for use in each if use.kind == "exactly"), 0) for each in uses]
        last_open = max((axis for axis in range(count) if not sizes[axis]), default=None)
        return [-1 if axis == last_open else size or 1 for axis, size in enumerate(sizes)]

    def _sizes(self) -> Iterator[Option]:
        owner, count = self._owner, self._count
        named = count == 2 and owner.named_like("size|shape")
        shapes = self._shapes() if named or owner.needed("image_size", "shape") else []
        image = next((shape for shape in shapes if len(shape) >= max(3, count)), [])
        for need in owner.needed("image_size")[:1]:
            for side in _SIDES:
                sides = [*image[: max(0, count - 2)], side, side][-count:]
                yield Option(constant(owner, sides), f"the size that {need.node} makes")
        for need in owner.needed("scales")[:1]:
            if owner.named_like("down|shrink"):
                yield Option(constant(owner, [1]), f"{need.node} keeps the full size")
            scales = [*[1] * (count - 2), 2, 2][-count:]
            yield Option(constant(owner, scales), f"{need.node} doubles the sides")
        for need in owner.needed("shape")[:1]:
            alike = [shape for shape in shapes if len(shape) == count][:2]
            flat = [self._reshaped(need)] if need.node.op == "Reshape" and count > 1 else []
            boxes = [[*[1] * (count - 2), side, side][-count:] for side in _SIDES[1:]]
            for shape in filter(None, (*alike, *flat, *boxes)):
                yield Option(constant(owner, shape), f"a shape for {need.node}")
        for need in owner.needed("axes")[:1]:
            yield Option(Values(kind="ramp"), f"the axes of {need.node}")
        if named and image:
            yield Option(constant(owner, image[-2:]), "the image's height and width")

    def _tested_values(self) -> Iterator[Option]:
        for need in self._owner.needed("compared"):
            for value in need.items[:_MOST_LENGTHS]:
                if not isinstance(value, str):
                    yield self._arriving(need, value, f"{need.node} tests for it")
        if self._owner.named_like(r"^sr$|sampl(e|ing)_?rate"):
            yield Option(constant(self._owner, [_SAMPLE_RATE]), "a common sample rate")

    def _floats(self) -> Iterator[Option]:
        for need in self._owner.needed("factor", "divisor")[:1]:
            yield Option(constant(self._owner, [1]), f"a neutral factor in {need.node}")
        for need in self._owner.needed("threshold")[:1]:
            if not need.items and self._count == 1:
                yield Option(constant(self._owner, [0.5]), f"a threshold in {need.node}")
