"""Turns a configuration into the request that makes a probe open such a session."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from onnxlab.providers.catalog import CPU, provider_named
from onnxlab.providers.provider import is_on
from onnxlab.schema.config import OPTIONAL_AXES, Config
from onnxlab.schema.runtimes import RuntimeInfo

AUTOMATIC_THREADS = {"intra_op_num_threads": "0"}
"""Session options that leave the thread count to onnxruntime, which then also pins its threads."""
_THREAD_POOL_OPTIONS = {*AUTOMATIC_THREADS, "execution_mode", "inter_op_num_threads"}


def has_automatic_threads(session_options: Mapping[str, str]) -> bool:
    """Return whether the options leave the thread count to onnxruntime."""
    return AUTOMATIC_THREADS.items() <= session_options.items()


def runs_on_its_threads_alone(config: Config) -> bool:
    """Return whether a session works on the CPU, with just `threads` threads, none pinned."""
    placing = {*_THREAD_POOL_OPTIONS, "session.intra_op_thread_affinities"}
    return config.provider == CPU and placing.isdisjoint(config.all_session_options)


def on_one_thread(config: Config) -> Config:
    """Return the configuration with no work shared among CPU threads. A GPU's stays as it is."""
    if provider_named(config.provider).has_device_memory:
        return config
    session = {k: v for k, v in config.session_options.items() if k not in _THREAD_POOL_OPTIONS}
    counts = {key: "1" for key in config.provider_options if key.endswith("_threads")}
    changes = {
        "threads": 1,
        "session_options": session,
        "provider_options": config.provider_options | counts,
        **{a.field: None for a in OPTIONAL_AXES if a.session_option in _THREAD_POOL_OPTIONS},
    }
    return config.model_copy(update=changes)


def uses_cuda_graph(config: Config) -> bool:
    """Return whether the provider captures one run and replays it."""
    key = provider_named(config.provider).graph_capture_option
    return key is not None and is_on(config.provider_options.get(key))


def load_request(
    config: Config,
    runtime: RuntimeInfo,
    engine_folder: PurePath | None = None,
    timings_folder: PurePath | None = None,
    part: str = "",
) -> dict[str, Any]:
    """Return the arguments of a probe's `load`, except for `model`, `part` and `placement`."""
    provider = provider_named(config.provider)
    options = config.provider_options | provider.cache_options(engine_folder, timings_folder)
    module = runtime.plugins.get(provider.name)
    request = {
        "provider": provider.full_name,
        "level": config.level,
        "threads": config.threads,
        "session_options": config.all_session_options,
        "custom_ops": runtime.custom_ops,
        **(
            provider.plugin_load_arguments(options, module)
            if module
            else provider.load_arguments(options)
        ),
    }
    environment = {**provider.environment, **request.get("environment", {})}
    if provider.name in runtime.simulated:
        if module:  # A simulator is offered as any kind of device.
            request["plugin"]["kind"] = None
    elif provider.simulator:
        environment |= provider.simulator.ruled_out_by
    if engine_folder:
        environment |= dict.fromkeys(provider.engine_cache_variables, str(engine_folder))
    if not provider.takes_concurrent_calls:
        request["one_call_at_a_time"] = True
    if engine_folder and provider.caches_compiled_model:
        request["compiled"] = str(engine_folder / f"{part or 'model'}_ctx.onnx")
    return request | ({"environment": environment} if environment else {})
