"""How far a candidate's outputs are from a rival's, on the same inputs."""

from onnxlab.measure.differences import Leeway, difference, merge
from onnxlab.measure.rig import Cell
from onnxlab.probe.values import UNREADABLE, RawTensor, read_values
from onnxlab.results import Drift


def _steady(cell: Cell) -> set[str]:
    return {each.name for each in cell.outputs.details if each.verdict != "unstable"}


def _unreadable(value: object) -> bool:
    return isinstance(value, RawTensor) and value == UNREADABLE


def drift_between(base: Cell, candidate: Cell) -> Drift | None:
    """None if every output is random or cannot be read. New outputs do not count."""
    before, after = read_values(base.outputs_path), read_values(candidate.outputs_path)
    gone = [name for name in before[0] if name not in after[0]]
    new = [name for name in after[0] if name not in before[0]]
    renamed = dict(zip(gone, new, strict=True)) if len(gone) == len(new) else {}
    found = []
    for old in before[0]:
        if (name := renamed.get(old, old)) not in after[0]:
            return Drift(output=old, error=None, note="the candidate lacks it")
        pairs = [(ours[name], theirs[old]) for ours, theirs in zip(after, before, strict=True)]
        if old not in _steady(base) or name not in _steady(candidate):
            continue
        if any(map(_unreadable, pairs[0])):
            continue
        apart = merge(difference(*each, Leeway(tolerance=0)) for each in pairs)
        if apart.extra_rows or apart.share > 1:
            return Drift(output=name, error=None, note=apart.fault)
        if apart.fault:
            found.append(Drift(output=name, error=apart.share, note=apart.fault))
        elif apart.compared:
            found.append(Drift(output=name, error=apart.error, max_abs_error=apart.max_abs_error))
    return max(found, key=lambda each: each.error or 0, default=None)
