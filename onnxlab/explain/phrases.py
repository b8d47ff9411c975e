"""Changes to a graph, in words."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from onnxlab.errors import listing
from onnxlab.explain.regions import CONVERTERS, Difference, Region, arithmetic, size
from onnxlab.explain.structure import Structure
from onnxlab.inspection.sites import Site, text
from onnxlab.schema.wording import counted

_MOST_KINDS = 5


def tally(names: Iterable[str]) -> str:
    """As in `3 Conv, Relu`."""
    counts = Counter(names).most_common()
    return listing((f"{n} {name}" if n > 1 else name for name, n in counts), _MOST_KINDS)


def operators(sites: Iterable[Site]) -> str:
    return tally(site.op_type for site in sites)


def elsewhere(places: int) -> str:
    return f" and in {counted(places - 1, 'other place')}" if places > 1 else ""


def _where(graph: Structure, sites: Sequence[Site], places: int) -> str:
    own = set(sites)
    source = next((each for each in graph.up[sites[0]] if each not in own), None)
    if source is None:
        return f"at {sites[0].label}{elsewhere(places)}"
    name = source.label if isinstance(source, Site) else f"the input {text(source.name)}"
    return f"after {name}{elsewhere(places)}"


def _chief(graph: Structure, sites: Sequence[Site]) -> Site:
    return max(sites, key=lambda site: size(graph, site))


def _were(sites: Sequence[Site]) -> str:
    return "1 node was" if len(sites) == 1 else f"{len(sites):,} nodes were"


def _listed(graph: Structure, sites: Sequence[Site]) -> str:
    if len(sites) == 1:
        return f"{sites[0].label} ({sites[0].op_type})"
    return f"{operators(sites)}, such as {_chief(graph, sites).label}"


def _sizes(found: Difference, old: Site, new: Site) -> Iterator[str]:
    a, b = found.base, found.candidate
    weights = a.chief_weight(old), b.chief_weight(new)
    if weights[0] is not None and weights[1] is not None and weights[0].dims != weights[1].dims:
        yield f"its weights went from {list(weights[0].dims)} to {list(weights[1].dims)}"
    elif (before := a.parameters([old])) != (after := b.parameters([new])):
        yield f"its parameters went from {before:,} to {after:,}"
    x, y = a.output(old).shape, b.output(new).shape
    if x is not None and y is not None and x != y:
        yield f"its output went from {list(x)} to {list(y)}".replace("None", "?")
    if a.runs(old) != b.runs(new):
        yield f"it runs {counted(b.runs(new), 'time')}, not {a.runs(old):,}"


def _settings(found: Difference, old: Site, new: Site) -> Iterator[str]:
    before, after = found.base.settings(old), found.candidate.settings(new)
    if old.operator != new.operator:
        yield f"it was a {old.op_type} and is a {new.op_type}"
        return
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) != after.get(name):
            yield f"{name} went from {before.get(name, 'unset')} to {after.get(name, 'unset')}"


def _of_paired(found: Difference, region: Region) -> str:
    """Names the first of the nodes that changed the most, of those whose weights did if any."""

    def weight(new: Site) -> list[int]:
        sizes = zip(size(found.base, found.other[new]), size(found.candidate, new), strict=True)
        resized = found.base.bulk(found.other[new]) != found.candidate.bulk(new)
        return [resized, *(abs(after - before) for before, after in sizes)]

    new = max(region.candidate, key=weight)
    old, others = found.other[new], len(region.candidate) - 1
    said = [*_sizes(found, old, new), *_settings(found, old, new)][:3]
    verb = "changed" if region.kind == "altered" else region.kind
    message = f"{new.label} ({new.op_type}) {verb}: {'; '.join(said) or 'it has other inputs'}."
    return message + (f" {counted(others, 'other node')} {verb} with it." if others else "")


def _of_precision(found: Difference, region: Region) -> str:
    a, b, other = found.base, found.candidate, found.other
    steps = [
        (site, (arithmetic(a, other[site]), arithmetic(b, site)))
        for site in region.candidate
        if site in other
    ]
    steps = [(site, step) for site, step in steps if step[0] != step[1]]
    new, gone = ([s for s in side if s not in other] for side in (region.candidate, region.base))
    parts = []
    if steps:
        heavy = [each for each in steps if b.multiplies(each[0])] or steps
        before, after = Counter(step for _, step in heavy).most_common(1)[0][0]
        sites = [site for site, step in steps if step == (before, after)]
        parts.append(
            f"{counted(len(sites), 'node')} went from {before} to {after}: {_listed(b, sites)}."
        )
    for graph, sites, verb in ((b, new, "added"), (a, gone, "removed")):
        if sites:
            where = "with that" if steps else _where(graph, sites, region.places)
            what = "Conversions" if {site.op_type for site in sites} & CONVERTERS else "Nodes"
            parts.append(f"{what} were {verb} {where}: {_listed(graph, sites)}.")
    return " ".join(parts)


def describe(found: Difference, region: Region) -> str:
    a, b, old, new = found.base, found.candidate, region.base, region.candidate
    match region.kind:
        case "added":
            return f"{_were(new)} added {_where(b, new, region.places)}: {_listed(b, new)}."
        case "removed":
            return f"{_were(old)} removed {_where(a, old, region.places)}: {_listed(a, old)}."
        case "replaced":
            where = _where(b, new, region.places)
            return f"{_were(old)} replaced {where}: {operators(old)} by {_listed(b, new)}."
        case "precision":
            return _of_precision(found, region)
    return _of_paired(found, region)
