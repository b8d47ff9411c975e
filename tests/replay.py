"""The watch's decisions on a bare series, with no lab."""

from collections.abc import Iterator, Sequence

from onnxlab.stats.change_points import (
    WINDOW,
    History,
    Step,
    find_step,
    judge_suspicion,
    points_since_return,
)


def replay(
    p50_ms: Sequence[float], floor_pct: float, ranges_pct: Sequence[float] = ()
) -> Iterator[tuple[int, Step]]:
    """The steps that a lab confirms if it gets these points one by one with no change recorded,
    each with the point that confirms it. The next point stands for the fresh run."""
    standing: list[Step] = []
    suspected = None
    for count in range(1, len(p50_ms) + 1):
        standing = [s for s in standing if not points_since_return(s, p50_ms[s.first : count])]
        offset = max(0, count - WINDOW)
        cuts = [step.first - offset for step in standing if step.first > offset]
        found = find_step(History(p50_ms[offset:count], cuts, floor_pct, ranges_pct[offset:count]))
        if found and suspected and judge_suspicion(suspected, found) == "confirmed":
            standing.append(found._replace(first=found.first + offset))
            yield count - 1, standing[-1]
            found = None
        suspected = found
