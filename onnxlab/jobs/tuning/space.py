"""The configurations that a tuning may try, and which of them are neighbours."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from onnxlab.jobs.tuning import knobs
from onnxlab.jobs.tuning.knobs import Turn
from onnxlab.providers.names import CPU, provider_named
from onnxlab.runtimes.sessions import OWN_THREADS
from onnxlab.schema.config import LEVELS, Config, Level
from onnxlab.schema.host_profile import HostProfile
from onnxlab.schema.spec import VariantKind
from onnxlab.schema.tuning import Goal
from onnxlab.schema.wording import counted

_WIDEST_PARALLEL = 4
_RUNGS = 2
"""How far a later pass looks up and down a ladder."""


@dataclass(frozen=True)
class Choice:
    start: int
    """Which of the order's settings, of which each runtime and provider has one."""
    variant: VariantKind | None = None
    turns: frozenset[Turn] = frozenset()

    def position(self, knob: str) -> Turn | None:
        return next((turn for turn in self.turns if turn.knob == knob), None)

    def without(self, knob: str) -> "Choice":
        return replace(self, turns=frozenset(turn for turn in self.turns if turn.knob != knob))

    def turned(self, *turns: Turn) -> "Choice":
        """Of several turns of one knob, the last counts."""
        by_knob = {turn.knob: turn for turn in (*self.turns, *turns)}
        return replace(self, turns=frozenset(by_knob.values()))

    @property
    def scenario(self) -> int | None:
        return next((turn.scenario for turn in self.turns if turn.knob == "batch"), None)


def level_turn(level: Level) -> Turn:
    return Turn("level", f"level {level}", level=level)


def _threads_turn(threads: int) -> Turn:
    return Turn("threads", counted(threads, "thread"), threads=threads)


def _thread_counts(host: HostProfile) -> list[int]:
    steps = {factor * 2**power for power in range(10) for factor in (1, 3)}
    counts = {step for step in steps if step < host.default_threads}
    return sorted(counts | {host.default_threads, host.usable_cpus})


def _rungs(ladder: Sequence[Turn | None], choice: Choice, knob: str, *, wide: bool) -> list[Choice]:
    """A rung that is None stands for the default."""
    position = choice.position(knob)
    at = ladder.index(position) if position in ladder else len(ladder) - 1
    near = [*ladder[::2], ladder[-1]] if wide else ladder[max(0, at - _RUNGS) : at + _RUNGS + 1]
    return [choice.turned(rung) if rung else choice.without(knob) for rung in near]


@dataclass(frozen=True)
class Space:
    starts: Sequence[Config]
    goal: Goal
    host: HostProfile
    batches: Mapping[int, int]
    """Batch sizes by the number of their scenario, the smallest first."""

    @property
    def defaults(self) -> Choice:
        """What onnxruntime does when it is told nothing, or the nearest that the spec allows."""
        return Choice(next((n for n, each in enumerate(self.starts) if each.provider == CPU), 0))

    def _leaves_threads(self, choice: Choice) -> bool:
        """Told no number, onnxruntime takes every core of the machine and pins its threads."""
        return self.starts[choice.start].provider == CPU and self.goal.threads is None

    def beginning(self, start: int, variant: VariantKind | None) -> Choice:
        """In a container, onnxruntime's own thread count would spoil any first impression."""
        choice, usable = Choice(start, variant), _threads_turn(self.host.default_threads)
        return choice.turned(usable) if self._leaves_threads(choice) else choice

    def scenario(self, choice: Choice) -> int:
        return next(iter(self.batches)) if choice.scenario is None else choice.scenario

    def config(self, choice: Choice) -> Config:
        config = self.starts[choice.start].model_copy(deep=True)
        if self._leaves_threads(choice) and not choice.position("threads"):
            config.threads = self.host.physical_cores or self.host.logical_cpus
            config.session_options |= OWN_THREADS
        for turn in sorted(choice.turns, key=lambda turn: turn.knob):
            config.level = turn.level or config.level
            config.threads = turn.threads or config.threads
            config.session_options |= turn.session
            config.provider_options |= turn.provider
        pinned_options = provider_named(config.provider).pinned_options
        before = pinned_options(self.starts[choice.start].threads)
        now = pinned_options(config.threads)
        config.provider_options |= {key: now[key] for key in now if now[key] != before[key]}
        return config

    def changes(self, choice: Choice) -> list[str]:
        start, usual = self.starts[choice.start], self.starts[self.defaults.start]
        words = [f"variant {choice.variant}"] if choice.variant else []
        words += [start.provider] if start.provider != usual.provider else []
        words += [f"runtime {start.runtime}"] if start.runtime != usual.runtime else []
        first = ["batch", "level", "threads"]
        order = {knob: place - len(first) for place, knob in enumerate(first)}
        turns = sorted(choice.turns, key=lambda turn: (order.get(turn.knob, 0), turn.knob))
        return words + [turn.words for turn in turns]

    def other_levels(self, choice: Choice) -> list[Choice]:
        """The highest first."""
        start = self.starts[choice.start]
        searched = provider_named(start.provider).tuning.searches_threads_and_levels
        usual = LEVELS if searched else ["disable"]
        levels = [each for each in reversed(LEVELS) if each in (self.goal.levels or usual)]
        turned = (choice.turned(level_turn(each)) for each in levels if each != start.level)
        return [each for each in (choice.without("level"), *turned) if each != choice]

    def _threading(self, choice: Choice, *, wide: bool) -> Iterator[Choice]:
        start = self.starts[choice.start]
        if not provider_named(start.provider).tuning.searches_threads_and_levels:
            return
        counts, own = (
            sorted(self.goal.threads or _thread_counts(self.host)),
            self._leaves_threads(choice),
        )
        ladder = [_threads_turn(n) if own or n != start.threads else None for n in counts]
        yield from _rungs(ladder, choice, "threads", wide=wide)
        yield choice.without("threads")
        width = min(_WIDEST_PARALLEL, start.threads)
        mode = knobs.parallel(width)
        if start.provider == CPU and width > 1 and knobs.is_free(mode, start):
            if choice.position(mode.knob):
                yield choice.without(mode.knob)
                return
            yield choice.turned(mode)
            if (share := start.threads // width) in counts:  # The two pools split the cores.
                yield choice.turned(mode, _threads_turn(share))

    def _batching(self, choice: Choice, *, wide: bool) -> list[Choice]:
        _, *larger = (
            Turn("batch", f"batch {size}", scenario=number) for number, size in self.batches.items()
        )
        return _rungs([None, *larger], choice, "batch", wide=wide)

    def plain(self, choice: Choice) -> Choice:
        """Without what can have no effect: a lone thread has nobody to wait for."""
        alone = self.config(choice).threads == 1
        return choice.without(knobs.NO_SPINNING.knob) if alone else choice

    def neighbours(self, choice: Choice, *, wide: bool) -> list[Choice]:
        """`wide`: across each ladder, and not just to the next rungs."""
        found = [*self.other_levels(choice), *self._threading(choice, wide=wide)]
        found += self._batching(choice, wide=wide)
        for turn in knobs.switches(self.starts[choice.start], self.goal, self.host):
            found.append(choice.without(turn.knob) if turn in choice.turns else choice.turned(turn))
        return [each for each in dict.fromkeys(map(self.plain, found)) if each != choice]
