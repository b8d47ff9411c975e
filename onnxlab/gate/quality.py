"""Holds a loss of quality to --max-loss, and words figures of quality for gates and reports."""

from collections.abc import Iterator

from onnxlab.gate.cells import GatedCell
from onnxlab.gate.changes import accept_hint, reference_name
from onnxlab.schema.document import Notice
from onnxlab.schema.gate import Reason
from onnxlab.schema.outputs import FLOAT32_TOLERANCE
from onnxlab.schema.quality import Faults, Quality, deciding
from onnxlab.schema.results import Comparison, ReferenceSide
from onnxlab.schema.wording import figure

_MORE_SAMPLES = "More samples would narrow the interval."
_REAL_SAMPLES = (
    "Give a few hundred real samples with --inputs, and their --labels if you have them."
)

_LOPSIDED = 1.1
"""An interval whose one side is so much longer than the other is not written with ±."""


def number_text(quality: Quality, value: float) -> str:
    """Write a value of a metric, such as `92.7%` or `41.2 dB`."""
    unit = quality.definition.unit
    if unit:
        return f"{value:.1%}" if unit == "%" else f"{value:.1f} {unit}"
    if quality.metric == "cosine":
        return f"{value:.4f}"
    return f"{value:.2g}" if abs(value) < 1e-3 else "-" * (value < 0) + figure(abs(value))


def _signed(value: float, decimals: int) -> str:
    return f"{value:+.{decimals}f}" if round(value, decimals) else f"{0:.{decimals}f}"


def change_of(quality: Quality) -> tuple[float, float | None, float | None] | None:
    """Return the change of a metric with labels and its interval, in the units shown."""
    if quality.base_value is None or quality.loss is None:
        return None
    definition = quality.definition
    factor = (-1 if definition.higher_is_better else 1) * (100 if _change_unit(quality) else 1)
    if quality.loss_low is None or quality.loss_high is None:
        return quality.loss * factor, None, None
    low, high = sorted([quality.loss_low * factor, quality.loss_high * factor])
    return quality.loss * factor, low, high


def _change_unit(quality: Quality) -> str:
    definition = quality.definition
    return "%" if definition.relative else " points" * (definition.unit == "%")


def change_text(quality: Quality) -> str:
    """Write the change of a metric with labels, such as `0.0 ± 0.8 points`."""
    if not (found := change_of(quality)):
        return ""
    (change, low, high), unit = found, _change_unit(quality)
    if quality.equivalent:
        return "none" if not change else _signed(change, 2 if unit else 4) + unit
    decimals = 1 if unit else 4
    text = _signed(change, decimals)
    if low is None or high is None:
        return text + unit
    near, far = sorted([high - change, change - low])
    if far > _LOPSIDED * near:
        return f"{text}{unit}, from {_signed(low, decimals)} to {_signed(high, decimals)}"
    return f"{text} ± {far:.{decimals}f}{unit}"


def interval_text(quality: Quality) -> str:
    if (
        quality.low is None
        or quality.high is None
        or (quality.equivalent and quality.base_value is None)
    ):
        return ""
    return f"{number_text(quality, quality.low)} to {number_text(quality, quality.high)}"


def quality_text(quality: Quality) -> str:
    """Write a figure in words, such as `accuracy 92.7% (change 0.0 ± 0.8 points)`."""
    text = f"{quality.definition.label} {number_text(quality, quality.value)}"
    if quality.planned:
        return f"{text} on planned inputs"
    detail = f"change {change_text(quality)}" if change_of(quality) else interval_text(quality)
    return f"{text} ({detail.replace('change none', 'no change')})" if detail else text


def faults_text(faults: Faults) -> str:
    """Say in which nodes the outputs go wrong, and whether that was confirmed."""
    if faults.in_fusion:
        nodes = ", ".join(f"{each.node} ({each.operator})" for each in faults.nodes)
        return (
            f"The fault is in how onnxruntime rewrites these nodes together: {nodes}. With the "
            f"first one's tensor made an output, the error of {faults.output_error:.2g} goes away."
        )
    nodes = ", ".join(f"{e.node} ({e.operator}, adds {e.error:.2g})" for e in faults.nodes)
    return (
        f"The first nodes at fault: {nodes}. The fault was still there with the inner tensors "
        f"made outputs (an error of {faults.exposed_error:.2g}, against {faults.output_error:.2g})."
    )


def _limit_text(quality: Quality) -> str:
    return f"the --max-loss of {(quality.max_loss or 0) * 100:g}%"


def open_text(quality: Quality) -> str:
    """Say why a figure leaves open whether the loss is within its limit."""
    if quality.doubt:
        return (
            f"{quality_text(quality)} cannot show that the loss is within limits: {quality.doubt}"
        )
    return (
        f"{quality_text(quality)}, so {quality.samples:,} samples leave open whether the loss is "
        f"within {_limit_text(quality)}"
    )


def loss_problem(quality: Quality | None, unknown: Notice | None, *, strict: bool) -> str:
    """Say why a tuning may not recommend something of this quality, or nothing if it may."""
    if quality is None:
        return unknown.message.rstrip(".") if unknown else "its quality could not be measured"
    if quality.verdict == "worse":
        return f"{quality_text(quality)} is past {_limit_text(quality)}"
    allowed = quality.verdict == "within" if strict else quality.likely_within
    return "" if allowed else open_text(quality)


def _is_unchanged(comparison: Comparison) -> bool:
    return comparison.drift is not None and comparison.drift.size <= FLOAT32_TOLERANCE


def _keeps_quality(comparison: Comparison | None) -> bool:
    """Return whether a comparison shows the loss to be within the limit.

    Planned inputs can show only that the outputs have not changed.
    """
    if comparison is None or not (quality := deciding(comparison.quality)):
        return False
    return quality.verdict == "within" or (quality.planned and _is_unchanged(comparison))


def _against(cell: GatedCell, side: ReferenceSide, comparison: Comparison) -> Reason:
    quality, reference = deciding(comparison.quality), reference_name(cell, side)
    if comparison.quality_unknown:
        text = f"against {reference}: {comparison.quality_unknown.message}"
        return cell.reason("fail", "quality", text, accept_hint(cell), against=side)
    if quality is None:
        text, hint = "its quality was not measured.", "Upgrade that host's worker."
        return cell.reason("error", "not_measured", text, hint, against=side)
    if quality.verdict != "worse":
        hint = _REAL_SAMPLES if quality.planned else "" if quality.doubt else _MORE_SAMPLES
        text = f"against {reference}, {open_text(quality)}."
        return cell.reason("undecided", "quality_undecided", text, hint, against=side)
    text = f"against {reference}, {quality_text(quality)} on {quality.samples:,} samples is past "
    return cell.reason(
        "fail", "quality", f"{text}{_limit_text(quality)}.", accept_hint(cell), against=side
    )


def quality_reasons(cell: GatedCell) -> Iterator[Reason]:
    """Yield a cell's reasons on quality against the baseline and the pinned version."""
    sides: tuple[ReferenceSide, ...] = ("base", "pinned")
    for side in sides if cell.run.spec.max_loss is not None else ():
        comparison = cell.comparison(side)
        if not (comparison and comparison.base) or _keeps_quality(comparison):
            continue
        if not (cell.is_copy_of(side) or comparison.of_same_bytes):
            reason = _against(cell, side, comparison)
            reason.inherited = cell.is_copy_of("head") or _keeps_quality(cell.comparison("head"))
            yield reason
