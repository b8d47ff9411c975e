"""The searches of a bisection, on scripted verdicts, and the specs that start one."""

import itertools
import math
import random
from types import SimpleNamespace

import pytest

from onnxlab.errors import InputError
from onnxlab.explain.kernel_groups import KernelGroup
from onnxlab.jobs.bisection.kernels import slowed_groups
from onnxlab.jobs.bisection.remedies import _changes
from onnxlab.jobs.bisection.search import Search
from onnxlab.jobs.bisection.shrinking import smallest_showing
from onnxlab.jobs.kinds import require_ends
from onnxlab.schema.bisection import Step
from onnxlab.schema.config import Config
from onnxlab.schema.releases import between
from onnxlab.schema.spec import parse_spec

pytestmark = pytest.mark.quick


def searched(times, skipped=(), unsure=lambda _: False):
    """Search releases that are named by their place, and that take these times."""

    def step(first, last):
        before, after = times[int(first)], times[int(last)]
        verdict = "slower" if after > before else "faster" if after < before else "same"
        return Step.model_construct(
            before=first, after=last, verdict="inconclusive" if unsure((first, last)) else verdict
        )

    def compare(first, middle, last):
        asked.append(int(middle))
        return None if int(middle) in skipped else (step(first, middle), step(middle, last))

    asked, names = [], [*map(str, range(len(times)))]
    search = Search(names, compare)
    search.narrow(Step.model_construct(before=names[0], after=names[-1], verdict="slower"))
    assert all(asked.count(each) <= 1 for each in skipped)
    return search


def ranges(steps):
    return [(int(step.before), int(step.after)) for step in steps]


def subsets(items):
    items = [*items]
    return (c for size in range(len(items) + 1) for c in itertools.combinations(items, size))


@pytest.mark.parametrize("count", range(2, 34))
def test_one_slowdown_is_found_in_the_fewest_comparisons(count):
    for culprit in range(1, count):
        search = searched([1] * culprit + [2] * (count - culprit))
        assert ranges(search.slower) == [(culprit - 1, culprit)]
        assert len(search.comparisons) <= math.ceil(math.log2(count - 1))


def test_skipped_releases_widen_the_answer_by_just_those_beside_the_culprit():
    for culprit, skipped in itertools.product(range(1, 8), subsets(range(1, 7))):
        usable = [each for each in range(8) if each not in skipped]
        honest = max(n for n in usable if n < culprit), min(n for n in usable if n >= culprit)
        assert ranges(searched([1] * culprit + [2] * (8 - culprit), skipped).slower) == [honest]


def test_a_slowdown_in_several_steps_is_found_at_each():
    for culprits in filter(None, subsets(range(1, 8))):
        times = [1 + sum(each <= place for each in culprits) for place in range(8)]
        assert ranges(searched(times).slower) == [(each - 1, each) for each in culprits]


def test_whatever_goes_up_and_down_only_a_release_that_lost_is_named():
    for times in itertools.product((1, 2, 3), repeat=7):
        if times[-1] > times[0]:
            found = ranges(searched(times).slower)
            assert found
            assert all(last == first + 1 and times[last] > times[first] for first, last in found)


def test_inconclusive_comparisons_give_a_range_and_never_a_wrong_release():
    pairs = [(str(a), str(b)) for a, b in itertools.combinations(range(5), 2)]
    for culprit, unsure in itertools.product(range(1, 5), subsets(pairs)):
        search = searched([1] * culprit + [2] * (5 - culprit), unsure=unsure.__contains__)
        ((first, last),) = ranges(search.slower)
        assert first < culprit <= last


def test_no_step_is_lost_without_a_word():
    chance = random.Random(0)
    for culprits in [*filter(None, subsets(range(1, 8)))] * 10:
        times = [1 + sum(each <= place for each in culprits) for place in range(8)]
        search = searched(times, unsure=lambda _: chance.random() < 0.3)
        told = ranges([*search.slower, *search.undecided])
        assert all(any(first < each <= last for first, last in told) for each in culprits)


def test_an_inconclusive_release_is_passed_by():
    search = searched([1, 1, 2, 2, 2, 2, 2, 2], unsure=lambda pair: "4" in pair)
    assert ranges(search.slower) == [(1, 2)]


def test_a_cut_keeps_just_the_units_that_the_slowdown_needs():
    for needed in subsets(range(1, 9)):
        shows = lambda _, units, needed=needed: {0, *needed} <= units  # noqa: E731
        assert smallest_showing([0], lambda _: [*range(9)], shows) == {0, *needed}
    assert smallest_showing([0, 5], lambda _: [*range(9)], lambda _, units: 5 in units) == {5}
    assert smallest_showing([0], lambda _: [*range(9)], lambda *_: False) is None
    assert smallest_showing([0], lambda _: [0], lambda *_: False) is None


@pytest.mark.parametrize(
    ("times", "named"),
    [
        ([(0.5, 0.52), (0.1, 0.2), (0.4, 1.3)], [2, 1]),
        ([(0.9, 0.92), (0.05, 0.1), (0.05, 0.12)], []),  # The time was lost between the kernels.
        ([(0.005, 0.01)] * 200, [0]),
    ],
)
def test_kernels_are_named_only_if_they_account_for_the_slowdown(times, named):
    groups = [KernelGroup([SimpleNamespace(ms=a)], [SimpleNamespace(ms=b)]) for a, b in times]
    step = Step.model_construct(before_ms=1, after_ms=2, change_pct=100, threshold_pct=2)
    assert [*map(groups.index, slowed_groups(groups, step))] == named


def test_a_short_release_means_its_newest_patch():
    known = ["1.30.0", "1.24.4", "1.24.1", "1.25.0", "1.9.0", "1.25.1", "1.26.0.dev1", "1.26.0"]
    assert between("1.24", "1.25", known) == ["1.24.4", "1.25.0", "1.25.1"]
    assert between("1.24.1", "1.25.0", known) == ["1.24.1", "1.24.4", "1.25.0"]


@pytest.mark.parametrize(
    ("typed", "read"), [(1.3, "1.30"), (1.24, "1.24"), (" v1.24.1 ", "1.24.1"), ("1.20", "1.20")]
)
def test_a_release_is_read_as_it_was_meant(typed, read):
    assert parse_spec({"good": typed}).good == read


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"good": "1.24"}, "needs a good release and a bad one"),
        ({"runtimes": "default"}, "needs a good release and a bad one"),
        ({"good": "1.32", "bad": "1.24"}, "must be later"),
        ({"good": "1.24", "bad": "1.24"}, "must be later"),
        ({"good": "1.24", "bad": "1.24.2"}, "must be later"),
        ({"good": "1.24", "bad": "1.32", "runtimes": "a,b"}, "not both"),
        ({"good": "1.3", "bad": "1.32"}, "1.16 or newer"),
        ({"good": "1.24 --index-url x", "bad": "1.32"}, "is not a release"),
        ({"good": "latest", "bad": "1.32"}, "is not a release"),
        ({"good": True, "bad": "1.32"}, "is not a release"),
    ],
)
def test_bad_ends_are_refused(keys, said):
    with pytest.raises(InputError, match=said):
        require_ends(parse_spec(keys))


@pytest.mark.parametrize(("threads", "tried"), [(1, set()), (8, {1, 4})])
def test_more_threads_are_not_offered_as_winning_the_time_back(host, threads, tried):
    start = Config(runtime="default", provider="cpu", level="all", threads=threads)
    changes = _changes(start, host.profile, quantized=False)
    assert {change.threads for change in changes if change.threads} == tried
