"""Finds the ways in which a model is called, each of which is measured as a scenario of its own.

A decoder has a prefill and a decode phase. A model with a flag has a phase for each branch.
"""

from dataclasses import dataclass, field

from onnxlab.inputs.overrides import GivenInputs
from onnxlab.inputs.scan.dataflow import enclosing
from onnxlab.inputs.scan.graph_scan import Axis, GraphScan, ScannedInput
from onnxlab.inputs.scan.roles import USUAL_SIZES, AxisRole
from onnxlab.inputs.sizes.decoders import Decoder, find_decoder


@dataclass(frozen=True)
class Phase:
    """One way to call the model, with the sizes and flags that define it."""

    name: str
    scan: GraphScan
    sizes: dict[AxisRole, tuple[int, str]] = field(default_factory=dict)
    """The sizes that the phase sets, by role, each with its reason."""
    flags: dict[str, tuple[bool, str]] = field(default_factory=dict)
    """The values that the phase sets, by the name of a boolean input, each with its reason."""
    tokens: Axis | None = None
    """In a decoder, the axis that counts the new tokens."""
    cached: int = 0
    """How many tokens a cache of fixed size holds."""


def given_size(given: GivenInputs, axis: Axis) -> int | None:
    """Return the size that the user gave for an axis, by `--shape` or by `--dim`."""
    if axis.position >= 0 and axis.input in given.shapes:
        return given.shapes[axis.input][axis.position]
    return given.dims.get(axis.dim) if isinstance(axis.dim, str) else None


def _flags(scan: GraphScan, given: GivenInputs) -> list[ScannedInput]:
    """Return the boolean inputs that pick a branch of an If, unless the user gave their values."""
    open_ = (each for each in scan.inputs.values() if not given.has_values(each.name))
    return [each for each in open_ if each.declared.dtype == "bool" and each.used_as("flag")]


def _cache_flags(decoder: Decoder, given: GivenInputs) -> dict[str, bool]:
    """Return, for each flag that decides whether the cache is used, the value that says yes."""
    branches = {node: body for join in decoder.joins for node, body in enclosing(join)}
    return {
        flag.name: bool(use.transform.inverse(branches[use.node] == "then_branch"))
        for flag in _flags(decoder.scan, given)
        for use in flag.used_as("flag")
        if use.node in branches
    }


def _given_for(role: AxisRole, scan: GraphScan, given: GivenInputs) -> int | None:
    axes = (axis for symbol in scan.symbols if symbol.role == role for axis in symbol.axes)
    return next((size for axis in axes if (size := given_size(given, axis)) is not None), None)


def _stated_past(scan: GraphScan, given: GivenInputs, new: int) -> int | None:
    """Return how many tokens are cached, if a value that the user gave says so."""
    beyond_past = {"past": 0, "last_position": new - 1, "total": new}
    for name, values in given.values.items():
        for use in scan.inputs[name].used_as(*beyond_past) if values.items else ():
            arriving = use.transform.scale * float(values.items[0]) + use.transform.offset
            return max(0, round(arriving) - beyond_past[use.kind])
    return None


def _decoder_phases(decoder: Decoder, given: GivenInputs) -> list[Phase]:
    """Return the prefill and the decode phase, less any that the given sizes rule out."""
    scan, tokens = decoder.scan, decoder.tokens
    past, new, total = (_given_for(role, scan, given) for role in ("past", "new", "total"))
    if tokens and isinstance(tokens.dim, int):
        new = tokens.dim
    if decoder.slots:
        past = _stated_past(scan, given, new or 1)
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
            held = past or min(USUAL_SIZES["past"].sizes[0], decoder.slots - 1)
        return Phase(name, scan, sizes, flags, tokens, held)

    phases = []
    if not past and new != 1:
        phases.append(phase("prefill", {"past": (0, "nothing is cached yet")}, cached=False))
    if past != 0 and new in (None, 1):
        phases.append(phase("decode", {"new": (1, "one new token")}, cached=True))
    return phases or [phase("", {}, cached=bool(past))]


def _plain_phases(scan: GraphScan, given: GivenInputs) -> list[Phase]:
    """Return one phase or, if there are flags, two: for each If's first and second branch."""
    transforms = {flag.name: flag.used_as("flag")[0].transform for flag in _flags(scan, given)}
    phases = []
    for side in (True, False) if transforms else ():
        values = {name: bool(transform.inverse(side)) for name, transform in transforms.items()}
        name = " ".join(f"{flag}={str(value).lower()}" for flag, value in values.items())
        flags = {
            flag: (value, "picks a branch; each is a scenario") for flag, value in values.items()
        }
        phases.append(Phase(name, scan, flags=flags))
    return phases or [Phase("", scan)]


def likely_phases(scan: GraphScan, given: GivenInputs) -> list[list[Phase]]:
    """Return the model's phases under each interpretation of it, the likeliest first.

    What looks like a decoder is also read as a plain model, in case nothing runs otherwise.
    """
    decoder = find_decoder(scan)
    plain = _plain_phases(scan, given)
    return [_decoder_phases(decoder, given), plain] if decoder else [plain]
