"""The ways in which a model is called, each of which is measured as a scenario of its own."""

from dataclasses import dataclass, field

from onnxlab.inputs.decoders import Decoder, find_decoder
from onnxlab.inputs.graph_scan import Axis, Input, InputSurvey
from onnxlab.inputs.overrides import Given
from onnxlab.inputs.roles import USUAL, AxisRole


@dataclass(frozen=True)
class Phase:
    name: str
    survey: InputSurvey
    sizes: dict[AxisRole, tuple[int, str]] = field(default_factory=dict)
    """With their reasons, like the flags."""
    flags: dict[str, tuple[bool, str]] = field(default_factory=dict)
    tokens: Axis | None = None
    """In a decoder, the axis that counts the new tokens."""
    cached: int = 0
    """How many tokens a cache of fixed size holds."""


def given_size(given: Given, axis: Axis) -> int | None:
    if axis.position >= 0 and axis.input in given.shapes:
        return given.shapes[axis.input][axis.position]
    return given.dims.get(axis.dim) if isinstance(axis.dim, str) else None


def _flags(survey: InputSurvey, given: Given) -> list[Input]:
    open_ = (each for each in survey.inputs.values() if not given.has_values(each.name))
    return [each for each in open_ if each.declared.dtype == "bool" and each.needed("flag")]


def _cache_flags(decoder: Decoder, given: Given) -> dict[str, bool]:
    """For each flag that decides whether the cache is used, the value that says yes."""
    branches = {node: body for join in decoder.joins for node, body in join.enclosing()}
    return {
        flag.name: bool(need.route.source(branches[need.node] == "then_branch"))
        for flag in _flags(decoder.survey, given)
        for need in flag.needed("flag")
        if need.node in branches
    }


def _given_for(role: AxisRole, survey: InputSurvey, given: Given) -> int | None:
    axes = (axis for symbol in survey.symbols if symbol.role == role for axis in symbol.axes)
    return next((size for axis in axes if (size := given_size(given, axis)) is not None), None)


def _stated_past(survey: InputSurvey, given: Given, new: int) -> int | None:
    """How many tokens are cached, if a value that the user gave says so."""
    beyond_past = {"past": 0, "last_position": new - 1, "total": new}
    for name, values in given.values.items():
        for need in survey.inputs[name].needed(*beyond_past) if values.items else ():
            arriving = need.route.scale * float(values.items[0]) + need.route.offset
            return max(0, round(arriving) - beyond_past[need.kind])
    return None


def _decoder_phases(decoder: Decoder, given: Given) -> list[Phase]:
    survey, tokens = decoder.survey, decoder.tokens
    past, new, total = (_given_for(role, survey, given) for role in ("past", "new", "total"))
    if tokens and isinstance(tokens.dim, int):
        new = tokens.dim
    if decoder.slots:
        past = _stated_past(survey, given, new or 1)
    if total is not None and past is None and new is not None:
        past = max(0, total - new)
    if total is not None and new is None and past is not None:
        new = total - past
    caching = _cache_flags(decoder, given)

    def phase(name: str, sizes: dict[AxisRole, tuple[int, str]], *, cached: bool) -> Phase:
        why = f"takes the branch {'with' if cached else 'without'} the cache"
        flags = {flag: (yes == cached, why) for flag, yes in caching.items()}
        held = 0
        if cached and decoder.slots:
            held = past or min(USUAL["past"].sizes[0], decoder.slots - 1)
        return Phase(name, survey, sizes, flags, tokens, held)

    phases = []
    if not past and new != 1:
        phases.append(phase("prefill", {"past": (0, "nothing is cached yet")}, cached=False))
    if past != 0 and new in (None, 1):
        phases.append(phase("decode", {"new": (1, "one new token")}, cached=True))
    return phases or [phase("", {}, cached=bool(past))]


def plain_phases(survey: InputSurvey, given: Given) -> list[Phase]:
    """One, or one in which the flags pick each If's first branch and one for the second."""
    routes = {flag.name: flag.needed("flag")[0].route for flag in _flags(survey, given)}
    phases = []
    for side in (True, False) if routes else ():
        values = {name: bool(route.source(side)) for name, route in routes.items()}
        name = " ".join(f"{flag}={str(value).lower()}" for flag, value in values.items())
        flags = {
            flag: (value, "picks a branch; each is a scenario") for flag, value in values.items()
        }
        phases.append(Phase(name, survey, flags=flags))
    return phases or [Phase("", survey)]


def likely_phases(survey: InputSurvey, given: Given) -> list[list[Phase]]:
    """Readings of the model. The second is for when nothing runs under the first."""
    decoder = find_decoder(survey)
    plain = plain_phases(survey, given)
    return [_decoder_phases(decoder, given), plain] if decoder else [plain]
