"""The descriptor of an execution provider: everything in which providers differ."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

SUFFIX = "ExecutionProvider"
SWITCH_VALUES = {"1": True, "true": True, "0": False, "false": False}
"""The ways to write on and off, in lower case."""

Options = Mapping[str, str]
_NO_OPTIONS: Options = MappingProxyType({})
ReducedPrecision = Literal["tf32", "float16", "bfloat16", "int8"]
TimedParts = Literal["kernels", "partitions", "launches"]


def is_on(value: str | None) -> bool:
    """Return whether an option's value means "on". An absent option is off."""
    return SWITCH_VALUES.get((value or "").lower(), False)


def words(text: str, prefix: str = "") -> tuple[str, ...]:
    """Split a list of names at its white space, and put `prefix` before each."""
    return tuple(prefix + word for word in text.split())


class OptionKeys(NamedTuple):
    """The keys of the options that a spec may set, by the type of their value."""

    switches: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    upper_case_texts: tuple[str, ...] = ()
    off_and_on: tuple[str, str] = ("0", "1")
    """The spelling of a switch's two values that onnxruntime reads here."""

    @property
    def all(self) -> tuple[str, ...]:
        return self.switches + self.numbers + self.upper_case_texts + self.texts


class Driver(NamedTuple):
    """What a vendor's driver needs inside the sandbox. Paths are glob patterns below `/`."""

    device_files: tuple[str, ...] = ()
    readable_paths: tuple[str, ...] = ()
    variable_prefixes: tuple[str, ...] = ()
    """Environment variables that start with one of these are passed on from the worker."""
    environment: Options = _NO_OPTIONS
    cache_variables: tuple[str, ...] = ()
    """Environment variables that name the folder in which the driver keeps compiled kernels."""
    names_threads_with: str | None = None
    """A device file. On a host that has it, the driver fails unless it can name its threads."""


class ShapeProfile(NamedTuple):
    """How a provider is told the range of input shapes, so that it compiles only once."""

    keys: tuple[str, ...] = ()
    """The options for the smallest, the usual and the largest shapes."""
    refusal: str | None = None
    """Words of the provider's error when it cannot use a profile made from the model's inputs."""


class TuningOptions(NamedTuple):
    """The provider options that a tuning tries, each with a value other than its default."""

    for_speed: Options = _NO_OPTIONS
    for_memory: Options = _NO_OPTIONS
    """These give up speed for memory or load time."""
    lossy: Options = _NO_OPTIONS
    """These give up accuracy."""
    searches_threads_and_levels: bool = True


@dataclass(frozen=True)
class Provider:
    """An execution provider. The defaults describe one of which only the name is known.

    A provider that needs more than data is a subclass, which overrides one of the last three
    methods.
    """

    full_name: str
    """onnxruntime's name for it."""
    name: str
    """The name in specs and results."""
    aliases: tuple[str, ...] = ()

    packages: tuple[str, ...] = ()
    """What `onnxlab runtime add NAME` installs."""
    plugin_module: str | None = None
    """The module of its plugin, if that is not named `onnxruntime_ep_*`."""
    driver: Driver = field(default_factory=Driver)
    preloads_dlls: bool = False
    """Whether it needs `onnxruntime.preload_dlls()` to find libraries that pip installed."""
    is_remote: bool = False
    """A remote provider calls a service, so there is nothing on this host to measure."""

    option_keys: OptionKeys | None = None
    """None if they are not known. Any option that cannot name a file is then accepted."""
    default_options: Options = field(default_factory=dict)
    """Options that are set unless the spec sets them, so that no choice of device is implicit."""
    threads_option: str | None = None
    """The option for its thread count, if it ignores the session's."""
    session_options: Options = field(default_factory=dict)
    """Session options that are set unless the spec sets them."""
    tuning: TuningOptions = field(default_factory=TuningOptions)

    device_option: str = "device_type"
    """The option whose value names the device in a result."""
    virtual_devices: tuple[str, ...] = ()
    """Prefixes of the devices that stand for several, and do not tell which one did the work."""
    on_nvidia_gpu: bool = False
    """Whether it runs on the GPU that `device_id` names, whose memory and power NVML reads."""
    tensor_device: str | None = None
    """The `OrtValue` device on which tensors can stay between runs. None: copies are timed."""
    graph_capture_option: str | None = None
    """The switch that makes it capture a run and replay it, which needs fixed addresses."""

    engine_cache: Options = field(default_factory=dict)
    """The options that make it keep what it compiles. `{folder}` stands for the cache."""
    shape_profile: ShapeProfile = field(default_factory=ShapeProfile)
    timed_parts: TimedParts = "partitions"
    """What onnxruntime's profiler times: each kernel, its launch, or a compiled partition."""
    saves_optimized_graph: bool = False
    """False if it compiles any nodes, since asking for the graph then makes the session fail."""

    def pinned_options(self, threads: int) -> dict[str, str]:
        """Return the provider options that fix its device and its thread count."""
        count = {self.threads_option: str(threads)} if self.threads_option else {}
        return {**self.default_options, **count}

    @property
    def has_device_memory(self) -> bool:
        """Whether tensors can stay in a device's own memory, so that copies can be left out."""
        return self.tensor_device not in (None, "cpu")

    @property
    def derived_options(self) -> tuple[str, ...]:
        """The keys of the options that onnxlab works out from the threads and the inputs."""
        return (*filter(None, [self.threads_option]), *self.shape_profile.keys)

    def cache_options(self, folder: Path) -> dict[str, str]:
        return {key: value.format(folder=folder) for key, value in self.engine_cache.items()}

    def reduced_precisions(self, options: Options) -> Iterator[ReducedPrecision]:
        """Yield the coarser number formats in which it computes a float32 model."""
        yield from ()

    def load_arguments(self, options: Options) -> dict[str, Any]:
        """Return its own arguments for a probe's `load`, where it is built into onnxruntime."""
        return {"options": dict(options), "preload_dlls": self.preloads_dlls}

    def plugin_load_arguments(self, options: Options, module: str) -> dict[str, Any]:
        """Return its own arguments for a probe's `load`, where `module` supplies it as a plugin.

        A plugin's device is chosen from its list of devices, and not by an option.
        """
        rest = dict(options)
        number = int(rest.pop("device_id", 0))
        return {"options": rest, "plugin": {"module": module, "kind": None, "number": number}}
