"""Looks for a setting with which the bad release wins the lost time back.

Many settings are timed briefly. The few that seem to help are then compared anew, so that no figure
comes from the rounds that chose its setting.
"""

import time
from collections.abc import Iterator

from onnxlab.jobs.bisection.comparing import Comparer, afresh, comparison_of, step_of
from onnxlab.jobs.tuning.changes import CPU_FOR_MEMORY, CPU_FOR_SPEED, Change, is_free
from onnxlab.model.protos import all_nodes
from onnxlab.providers.catalog import CPU, provider_named
from onnxlab.providers.provider import words
from onnxlab.schema.bisection import Bisection, Remedy
from onnxlab.schema.config import LEVELS, Config
from onnxlab.schema.document import Notice
from onnxlab.schema.host_profile import HostProfile
from onnxlab.schema.spec import BENCH_LEVELS, Effort
from onnxlab.schema.wording import counted
from onnxlab.timing.context import Cell, unfailed
from onnxlab.timing.model_under_test import ModelUnderTest
from onnxlab.timing.rounds import run_rounds
from onnxlab.timing.stopping import FixedRounds

_DISABLED = "optimization.disable_specified_optimizers"
_OPTIMIZERS = words(
    """NchwcTransformer NhwcTransformer TransposeOptimizer ConstantFolding ConvActivationFusion
    ConvAddActivationFusion MatMulAddFusion GemmActivationFusion MatMulScaleFusion
    MatmulTransposeFusion AttentionFusion SkipLayerNormFusion BiasGeluFusion QuickGeluFusion
    DynamicQuantizeMatMulFusion MatMulIntegerToFloatFusion"""
)
"""Those that choose a layout or another kernel. A release ignores a name that it does not know."""
_FOR_QUANTIZED = {
    "session.disable_quant_qdq": "1",
    "session.qdqisint8allowed": "1",
    "session.enable_quant_qdq_cleanup": "1",
    "session.qdq_matmulnbits_accuracy_level": "1",
}
_ON_ARM = {"mlas.disable_kleidiai": "1"}
_SECONDS: dict[Effort, float] = {"quick": 15, "normal": 120, "thorough": 900}
"""No more settings are started after this time."""
_TIMED_TOGETHER = 6
_MOST_CONFIRMED = 3
_WORTHWHILE_SHARE = 0.25
"""A setting must win back this much of the lost time."""


def _option(key: str, value: str) -> Change:
    return Change(key, f"{key}={value}", session=((key, value),))


def _changes(start: Config, host: HostProfile, *, quantized: bool) -> Iterator[Change]:
    """Yield the settings to try, the likeliest first. None gives up accuracy on purpose."""
    for level in reversed(BENCH_LEVELS):
        if LEVELS.index(level) < LEVELS.index(start.level):
            yield Change("level", f"level {level}", level=level)
    if start.provider != CPU:
        for key, value in provider_named(start.provider).tuning.for_speed.items():
            yield Change(key, f"{start.provider}.{key}={value}", provider=((key, value),))
        return
    # More threads would speed up the good release too, and so only hide the slowdown.
    for count in sorted({1, max(1, start.threads // 2)} - {start.threads}):
        yield Change("threads", counted(count, "thread"), threads=count)
    options = {key: value for each in CPU_FOR_SPEED + CPU_FOR_MEMORY for key, value in each.session}
    options |= (_FOR_QUANTIZED if quantized else {}) | (_ON_ARM if host.arch == "aarch64" else {})
    yield from (_option(key, value) for key, value in options.items())
    yield from (_option(_DISABLED, name) for name in _OPTIMIZERS if start.level != "disable")


def _changed(start: Config, change: Change) -> Config:
    return start.model_copy(
        update={
            "level": change.level or start.level,
            "threads": change.threads or start.threads,
            "session_options": start.session_options | dict(change.session),
            "provider_options": start.provider_options | dict(change.provider),
        }
    )


def _screen(
    found: Bisection, comparer: Comparer, model: ModelUnderTest, bad: Cell, effort: Effort
) -> list[tuple[float, Change, Cell]]:
    """Time the settings for one round, and return each correct one with its change in percent."""
    quantized = any(node.op_type == "DequantizeLinear" for node in all_nodes(model.model))
    every = _changes(bad.config, comparer.context.host.profile, quantized=quantized)
    left = [change for change in every if is_free(change, bad.config)]
    scenario, observer = model.feeds.number_of(bad.scenario.name), comparer.observer
    deadline, timed = time.monotonic() + _SECONDS[effort], []
    while left and time.monotonic() < deadline:
        changes, left = left[:_TIMED_TOGETHER], left[_TIMED_TOGETHER:]
        configs = [_changed(bad.config, change) for change in changes]
        piloted = model.add_cells(scenario, configs, comparer.budget, observer)
        right = {
            afresh(cell): change
            for cell, change in zip(piloted, changes, strict=True)
            if not cell.error and cell.outputs.verdict != "mismatch"
        }
        rule = FixedRounds([plain := afresh(bad), *right], 1)
        run_rounds(comparer.context, rule, observer, paired=True, step="trying settings")
        for cell in () if plain.error else unfailed([*right]):
            found.settings_tried.append(right[cell].words)
            timed.append((comparison_of((plain, cell), 0).change_pct or 0, right[cell], cell))
    if left:
        message = f"The time was up with {counted(len(left), 'setting')} still untried."
        hint = "A higher --effort allows more time."
        found.notes.append(Notice(code="settings_untried", message=message, hint=hint))
    return timed


def add_remedies(
    found: Bisection, comparer: Comparer, model: ModelUnderTest, ends: list[Cell], effort: Effort
) -> None:
    """Add the settings that make the bad release faster. `ends` are the cells of good and bad."""
    whole = found.whole
    worthwhile_pct = 100 * _WORTHWHILE_SHARE * whole.change_ms / whole.after_ms
    worthwhile_pct = max(worthwhile_pct, whole.threshold_pct)
    timed = sorted(_screen(found, comparer, model, ends[1], effort), key=lambda each: each[0])
    best = {
        afresh(c): change for pct, change, c in timed[:_MOST_CONFIRMED] if pct < -worthwhile_pct
    }
    if not best:
        return
    good, bad = map(afresh, ends)
    pairs = [(end, cell) for cell in best for end in (bad, good)]
    comparer.until_decided("confirming settings", [pairs], worthwhile_pct)
    for cell in () if good.error or bad.error else unfailed([*best]):
        gain = step_of([whole.after] * 2, (bad, cell), worthwhile_pct)
        left = step_of([whole.before, whole.after], (good, cell), whole.threshold_pct)
        if gain.verdict == "faster":
            remedy = Remedy(change=best[cell].words, config=cell.config, gain=gain, left=left)
            found.remedies.append(remedy)
    found.remedies.sort(key=lambda remedy: remedy.gain.change_pct)
