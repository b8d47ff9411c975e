"""Shares a measured change out among its causes, from the profiles of both sides."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from onnxlab.errors import listing
from onnxlab.explain.diff import change_macs, labels
from onnxlab.explain.phrases import describe, elsewhere, operators, tally
from onnxlab.explain.regions import Difference, Region
from onnxlab.explain.units import KernelShare, Unit, total_ms, units_of
from onnxlab.model.ir_graph import Node
from onnxlab.providers.names import CPU
from onnxlab.schema.profiles import Cause, CauseKind

_MOST_CAUSES = 10
_LEAST_SHARE = 0.03
"""Of the measured change. A smaller cause is within a profile's noise, and is left to the rest."""
_ODD_FACTOR = 1.3
"""A node that did not change and takes this much longer, or shorter, is no noise."""
_ODD_SHARE = 0.3


@dataclass(eq=False)
class Account:
    """A cause, and the kernels whose change in time goes to it."""

    kind: CauseKind
    region: Region | None = None
    units: list[Unit] = field(default_factory=list)
    followers: list[Unit] = field(default_factory=list)
    """Neighbours that onnxruntime runs in another way because of it."""
    shares_a_partition: bool = False

    @property
    def change_ms(self) -> float | None:
        changes = [unit.change_ms for unit in (*self.units, *self.followers)]
        return None if self.shares_a_partition or None in changes else sum(filter(None, changes))

    @property
    def largest_first(self) -> list[Unit]:
        return sorted(self.units, key=lambda unit: -abs(unit.change_ms or 0))


def _splits(
    whole: list[KernelShare], parts: list[KernelShare], paired: dict[Node, Node]
) -> KernelShare | None:
    """A kernel of one side whose nodes are in several of the other."""
    kernel_of = {key: share for share in parts for key in share.keys}
    for share in whole:
        if len({kernel_of[key] for key in share.keys if key in paired and key in kernel_of}) > 1:
            return share
    return None


def _calls(shares: list[KernelShare]) -> float:
    return sum(s.ran.timed.calls.total() / len(s.ran.timed.self_us) for s in shares)


def _kernels(shares: list[KernelShare]) -> str:
    return tally(share.ran.operator for share in shares) if shares else "nothing"


class Ledger:
    def __init__(
        self, found: Difference, base: list[KernelShare], candidate: list[KernelShare]
    ) -> None:
        self._found = found
        self._accounts: dict[Hashable, Account] = {r: Account(r.kind, r) for r in found.regions}
        self._region_of = {
            found.key(node): region
            for region in found.regions
            for node in (*region.base, *region.candidate)
        }
        self._unchanged: list[Unit] = []
        base, candidate = self._book_moves(base, candidate)
        units = units_of(base, candidate)
        self._book_neighbours([unit for unit in units if not self._book(unit)])

    def _enter(self, name: Hashable, kind: CauseKind, unit: Unit) -> None:
        self._accounts.setdefault(name, Account(kind)).units.append(unit)

    def _book_moves(
        self, base: list[KernelShare], candidate: list[KernelShare]
    ) -> tuple[list[KernelShare], ...]:
        """Gives the kernels that are left. Copies and conversions go with the nodes that moved."""
        if all(share.ran.provider == CPU for share in (*base, *candidate)):
            return base, candidate

        def strayed(shares: list[KernelShare], others: list[KernelShare]) -> list[KernelShare]:
            at_home = {key for other in others if other.ran.provider == CPU for key in other.keys}
            on_cpu = (share for share in shares if share.ran.provider == CPU and share.keys)
            return [share for share in on_cpu if at_home.isdisjoint(share.keys)]

        came, went = strayed(candidate, base), strayed(base, candidate)
        if not (came or went):
            return base, candidate
        moved = {None, *(key for share in (*came, *went) for key in share.keys)}

        def follows(share: KernelShare) -> bool:
            converts = share.ran.provider == CPU and not share.keys and share.serves in moved
            return converts or "Memcpy" in share.ran.operator

        unit = Unit([*went, *filter(follows, base)], [*came, *filter(follows, candidate)])
        self._enter("moved", "moved_to_cpu" if len(came) >= len(went) else "moved_off_cpu", unit)
        booked = {*unit.base, *unit.candidate}
        return tuple([share for share in side if share not in booked] for side in (base, candidate))

    def _book_partitions(self, unit: Unit, regions: list[Region]) -> bool:
        """What is compiled together has one time, which cannot be shared out."""
        if "moved" in self._accounts and (len(unit.base) != len(unit.candidate) or not regions):
            self._accounts["moved"].followers.append(unit)
        elif len(regions) == 1:
            self._accounts[regions[0]].units.append(unit)
            return True
        elif not regions:
            self._unchanged.append(unit)
        for region in regions:
            self._accounts[region].shares_a_partition = True
        return True

    def _book(self, unit: Unit) -> bool:
        """False for one that runs in another way, though none of its nodes changed."""
        counts = Counter(self._region_of[key] for key in unit.keys if key in self._region_of)
        regions = [region for region, _ in counts.most_common()]
        if any(share.ran.compiled for share in (*unit.base, *unit.candidate)):
            return self._book_partitions(unit, regions)
        direct = [region for region in regions if region.kind in ("precision", "grew", "shrank")]
        lost = _splits(unit.base, unit.candidate, self._found.other)
        gained = _splits(unit.candidate, unit.base, self._found.other)
        if direct or (regions and not (lost or gained)):
            self._accounts[(direct or regions)[0]].units.append(unit)
        elif fused := lost or gained:
            more = lost and (not gained or len(unit.candidate) >= len(unit.base))
            kind: CauseKind = "fusion_lost" if more else "fusion_gained"
            self._enter((kind, fused.ran.operator), kind, unit)
        elif not unit.runs_alike:
            return False
        elif (before := _calls(unit.base)) != (after := _calls(unit.candidate)):
            self._enter(after > before, "grew" if after > before else "shrank", unit)
        else:
            self._unchanged.append(unit)
        return True

    def _book_neighbours(self, units: list[Unit]) -> None:
        """A change of layout spreads from node to node, so its cost goes to where it started."""
        waiting = {key: unit for unit in units for key in unit.keys}
        left = dict.fromkeys(units)
        front = [(key, self._accounts[region]) for key, region in self._region_of.items()]
        front[:0] = [
            (key, account)
            for account in self._accounts.values()
            for unit in account.units
            for key in unit.keys
        ]
        for key, account in front:
            for unit in (waiting.get(each) for each in self._found.neighbours(key)):
                if unit in left and unit:
                    del left[unit]
                    account.followers.append(unit)
                    front += [(each, account) for each in unit.keys]
        for unit in left:
            more = len(unit.candidate) - len(unit.base)
            kind: CauseKind = "fusion_lost" if more > 0 else "fusion_gained" if more else "altered"
            self._enter((kind, None), kind, unit)

    def _book_odd(self, measured_ms: float) -> None:
        """The same kernels can be slower on other numbers, such as denormals."""

        def is_odd(unit: Unit) -> bool:
            before, after = total_ms(unit.base), total_ms(unit.candidate)
            ratio = after / before if before and after else 1
            return ratio > _ODD_FACTOR if measured_ms > 0 else ratio < 1 / _ODD_FACTOR

        odd = Account("values", units=[unit for unit in self._unchanged if is_odd(unit)])
        a, b, other = self._found.base, self._found.candidate, self._found.other
        if (odd.change_ms or 0) / measured_ms >= _ODD_SHARE and any(
            a.fingerprint(other[node]) != b.fingerprint(node) for node in b.nodes if node in other
        ):
            self._accounts["values"] = odd

    def _nodes(self, account: Account) -> list[Node]:
        keys = [key for unit in account.largest_first for key in unit.keys]
        region = account.region
        if region and not region.candidate:
            return [*(key for key in keys if key in region.base), *region.base]
        if region is None:
            own = [key for key in keys if key in self._found.candidate]
            return own or keys
        own_set = set(region.candidate)
        return [*(key for key in keys if key in own_set), *region.candidate]

    def _trigger(self, unit: Unit) -> str:
        near = (each for key in unit.keys for each in (key, *self._found.neighbours(key)))
        changed = next((key for key in near if key in self._region_of), None)
        if changed is None:
            return ""
        new = changed not in self._found.other and changed in self._found.candidate
        return f" It is next to {changed.label}, which {'is new' if new else 'changed'}."

    def _message(self, account: Account, nodes: list[Node]) -> str:
        if account.region:
            extra = any(not s.keys for unit in account.followers for s in unit.candidate)
            around = " onnxruntime converts the data around that." if extra else ""
            return describe(self._found, account.region) + around
        unit, named = account.largest_first[0], listing(labels(nodes), 3)
        place = f"at {nodes[0].label}{elsewhere(len(account.units))}" if nodes else "in the runtime"
        kernels = f"{_kernels(unit.base)} ran there, and now {_kernels(unit.candidate)}"
        match account.kind:
            case "moved_to_cpu" | "moved_off_cpu":
                verb = "now" if account.kind == "moved_to_cpu" else "no longer"
                return f"The CPU {verb} runs {operators(nodes)}: {named}."
            case "grew" | "shrank":
                calls = f"{_calls(unit.candidate):g} times, not {_calls(unit.base):g}"
                return f"A loop's trips changed: the kernel {place} runs {calls}."
            case "values":
                return f"Nodes that have not changed take another time on the new weights: {named}."
            case "altered":
                return f"onnxruntime chose other kernels {place}: {kernels}."
        lead = f"A fusion was {account.kind.removeprefix('fusion_')}"
        return f"{lead} {place}: {kernels}.{self._trigger(unit)}"

    def _of_environment(self, what: str, change_ms: float | None) -> Cause:
        by_operator: dict[str, float] = defaultdict(float)
        for unit in self._unchanged:
            for share in unit.candidate[:1]:
                by_operator[share.ran.operator] += unit.change_ms or 0
        sign = -1 if (change_ms or 0) < 0 else 1
        worst = sorted(by_operator.items(), key=lambda pair: -sign * pair[1])[:3]
        whole_ms = abs(change_ms or 0)
        # A profile is of one pair of processes, and can give a part more time than the whole has.
        notable = [
            f"{name} ({ms:+.3g} ms)" if sign * ms <= whole_ms else name
            for name, ms in worst
            if sign * ms > whole_ms / 10
        ]
        units = sorted(self._unchanged, key=lambda unit: -sign * (unit.change_ms or 0))
        return Cause(
            kind="environment",
            message=what + (f" It shows most in {listing(notable)}." if notable else ""),
            nodes=labels([key for unit in units[:10] for key in unit.keys] if notable else []),
            change_ms=change_ms,
        )

    def accounts(self, kind: CauseKind) -> Iterator[Account]:
        return (account for account in self._accounts.values() if account.kind == kind)

    def _follows_the_inputs(self, region: Region | None) -> bool:
        """Whether its nodes are the same as before, and only what flows through them is resized."""
        if region is None or region.kind not in ("grew", "shrank"):
            return False
        a, b, other = self._found.base, self._found.candidate, self._found.other
        return all(
            (a.bulk(other[node]), a.settings(other[node])) == (b.bulk(node), b.settings(node))
            for node in region.candidate
        )

    def _book_inputs(self) -> None:
        """Nodes that only get other tensors have not changed."""
        for name, account in list(self._accounts.items()):
            if self._follows_the_inputs(account.region):
                self._unchanged += [*account.units, *account.followers]
                del self._accounts[name]

    def _cause(self, account: Account, inputs: str | None) -> Cause:
        nodes = self._nodes(account)
        message = self._message(account, nodes)
        if inputs and account.kind not in ("added", "removed"):
            shared = f"The inputs differ ({inputs}), and a change to the graph shares this time."
            message = f"{shared} {message}"
        return Cause(
            kind=account.kind, message=message, nodes=labels(nodes), change_ms=account.change_ms
        )

    def causes(
        self, measured_ms: float, environment: str | None, inputs: str | None = None
    ) -> list[Cause]:
        """Those in the direction of the change come first. `environment` and `inputs` say how those
        differ, which goes for the change in the nodes that are the same in both graphs."""
        if inputs:
            self._book_inputs()
            environment = f"The inputs differ ({inputs}). {environment or ''}".strip()
        if not environment:
            self._book_odd(measured_ms)

        def rank(account: Account) -> tuple[float, int]:
            region = account.region
            macs = change_macs(self._found, region.base, region.candidate) if region else 0
            return -(account.change_ms or 0) / measured_ms, -abs(macs or 0)

        ranked = sorted(self._accounts.values(), key=rank)
        least_ms = _LEAST_SHARE * abs(measured_ms)
        kept = [a for a in ranked if a.change_ms is None or abs(a.change_ms) >= least_ms]
        causes = [self._cause(account, inputs) for account in kept[:_MOST_CAUSES]]
        if environment:
            rest_ms: float | None = measured_ms - sum(each.change_ms or 0 for each in causes)
            if any(account.region for account in ranked):  # The rest may as well be the model's.
                changes = [unit.change_ms for unit in self._unchanged]
                rest_ms = None if None in changes else sum(filter(None, changes))
            if not inputs or rest_ms is None or abs(rest_ms) >= least_ms:
                causes.append(self._of_environment(environment, rest_ms))
        return sorted(causes, key=lambda cause: -(cause.change_ms or 0) / measured_ms)
