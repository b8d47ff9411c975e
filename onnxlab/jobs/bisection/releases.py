"""The releases that a bisection searches: the host's own runtimes, and those that are installed."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from onnxlab.errors import MeasureError, OnnxlabError, listing
from onnxlab.providers.catalog import CPU
from onnxlab.runtimes.discovery import Runtime
from onnxlab.runtimes.measuring_host import Host
from onnxlab.runtimes.releases import ReleaseSource
from onnxlab.schema.bisection import BisectionRequest, Release
from onnxlab.schema.document import Notice
from onnxlab.schema.releases import between, means
from onnxlab.schema.results import Progress
from onnxlab.schema.runtimes import RuntimeInfo
from onnxlab.timing.progress import Observer

_ADD_THEM = "add builds with `onnxlab runtime add`."


def _own_by_version(host: Host, providers: Collection[str]) -> dict[str, str]:
    """Return the name of a runtime for each version: of several, the one that is the plainest."""
    infos = (each.info for each in host.runtimes.values())
    able = [each for each in infos if {*providers} <= {*each.providers} and not each.emulated]
    able.sort(key=lambda info: len(info.listed_providers))
    return {info.version: info.name for info in reversed(able)}


@dataclass
class Releases:
    """A bisection's releases by name and in order. One is installed when it is first needed."""

    host: Host
    """Its runtimes grow by the releases that are installed."""
    source: ReleaseSource | None
    observer: Observer
    by_name: dict[str, Release] = field(default_factory=dict)
    all_published: bool = False
    notes: list[Notice] = field(default_factory=list)

    def find(self, asked: BisectionRequest, providers: Collection[str]) -> None:
        """List the releases that were asked for, or raise if the host cannot have the two ends."""
        if asked.good and asked.bad:
            self._find_between(asked.good, asked.bad, providers)
        for name in asked.runtimes:
            version = self.host.runtimes[name].info.version if name in self.host.runtimes else ""
            self.by_name[name] = Release(name=name, version=version, runtime=name)

    def _find_between(self, good: str, bad: str, providers: Collection[str]) -> None:
        own, others = _own_by_version(self.host, providers), list[str]()
        hint = f"Its owner can set ONNXLAB_INSTALL_RELEASES=true for the worker, or {_ADD_THEM}"
        if {*providers} != {CPU}:
            hint = f"Only releases for the CPU are installed. For {listing(providers)}, {_ADD_THEM}"
        elif self.source:
            self.observer.progress(Progress(stage="listing the releases"))
            try:
                others, self.all_published = self.source.published(), True
            except OnnxlabError as error:
                hint = f"The published releases could not be listed. {error.message}"
                self.notes.append(Notice(code="releases_unlisted", message=hint))
                others = self.source.installed()
        # Where a user's own runtime is a patch that an end can mean, that is the one they mean.
        ends = [between(each, each, own) or between(each, each, others) for each in (good, bad)]
        if missing := [each for each, found in zip((good, bad), ends, strict=True) if not found]:
            if self.all_published:
                message = f"The package index has no onnxruntime {' or '.join(missing)}."
                hint = f"In that range it has: {listing(others)}."
                raise MeasureError("unknown_release", message, hint)
            message = f"The host {self.host.name} has no onnxruntime {' or '.join(missing)}."
            message += f" It has: {listing(own)}."
            raise MeasureError("release_missing", message, hint)
        first, last = ends[0][-1], ends[1][-1]
        if means(bad, first) and len(between(first, last, [*own, *others])) < 2:
            last = between(bad, bad, [*own, *others])[-1]
        for version in between(first, last, [*own, *others]):
            self.by_name[version] = Release(name=version, version=version, runtime=own.get(version))

    def runtime_of(self, name: str) -> str:
        """Return the name of a release's runtime, after installing it if need be."""
        release = self.by_name[name]
        runtime = release.runtime or f"release-{release.version}"
        if not release.runtime:
            assert self.source
            self.observer.progress(Progress(stage=f"installing onnxruntime {release.version}"))
            found = self.source.install(release.version)
            self.host.runtimes[runtime] = _renamed(found, runtime)
        return runtime


def _renamed(runtime: Runtime, name: str) -> Runtime:
    return replace(runtime, info=runtime.info.model_copy(update={"name": name}))


def other_differences(before: RuntimeInfo, after: RuntimeInfo) -> Iterator[Notice]:
    """Yield a notice if two runtimes differ in more than their version of onnxruntime."""
    traits = {
        "Python": (before.python, after.python),
        "numpy": (before.numpy, after.numpy),
        "the build's providers": tuple(" and ".join(e.listed_providers) for e in (before, after)),
    }
    if differing := [f"{what} ({a}, then {b})" for what, (a, b) in traits.items() if a != b]:
        message = f"The two runtimes also differ in {listing(differing)}."
        yield Notice(code="runtimes_differ", message=message)
