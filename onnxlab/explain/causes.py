"""Shares a measured change out among its causes, from the profiles of both sides."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from onnxlab.errors import listing
from onnxlab.explain.change_messages import count_names, count_operators, describe_change, elsewhere
from onnxlab.explain.diff import change_macs, labels
from onnxlab.explain.kernel_groups import ComparedKernel, KernelGroup, group_kernels, total_ms
from onnxlab.explain.regions import GraphDifference, Region
from onnxlab.model.graph import Node
from onnxlab.providers.catalog import CPU
from onnxlab.schema.profiles import Cause, CauseKind

_MAX_CAUSES = 10
_MIN_SHARE = 0.03
"""A cause with less than this share of the measured change is within a profile's noise, and is left
unexplained."""
_OUTLIER_FACTOR = 1.3
"""If a node that did not change takes this much longer or shorter, that is not noise."""
_OUTLIER_SHARE = 0.3
"""The weights' values are a cause only if such nodes make up this share of the measured change."""


@dataclass(eq=False)
class Suspect:
    """A possible cause, with the kernels whose change in time is attributed to it."""

    kind: CauseKind
    region: Region | None = None
    """The change to the graph, if the cause is one."""
    groups: list[KernelGroup] = field(default_factory=list)
    followers: list[KernelGroup] = field(default_factory=list)
    """The neighbouring kernels that onnxruntime runs in another way because of it."""
    shares_a_partition: bool = False
    """Whether it was compiled together with another suspect, so that its own time is unknown."""

    @property
    def change_ms(self) -> float | None:
        changes = [group.change_ms for group in (*self.groups, *self.followers)]
        return None if self.shares_a_partition or None in changes else sum(filter(None, changes))

    @property
    def largest_first(self) -> list[KernelGroup]:
        return sorted(self.groups, key=lambda group: -abs(group.change_ms or 0))


def _split_kernel(
    whole: list[ComparedKernel], parts: list[ComparedKernel], paired: dict[Node, Node]
) -> ComparedKernel | None:
    """Return a kernel of one side whose nodes are in several kernels of the other, if any."""
    kernel_of = {key: kernel for kernel in parts for key in kernel.keys}
    for kernel in whole:
        if len({kernel_of[key] for key in kernel.keys if key in paired and key in kernel_of}) > 1:
            return kernel
    return None


def _calls(kernels: list[ComparedKernel]) -> float:
    return sum(k.recorded.timed.calls.total() / len(k.recorded.timed.self_us) for k in kernels)


def _count_kernels(kernels: list[ComparedKernel]) -> str:
    return count_names(kernel.recorded.operator for kernel in kernels) if kernels else "nothing"


class Attribution:
    """Attributes each group of kernels to a suspect, or finds that it runs as it did before."""

    def __init__(
        self,
        difference: GraphDifference,
        base: list[ComparedKernel],
        candidate: list[ComparedKernel],
    ) -> None:
        self._difference = difference
        self._suspects: dict[Hashable, Suspect] = {
            r: Suspect(r.kind, r) for r in difference.regions
        }
        self._region_of = {
            difference.key(node): region
            for region in difference.regions
            for node in (*region.base, *region.candidate)
        }
        self._unchanged: list[KernelGroup] = []
        base, candidate = self._assign_moves(base, candidate)
        self.groups = group_kernels(base, candidate)
        """The kernels of both sides, but for those that moved to or from the CPU."""
        self._assign_neighbours([group for group in self.groups if not self._assign(group)])

    def _add_to(self, name: Hashable, kind: CauseKind, group: KernelGroup) -> None:
        self._suspects.setdefault(name, Suspect(kind)).groups.append(group)

    def _assign_moves(
        self, base: list[ComparedKernel], candidate: list[ComparedKernel]
    ) -> tuple[list[ComparedKernel], ...]:
        """Assign the kernels that moved to or from the CPU, and return the others of each side.

        Copies and conversions go with the nodes that moved.
        """
        if all(kernel.recorded.provider == CPU for kernel in (*base, *candidate)):
            return base, candidate

        def newly_on_cpu(
            kernels: list[ComparedKernel], others: list[ComparedKernel]
        ) -> list[ComparedKernel]:
            were_on_cpu = {
                key for each in others if each.recorded.provider == CPU for key in each.keys
            }
            on_cpu = (
                kernel for kernel in kernels if kernel.recorded.provider == CPU and kernel.keys
            )
            return [kernel for kernel in on_cpu if were_on_cpu.isdisjoint(kernel.keys)]

        came, went = newly_on_cpu(candidate, base), newly_on_cpu(base, candidate)
        if not (came or went):
            return base, candidate
        moved = {None, *(key for kernel in (*came, *went) for key in kernel.keys)}

        def follows(kernel: ComparedKernel) -> bool:
            converts = (
                kernel.recorded.provider == CPU and not kernel.keys and kernel.serves in moved
            )
            return converts or "Memcpy" in kernel.recorded.operator

        group = KernelGroup([*went, *filter(follows, base)], [*came, *filter(follows, candidate)])
        self._add_to("moved", "moved_to_cpu" if len(came) >= len(went) else "moved_off_cpu", group)
        assigned = {*group.base, *group.candidate}
        return tuple(
            [kernel for kernel in side if kernel not in assigned] for side in (base, candidate)
        )

    def _assign_partitions(self, group: KernelGroup, regions: list[Region]) -> bool:
        """Assign a compiled partition, whose one time cannot be split among changes."""
        if "moved" in self._suspects and (len(group.base) != len(group.candidate) or not regions):
            self._suspects["moved"].followers.append(group)
        elif len(regions) == 1:
            self._suspects[regions[0]].groups.append(group)
            return True
        elif not regions:
            self._unchanged.append(group)
        for region in regions:
            self._suspects[region].shares_a_partition = True
        return True

    def _assign(self, group: KernelGroup) -> bool:
        """Assign a group, or return False if it runs differently though no node changed."""
        counts = Counter(self._region_of[key] for key in group.keys if key in self._region_of)
        regions = [region for region, _ in counts.most_common()]
        if any(kernel.recorded.compiled for kernel in (*group.base, *group.candidate)):
            return self._assign_partitions(group, regions)
        direct = [region for region in regions if region.kind in ("precision", "grew", "shrank")]
        lost = _split_kernel(group.base, group.candidate, self._difference.counterpart)
        gained = _split_kernel(group.candidate, group.base, self._difference.counterpart)
        if direct or (regions and not (lost or gained)):
            self._suspects[(direct or regions)[0]].groups.append(group)
        elif fused := lost or gained:
            more = lost and (not gained or len(group.candidate) >= len(group.base))
            kind: CauseKind = "fusion_lost" if more else "fusion_gained"
            self._add_to((kind, fused.recorded.operator), kind, group)
        elif not group.runs_alike:
            return False
        elif (before := _calls(group.base)) != (after := _calls(group.candidate)):
            self._add_to(after > before, "grew" if after > before else "shrank", group)
        else:
            self._unchanged.append(group)
        return True

    def _assign_neighbours(self, groups: list[KernelGroup]) -> None:
        """Assign such groups to the nearest suspect.

        A change of layout spreads from node to node, so its cost goes to where it started.
        """
        waiting = {key: group for group in groups for key in group.keys}
        left = dict.fromkeys(groups)
        front = [(key, self._suspects[region]) for key, region in self._region_of.items()]
        front[:0] = [
            (key, suspect)
            for suspect in self._suspects.values()
            for group in suspect.groups
            for key in group.keys
        ]
        for key, suspect in front:
            for group in (waiting.get(each) for each in self._difference.neighbours(key)):
                if group in left and group:
                    del left[group]
                    suspect.followers.append(group)
                    front += [(each, suspect) for each in group.keys]
        for group in left:
            more = len(group.candidate) - len(group.base)
            kind: CauseKind = "fusion_lost" if more > 0 else "fusion_gained" if more else "altered"
            self._add_to((kind, None), kind, group)

    def _assign_to_weights(self, measured_ms: float) -> None:
        """Suspect the weights' values, since a kernel can be slower on denormals, say."""

        def is_outlier(group: KernelGroup) -> bool:
            before, after = total_ms(group.base), total_ms(group.candidate)
            ratio = after / before if before and after else 1
            return ratio > _OUTLIER_FACTOR if measured_ms > 0 else ratio < 1 / _OUTLIER_FACTOR

        outliers = Suspect(
            "values", groups=[group for group in self._unchanged if is_outlier(group)]
        )
        a, b = self._difference.base, self._difference.candidate
        counterpart = self._difference.counterpart
        if (outliers.change_ms or 0) / measured_ms >= _OUTLIER_SHARE and any(
            a.weight_digest(counterpart[node]) != b.weight_digest(node)
            for node in b.nodes
            if node in counterpart
        ):
            self._suspects["values"] = outliers

    def _nodes(self, suspect: Suspect) -> list[Node]:
        """Return the nodes to name for a suspect, those of its largest changes first."""
        keys = [key for group in suspect.largest_first for key in group.keys]
        if suspect.kind in ("moved_to_cpu", "moved_off_cpu"):  # Not those that copies are made for.
            kernels = [k for group in suspect.groups for k in (*group.base, *group.candidate)]
            moved = {key for k in kernels if "Memcpy" not in k.recorded.operator for key in k.keys}
            keys = [key for key in keys if key in moved]
        region = suspect.region
        if region and not region.candidate:
            return [*(key for key in keys if key in region.base), *region.base]
        if region is None:
            own = [key for key in keys if key in self._difference.candidate]
            return own or keys
        own_set = set(region.candidate)
        return [*(key for key in keys if key in own_set), *region.candidate]

    def _nearby_change(self, group: KernelGroup) -> str:
        near = (each for key in group.keys for each in (key, *self._difference.neighbours(key)))
        changed = next((key for key in near if key in self._region_of), None)
        if changed is None:
            return ""
        new = changed not in self._difference.counterpart and changed in self._difference.candidate
        return f" It is next to {changed.label}, which {'is new' if new else 'changed'}."

    def _message(self, suspect: Suspect, nodes: list[Node]) -> str:
        if suspect.region:
            extra = any(not k.keys for group in suspect.followers for k in group.candidate)
            around = " onnxruntime converts the data around that." if extra else ""
            return describe_change(self._difference, suspect.region) + around
        group, named = suspect.largest_first[0], listing(labels(nodes), 3)
        place = (
            f"at {nodes[0].label}{elsewhere(len(suspect.groups))}" if nodes else "in the runtime"
        )
        change = (
            f"{_count_kernels(group.base)} ran there, and now {_count_kernels(group.candidate)}"
        )
        match suspect.kind:
            case "moved_to_cpu" | "moved_off_cpu":
                verb = "now" if suspect.kind == "moved_to_cpu" else "no longer"
                return f"The CPU {verb} runs {count_operators(nodes)}: {named}."
            case "grew" | "shrank":
                calls = f"{_calls(group.candidate):g} times, not {_calls(group.base):g}"
                return f"A loop's trip count changed: the kernel {place} runs {calls}."
            case "values":
                return f"Unchanged nodes take a different time with the new weights: {named}."
            case "altered":
                return f"onnxruntime chose other kernels {place}: {change}."
        lead = f"A fusion was {suspect.kind.removeprefix('fusion_')}"
        return f"{lead} {place}: {change}.{self._nearby_change(group)}"

    def _of_environment(self, what: str, change_ms: float | None) -> Cause:
        """Return the cause for a change of runtime, configuration or inputs, and where it shows."""
        by_operator: dict[str, float] = defaultdict(float)
        for group in self._unchanged:
            for kernel in group.candidate[:1]:
                by_operator[kernel.recorded.operator] += group.change_ms or 0
        sign = -1 if (change_ms or 0) < 0 else 1
        worst = sorted(by_operator.items(), key=lambda pair: -sign * pair[1])[:3]
        whole_ms = abs(change_ms or 0)
        # A profile is of one pair of processes, and can give a part more time than the whole has.
        notable = [
            f"{name} ({ms:+.3g} ms)" if sign * ms <= whole_ms else name
            for name, ms in worst
            if sign * ms > whole_ms / 10
        ]
        groups = sorted(self._unchanged, key=lambda group: -sign * (group.change_ms or 0))
        return Cause(
            kind="environment",
            message=what + (f" It shows most in {listing(notable)}." if notable else ""),
            nodes=labels([key for group in groups[:10] for key in group.keys] if notable else []),
            change_ms=change_ms,
        )

    def suspects(self, kind: CauseKind) -> Iterator[Suspect]:
        return (suspect for suspect in self._suspects.values() if suspect.kind == kind)

    def _follows_the_inputs(self, region: Region | None) -> bool:
        """Return whether a region's nodes are unchanged, and only their tensors were resized."""
        if region is None or region.kind not in ("grew", "shrank"):
            return False
        a, b = self._difference.base, self._difference.candidate
        counterpart = self._difference.counterpart
        return all(
            (a.main_parameters(counterpart[node]), a.attributes(counterpart[node]))
            == (b.main_parameters(node), b.attributes(node))
            for node in region.candidate
        )

    def _assign_to_inputs(self) -> None:
        """Clear the suspects whose nodes only get tensors of other sizes."""
        for name, suspect in list(self._suspects.items()):
            if self._follows_the_inputs(suspect.region):
                self._unchanged += [*suspect.groups, *suspect.followers]
                del self._suspects[name]

    def _cause(self, suspect: Suspect, inputs: str | None) -> Cause:
        nodes = self._nodes(suspect)
        message = self._message(suspect, nodes)
        if inputs and suspect.kind not in ("added", "removed"):
            shared = f"The inputs differ ({inputs}), and a change to the graph shares this time."
            message = f"{shared} {message}"
        return Cause(
            kind=suspect.kind, message=message, nodes=labels(nodes), change_ms=suspect.change_ms
        )

    def causes(
        self, measured_ms: float, environment: str | None, inputs: str | None = None
    ) -> list[Cause]:
        """Return the causes of a measured change, those in its direction first.

        `environment` and `inputs` say how those differ between the sides, if they do. They are then
        the cause of the change in the nodes that are the same in both graphs.
        """
        if inputs:
            self._assign_to_inputs()
            environment = f"The inputs differ ({inputs}). {environment or ''}".strip()
        if not environment:
            self._assign_to_weights(measured_ms)

        def rank(suspect: Suspect) -> tuple[float, int]:
            region = suspect.region
            macs = change_macs(self._difference, region.base, region.candidate) if region else 0
            return -(suspect.change_ms or 0) / measured_ms, -abs(macs or 0)

        ranked = sorted(self._suspects.values(), key=rank)
        least_ms = _MIN_SHARE * abs(measured_ms)
        kept = [a for a in ranked if a.change_ms is None or abs(a.change_ms) >= least_ms]
        causes = [self._cause(suspect, inputs) for suspect in kept[:_MAX_CAUSES]]
        if environment:
            rest_ms: float | None = measured_ms - sum(each.change_ms or 0 for each in causes)
            if any(suspect.region for suspect in ranked):  # The rest may as well be the model's.
                changes = [group.change_ms for group in self._unchanged]
                rest_ms = None if None in changes else sum(filter(None, changes))
            if not inputs or rest_ms is None or abs(rest_ms) >= least_ms:
                causes.append(self._of_environment(environment, rest_ms))
        return sorted(causes, key=lambda cause: -(cause.change_ms or 0) / measured_ms)
