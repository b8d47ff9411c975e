"""Figures for plotly.js, as plain data. Lines differ in dash and marker as well as in colour."""

import html
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from onnxlab.schema.wording import printable, shortened
from onnxlab_dashboards.view import Figure

MAX_LINES = 8
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x", "triangle-down", "cross", "star")
_DASHES = ("solid", "dash", "dot", "dashdot")
_CURVE_POINTS = 200
_SHOWN_SHARE = 0.98
_WIDEST_LINEAR = 8


class Dot(NamedTuple):
    """A point of a chart, with the interval of its `y`, its hover text and its link."""

    x: float | str
    y: float
    low: float | None = None
    high: float | None = None
    label: str = ""
    url: str = ""


def escaped(label: str) -> str:
    """Escape a label, in which plotly.js would read tags and links, and fill in %{...}."""
    return html.escape(printable(label), quote=False).replace("%{", "%&#123;")


def _style(number: int) -> dict[str, Any]:
    colour = f"--series-{number % MAX_LINES}"
    return {
        "line": {"color": colour, "dash": _DASHES[number % len(_DASHES)], "width": 1.6},
        "marker": {"color": colour, "symbol": _SYMBOLS[number % len(_SYMBOLS)], "size": 8},
    }


def axis(title: str, **more: Any) -> dict[str, Any]:
    lines = {"gridcolor": "--line", "linecolor": "--line", "zeroline": False}
    return {"title": {"text": escaped(title), "standoff": 8}, "automargin": True, **lines, **more}


def log_axis(title: str, **more: Any) -> dict[str, Any]:
    return axis(title, type="log", dtick="D2", minorloglabels="complete", **more)


def figure(traces: list[dict[str, Any]], x: dict[str, Any], y: dict[str, Any]) -> Figure:
    layout = {
        "xaxis": x,
        "yaxis": y,
        "showlegend": len(traces) > 1,
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
        "margin": {"l": 8, "r": 12, "t": 12, "b": 8},
        "font": {"color": "--ink", "family": "system-ui, sans-serif", "size": 12},
        "hoverlabel": {"bgcolor": "--panel", "font": {"color": "--ink"}, "align": "left"},
        "hovermode": "closest",
        "dragmode": False,
        "paper_bgcolor": "--panel",
        "plot_bgcolor": "--panel",
    }
    return {"data": traces, "layout": layout}


def trace(name: str, points: Sequence[Dot], number: int = 0, mode: str = "markers") -> Figure:
    """Return one series of points with their intervals. `number` chooses its colour and marker."""
    style = _style(number)
    bars = {
        "array": [None if p.high is None else p.high - p.y for p in points],
        "arrayminus": [None if p.low is None else p.y - p.low for p in points],
    }
    return {
        "type": "scatter",
        "mode": mode,
        "name": escaped(shortened(name, 60)),
        "x": [escaped(p.x) if isinstance(p.x, str) else p.x for p in points],
        "y": [p.y for p in points],
        "error_y": {**bars, "color": style["line"]["color"], "thickness": 1, "width": 3}
        | {"visible": any(p.low is not None for p in points)},
        "hovertext": ["<br>".join(map(escaped, p.label.split("\n"))) for p in points],
        "hoverinfo": "text",
        "customdata": [p.url for p in points],
        **style,
    }


def distributions(timings_ms: Mapping[str, Sequence[float]]) -> Figure:
    """Draw timings as cumulative distributions, so that no bin's width decides what is seen."""
    traces, ends = [], []
    for number, (name, timings) in enumerate(timings_ms.items()):
        ordered, count = sorted(timings), len(timings)
        ranks = sorted({(count - 1) * step // _CURVE_POINTS for step in range(_CURVE_POINTS + 1)})
        curve = {
            "type": "scatter",
            "mode": "lines",
            "name": escaped(shortened(name, 60)),
            "x": [float(f"{ordered[rank]:.4g}") for rank in (0, *ranks)],
            "y": [0, *(round(100 * (rank + 1) / count, 1) for rank in ranks)],
            "hovertemplate": "%{y}% took at most %{x} ms",
            "line": _style(number)["line"] | {"shape": "hv"},
        }
        traces.append(curve)
        ends += [ordered[0], ordered[int(count * _SHOWN_SHARE)]]
    low, high = min(ends), max(ends)
    x = axis("ms", range=[low - (high - low) / 30, high + (high - low) / 30])
    if high > low * _WIDEST_LINEAR:
        x = log_axis("ms, on a logarithmic scale", range=[math.log10(low / 1.1), math.log10(high)])
    return figure(traces, x, axis("share of inferences", ticksuffix="%", range=[0, 102]))


def scaling(lines: Mapping[str, Sequence[Dot]], x_title: str, y_title: str) -> Figure:
    """Draw lines over a logarithmic x axis, such as latency by the number of threads."""
    shown = enumerate(itertools.islice(lines.items(), MAX_LINES))
    traces = [trace(name, sorted(points), n, "lines+markers") for n, (name, points) in shown]
    ticks = sorted({point.x for points in lines.values() for point in points})
    x = axis(x_title, type="log", tickvals=ticks, minorloglabels="complete")
    drawn = figure(traces, x, axis(y_title, rangemode="tozero"))
    drawn["layout"]["showlegend"] = True
    return drawn
