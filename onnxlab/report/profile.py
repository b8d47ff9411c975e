"""Where a result's time went."""

from collections.abc import Iterator

from onnxlab.errors import listing
from onnxlab.report.outline import Line, Section, filled, line
from onnxlab.report.table import Row, Table
from onnxlab.schema.input_plan import shape_text
from onnxlab.schema.profiles import Kernel, LevelEffect, Part, Profile, Rewrite
from onnxlab.schema.results import Result
from onnxlab.schema.wording import (
    ABSENT,
    counted,
    figure,
    percentage,
    printable,
    shortened,
)

_MOST_PARTS = 10
_MOST_REWRITES = 6
_LEAST_SHOWN_SHARE = 0.0005
_SPLIT_SHARE = 0.2
"""A module with more of the time than this is shown by its parts."""
_NOTABLE_OVERHEAD_PCT = 25
_NOTABLE_EXCESS = 1.05


def origin_text(kernel: Kernel) -> str:
    if kernel.origin == "inserted":
        return f"inserted for {shortened(kernel.beside)}" if kernel.beside else "inserted"
    if kernel.origin == "unknown":
        return f"{shortened(kernel.name)} (origin unknown)"
    return shortened(kernel.nodes[0]) + (f" +{len(kernel.nodes) - 1}" if kernel.nodes[1:] else "")


def shapes_text(shapes: list[list[int]]) -> str:
    return " ".join(map(shape_text, shapes))


def _kernels(profile: Profile, most: int) -> Table:
    shown = profile.kernels[:most]
    repeats, mixed = any(k.calls != 1 for k in shown), bool(profile.partitions)
    rows = [
        [
            *(origin_text(each), each.operator, each.provider if mixed else ABSENT),
            *(
                figure(each.self_ms),
                percentage(each.share),
                f"{each.calls:g}" if repeats else ABSENT,
            ),
            *(each.bound or ABSENT, percentage(each.peak_share, 0)),
            *(shapes_text(each.input_shapes[:1]), shapes_text(each.output_shapes[:1])),
        ]
        for each in shown
    ]
    header = ["node", "kernel", "provider", "ms", "share", "calls", "bound", "of peak", "in", "out"]
    printed = [Row([printable(cell or ABSENT) for cell in row]) for row in rows]
    return filled(Table(header, printed, frozenset({0, 1, 2, 6, 8, 9})))


def with_the_rest(profile: Profile, parts: list[Part]) -> list[Part]:
    """So that the shares add up, though some kernels have no module or are not listed."""
    share = 1 - sum(each.share for each in parts)
    if not parts or share < _LEAST_SHOWN_SHARE:
        return parts
    kernels = profile.kernel_count - sum(each.kernels for each in parts)
    self_ms = share * (profile.kernel_ms or 0)
    return [*parts, Part(name="(in none of these)", kernels=kernels, self_ms=self_ms, share=share)]


def _parts(name: str, profile: Profile, parts: list[Part]) -> Table:
    rows = [
        Row([printable(shortened(p.name)), str(p.kernels), figure(p.self_ms), percentage(p.share)])
        for p in with_the_rest(profile, parts[:_MOST_PARTS])
    ]
    return Table([name, "kernels", "ms", "share"], rows)


def telling_modules(modules: list[Part]) -> list[Part]:
    """Paths of which none lies within another."""

    def below(path: str) -> list[Part]:
        return [each for each in modules if each.name.rpartition("/")[0] == path]

    shown, waiting = [], below("")
    while waiting:
        part = waiting.pop()
        parts = below(part.name) if part.share > _SPLIT_SHARE else []
        if sum(each.share for each in parts) > part.share / 2:
            waiting += parts
        else:
            shown.append(part)
    return sorted(shown, key=lambda each: -each.share)


def rewrite_text(rewrite: Rewrite) -> str:
    before, count = rewrite.before, f"{rewrite.count:,}"
    match rewrite.kind:
        case "fused":
            pattern = "+".join(before) if len(before) <= 5 else f"{len(before)} nodes each"
            return f"{count} {rewrite.after} from {pattern}"
        case "replaced":
            return f"{count} {rewrite.after} for {before[0]}"
        case "inserted":
            return f"{count} {rewrite.after} inserted"
    return f"{count} {rewrite.kind} ({listing(before, 3)})"


def _level(effect: LevelEffect) -> Row:
    said = (
        listing(map(rewrite_text, effect.rewrites), _MOST_REWRITES)
        if effect.rewrites
        else "nothing"
    )
    return Row([effect.level, f"{effect.nodes:,}", printable(said)])


def _placement(profile: Profile) -> Table:
    rows = [
        Row(
            [
                each.provider,
                f"{each.node_count:,}",
                printable(listing(map(shortened, each.nodes[:3]))),
            ]
        )
        for each in profile.partitions
    ]
    return Table(["provider", "nodes", "starting with"], rows, frozenset({0, 2}))


def legend(profile: Profile, most: int) -> Iterator[Line]:
    for notice in (*profile.warnings, *profile.notes):
        yield line(f"{notice.message} {notice.hint}", "warning")
    text = f"From {counted(profile.inferences, 'inference')} in a session of their own. One took "
    text += f"{figure(profile.profiled_ms)} ms with the profiler and {figure(profile.plain_ms)} ms "
    text += f"without it ({profile.overhead_pct:+.0f}%)."
    if profile.call_overhead_us:
        text += f" {profile.call_overhead_us:.1f} µs of that was taken off each kernel call."
    if profile.timed == "kernels" and (profile.kernel_ms or 0) > profile.plain_ms * _NOTABLE_EXCESS:
        text += " The kernels' times still hold some of it, so their shares are the surer figures."
    elif profile.timed == "kernels" and profile.overhead_pct > _NOTABLE_OVERHEAD_PCT:
        text += " The times of small kernels are rough."
    yield line(text, "quiet")
    if profile.kernel_ms is not None:
        text = f"{counted(profile.kernel_count, 'kernel')} took {figure(profile.kernel_ms)} ms, of "
        text += f"which {percentage(profile.inserted_share)} in inserted ones and "
        text += f"{percentage(max(0, 1 - (profile.mapped_share or 0)))} in ones of unknown origin."
        yield line(
            text + f" The slowest {most} are listed." * (profile.kernel_count > most), "quiet"
        )
    if peaks := profile.peaks:
        slowest = figure(peaks.bandwidth[-1].gb_per_s) if peaks.bandwidth else ABSENT
        text = f"Peaks on {counted(peaks.threads, 'thread')}: {figure(peaks.fp32_gmacs)} GMAC/s in "
        text += f"fp32, {figure(peaks.int8_gmacs)} in int8, and {slowest} GB/s past the caches. "
        yield line(f"{text}overhead: neither MACs nor bytes explain a tenth of its time.", "quiet")


def sections(result: Result, profile: Profile, most: int = 10) -> list[Section]:
    """`profile` is the result's, whole or abridged."""
    parts: list[list[Line] | Table] = [_kernels(profile, most)]
    parts += [_placement(profile)] if profile.partitions else []
    details: list[list[Line] | Table] = []
    if profile.timed == "kernels":
        modules = telling_modules(profile.modules)
        details += [
            _parts("operator", profile, profile.operators),
            *([_parts("module", profile, modules)] * bool(modules)),
        ]
    if profile.levels:
        rows = [Row(["the file", f"{profile.file_nodes:,}", ""]), *map(_level, profile.levels)]
        details.append(Table(["level", "nodes", "what it did"], rows, frozenset({0, 2})))
    side = f" of the {result.side}" if result.side else ""
    side += f" of the variant {result.variant}" if result.variant else ""
    title = printable(f"Profile{side}: {result.config.label()}")
    found = [Section(title, [*parts, [*legend(profile, most)]])]
    return found + [Section("By operator, module and level", details, folded=True)] * bool(details)


def shown(results: list[Result]) -> list[tuple[Result, Profile]]:
    """One for each provider and side: its fastest."""
    profiled = [(r, r.profile) for r in results if r.profile and r.latency_ms]
    profiled.sort(
        key=lambda pair: pair[0].latency_ms.p50 if pair[0].latency_ms else 0, reverse=True
    )
    chosen = {(result.side, result.provider): (result, profile) for result, profile in profiled}
    return [*reversed(chosen.values())]


def of_results(run_id: str, results: list[Result]) -> Iterator[Section]:
    for result, profile in shown(results):
        first, *others = sections(result, profile)
        more = f"All kernels, the trace and the optimized graph: onnxlab profile {run_id}"
        more += f" --result {result.id[:8]} --save FOLDER"
        yield from (Section(first.title, [*first.parts, [line(more, "quiet")]]), *others)
