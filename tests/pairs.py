"""Gives real measurements a verdict that does not depend on the host."""

from onnxlab.stats import figures


def script_ratio(monkeypatch, ratio):
    """Every comparison of latency finds this ratio, within 1%."""

    def pairs_ms(base, _candidate):
        ms = figures.latency(base).p50
        return [(ms, ms * ratio * factor) for factor in (0.995, 1, 1 / 0.995) * 2]

    monkeypatch.setattr(figures, "pairs_ms", pairs_ms)
