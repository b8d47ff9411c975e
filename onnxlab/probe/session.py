"""Opens an onnxruntime session, and proves which provider it runs on."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, Callable, Sequence

import onnxruntime as ort

from . import libraries
from .enum_names import EXECUTION_MODES, LEVELS
from .libraries import UnavailableError
from .ort_format import is_ort_format

CPU = "CPUExecutionProvider"
_WEIGHTS_FILE = "session.optimized_model_external_initializers_file_name"
_RECORD_PLACEMENT = "session.record_ep_graph_assignment_info"
_RECORDS_PLACEMENT = hasattr(ort.InferenceSession, "get_provider_graph_assignment_info")


def _set_option(options: Any, key: str, value: str) -> None:
    """Set a session option: a configuration entry if its key has a dot, or else an attribute."""
    if "." in key:
        options.add_session_config_entry(key, value)
    elif key == "execution_mode":
        options.execution_mode = getattr(ort.ExecutionMode, EXECUTION_MODES[value])
    else:
        setattr(options, key, type(getattr(options, key))(int(value)))


class SessionOpener:
    """Opens one session. Making it loads the libraries, so that `open` times the session alone."""

    def __init__(
        self,
        model: str,
        provider: str,
        level: str,
        threads: int,
        placement: bool = False,
        options: dict[str, str] | None = None,
        fallbacks: dict[str, dict[str, str]] | None = None,
        preload_dlls: bool = False,
        preload_modules: Sequence[str] = (),
        session_options: dict[str, str] | None = None,
        environment: dict[str, str] | None = None,
        plugin: dict[str, Any] | None = None,
        custom_ops: Sequence[str] = (),
        profile_to: str = "",
        save_to: str = "",
        compiled: str = "",
        exact_arena: bool = False,
    ) -> None:
        """Prepare the session's options and providers.

        `options` are the provider's. `fallbacks` has the providers, with their options, that take
        the nodes that `provider` leaves. With `placement`, the session can be passed to
        `placed_nodes`, and its timings must not be reported. `profile_to` starts the name of a
        profile's file, and `save_to` names a file for the optimized graph. `compiled` names one for
        the model as the provider has compiled it, which is loaded in the model's place once it is
        there. With `exact_arena`, a profile shows just what each kernel allocates on the CPU.
        """
        os.environ.update(environment or {})  # No library that reads it is loaded yet.
        # Mesa keeps its buffers there, and crashes if the folder that it would guess is closed.
        os.environ.setdefault("XDG_RUNTIME_DIR", os.environ.get("TMPDIR", "."))
        self._model, self._provider = model, provider
        self._options = _session_options(model, level, threads, placement or bool(profile_to))
        if profile_to:
            self._options.enable_profiling, self._options.profile_file_prefix = True, profile_to
        if save_to:
            self._options.optimized_model_filepath = save_to
            # Else the weights are limited to 2 GB, or left where the new file cannot find them.
            _set_option(self._options, _WEIGHTS_FILE, Path(save_to).with_suffix(".data").name)
        if compiled:
            self._use_compiled(Path(compiled))
        for key, value in (session_options or {}).items():
            _set_option(self._options, key, value)
        if exact_arena:
            _use_exact_arena(self._options)
        for library in custom_ops:
            self._options.register_custom_ops_library(libraries.custom_ops_path(library))
        self.device: str | None = None
        self.device_kind: str | None = None
        self._providers: list[Any] | None = None  # Naming any would override a plugin's device.
        if plugin:
            device = libraries.plugin_device(**plugin)
            self._options.add_provider_for_devices([device], options or {})
            self._provider, self.device = device.ep_name, libraries.device_name(device)
            self.device_kind = device.device.type.name
        elif provider in ort.get_available_providers():
            chain = {provider: options or {}, **(fallbacks or {})}
            libraries.preload(preload_dlls, preload_modules)
            self._providers = list(chain.items())
        else:
            raise UnavailableError(f"this build of onnxruntime has no {provider}")

    def _use_compiled(self, path: Path) -> None:
        if path.exists():
            self._model = str(path)
        else:
            _set_option(self._options, "ep.context_enable", "1")
            _set_option(self._options, "ep.context_file_path", str(path))

    def open(self) -> Any:
        try:
            # Without enable_fallback=0, a provider that fails is silently replaced by the CPU's.
            session = ort.InferenceSession(
                self._model, self._options, providers=self._providers, enable_fallback=0
            )
        except (RuntimeError, ValueError) as error:  # A model's faults have types of their own.
            if self._provider == CPU:
                raise
            raise UnavailableError(f"{self._provider} did not load: {error}") from error
        session.disable_fallback()
        # Even with it, a provider whose libraries do not load is dropped with only a log line.
        if self._provider not in session.get_providers():
            raise UnavailableError(f"{self._provider} did not load")
        return session


def _use_exact_arena(options: Any) -> None:
    """Give a session an arena that rounds no block up, and no memory pattern.

    The pattern would serve every inference but the first from one block.
    """
    kind, memory_type = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, ort.OrtMemType.DEFAULT
    no_limit, default, most_unused_bytes = 0, -1, 1
    arena = ort.OrtArenaCfg(no_limit, default, default, most_unused_bytes)
    ort.create_and_register_allocator(ort.OrtMemoryInfo("Cpu", kind, 0, memory_type), arena)
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.enable_mem_pattern, options.enable_cpu_mem_arena = False, True


def _session_options(model: str, level: str, threads: int, placement: bool) -> Any:
    if not hasattr(ort.GraphOptimizationLevel, LEVELS[level]):
        raise UnavailableError(f"onnxruntime {ort.__version__} has no level '{level}'")
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, LEVELS[level])
    options.intra_op_num_threads = threads
    if ort_format := is_ort_format(Path(model)):  # onnxruntime would go by the file's name.
        options.add_session_config_entry("session.load_model_format", "ORT")
    # A .ort file is partitioned in another way, which is not recorded.
    if placement and _RECORDS_PLACEMENT and not ort_format:
        options.add_session_config_entry(_RECORD_PLACEMENT, "1")
    elif placement:
        options.enable_profiling = True
    return options


def _recorded_partitions(session: Any) -> list[Any]:
    try:
        session.get_session_options().get_session_config_entry(_RECORD_PLACEMENT)
    except RuntimeError:
        return []
    return list(session.get_provider_graph_assignment_info())


def partitions(session: Any) -> list[tuple[str, list[str]]]:
    """Return each partition's provider and node names, if the session has recorded them."""
    parts = _recorded_partitions(session)
    return [(part.ep_name, [node.name for node in part.get_nodes()]) for part in parts]


def placed_nodes(session: Any, infer: Callable[[], object]) -> list[tuple[str, str, str]]:
    """Return each node's provider, name and operator. A session also lists idle providers."""
    if not session.get_session_options().enable_profiling:
        parts = _recorded_partitions(session)
        return [(p.ep_name, node.name, node.op_type) for p in parts for node in p.get_nodes()]
    # Otherwise only a profile tells, in which a compiled partition is one node.
    infer()
    events = json.loads(Path(session.end_profiling()).read_text(encoding="utf-8"))
    kernels = {
        (
            e["args"]["provider"],
            e["name"].rpartition("_kernel_time")[0],
            e["args"].get("op_name", ""),
        )
        for e in events
        if "provider" in e["args"]
    }
    return sorted(kernels)
