"""Counts the false alarms and the misses of large suites, by simulation.

    PYTHONPATH=. python benchmarks/suite_alarms.py [--models 100] [--suites 600]

The stopping rule and the verdicts are onnxlab's own, and only the timings are made up. They are
seeded, so neither the hardware nor other work changes the counts.
"""

import argparse
from random import Random

from tests.simulated_suites import Noise, has_false_alarm, is_slower

USUAL, NOISY = Noise(spread_pct=2, round_s=0.5), Noise(spread_pct=6, round_s=6)
TRIES_WHEN_LANDED = 4
"""On one host: a landed version's own check, and three rechecks while it is inconclusive."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=100)
    parser.add_argument("--suites", type=int, default=600)
    arguments = parser.parse_args()
    models, suites, random = arguments.models, arguments.suites, Random(1)
    for noise, tries in ((NOISY, 1), (NOISY, TRIES_WHEN_LANDED)):
        print(f"No true change, {noise}, up to {tries} tries:")
        for label, size, shares, trials in (
            ("one model", 1, 1, 10 * suites),
            (f"{models} separate checks", models, 1, suites // 6),
            (f"a suite of {models}", models, models, suites),
        ):
            alarms = sum(has_false_alarm(random, size, noise, shares, tries) for _ in range(trials))
            print(f"  {label}: {alarms} of {trials} fail ({alarms / trials:.1%})", flush=True)
    for noise, truth_pct in ((USUAL, 3), (NOISY, 10)):
        for shares in (1, models):
            found = sum(is_slower(random, truth_pct, noise, shares) for _ in range(suites))
            print(f"+{truth_pct}% in one of {shares} models, {noise}: found in {found} of {suites}")


if __name__ == "__main__":
    main()
