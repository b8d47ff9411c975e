"""What a probe is told, so that its session is what a setting says on each provider."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnxlab.providers.names import CPU, NVIDIA, full_name, reported_name
from onnxlab.runtimes.probe_process import Probe, UnavailableError
from onnxlab.schema.config import Config
from onnxlab.schema.options import is_on
from onnxlab.schema.results import RuntimeInfo

OWN_THREADS = {"intra_op_num_threads": "0"}
"""Session options that leave the thread count to onnxruntime, which then also pins its threads."""
GRAPH_SWITCHES = ("enable_cuda_graph", "trt_cuda_graph_enable")
_OPENVINO_PROPERTIES = {
    "num_of_threads": "INFERENCE_NUM_THREADS",
    "num_streams": "NUM_STREAMS",
    "model_priority": "MODEL_PRIORITY",
    "cache_dir": "CACHE_DIR",
}


def gpu_number(config: Config) -> int | None:
    """Which of the host's NVIDIA GPUs it uses."""
    number = config.provider_options.get("device_id", 0)
    return int(number) if config.provider in NVIDIA else None


def has_own_threads(session_options: Mapping[str, str]) -> bool:
    return OWN_THREADS.items() <= session_options.items()


def on_one_thread(config: Config) -> Config:
    """The same setting with no work shared among CPU threads. A GPU's is left as it is."""
    if config.provider in NVIDIA:
        return config
    pools = {*OWN_THREADS, "execution_mode", "inter_op_num_threads"}
    session = {key: value for key, value in config.session_options.items() if key not in pools}
    counts = {key: "1" for key in config.provider_options if key.endswith("_threads")}
    provider = config.provider_options | counts
    changes = {"threads": 1, "session_options": session, "provider_options": provider}
    return config.model_copy(update=changes)


def uses_cuda_graph(config: Config) -> bool:
    return any(is_on(config.provider_options.get(key)) for key in GRAPH_SWITCHES)


def _cache_options(provider: str, folder: Path) -> dict[str, str]:
    if provider == "openvino":
        return {"cache_dir": str(folder)}
    return {
        "trt_engine_cache_enable": "True",
        "trt_engine_cache_path": str(folder),
        "trt_timing_cache_enable": "True",
        "trt_timing_cache_path": str(folder),
    }


def _for_tensorrt(options: dict[str, str]) -> dict[str, Any]:
    """CUDA takes the nodes that TensorRT leaves, on the same device and as exactly."""
    cuda, environment = {"device_id": options.get("device_id", "0")}, {}
    if not is_on(options.pop("use_tf32", "1")):
        cuda["use_tf32"] = environment["NVIDIA_TF32_OVERRIDE"] = "0"
    return {"behind": {full_name("cuda"): cuda}, "environment": environment}


def _plugin_choice(provider: str, options: dict[str, str]) -> dict[str, Any]:
    """A plugin's device is chosen from its list, and not by an option."""
    if provider != "openvino":
        return {"kind": None, "number": int(options.pop("device_id", 0))}
    # OpenVINO's plugin ignores the options of the full build, and takes them as properties.
    kind, _, number = options.pop("device_type", "CPU").partition(".")
    properties = {
        new: options.pop(old) for old, new in _OPENVINO_PROPERTIES.items() if old in options
    }
    if kind != "CPU":
        properties.pop("INFERENCE_NUM_THREADS", None)
    precision = options.pop("precision", "FP32" if kind == "CPU" else "")
    if precision == "ACCURACY":
        properties["EXECUTION_MODE_HINT"] = precision
    elif precision:
        properties["INFERENCE_PRECISION_HINT"] = precision.replace("FP", "f")
    options["load_config"] = json.dumps({kind: properties})
    return {"kind": kind, "number": int(number) if number.isdecimal() else 0}


def load_request(
    config: Config, runtime: RuntimeInfo, engine_folder: Path | None = None
) -> dict[str, Any]:
    """The arguments of a probe's `load`, but for `model` and `placement`."""
    provider, options = config.provider, dict(config.provider_options)
    request: dict[str, Any] = {
        "provider": full_name(provider),
        "level": config.level,
        "threads": config.threads,
        "options": options,
        "session_options": config.all_session_options,
        "custom_ops": runtime.custom_ops,
    }
    if engine_folder:
        options |= _cache_options(provider, engine_folder)
    if module := runtime.plugins.get(provider):
        request["plugin"] = {"module": module, **_plugin_choice(provider, options)}
    elif provider == "tensorrt":
        request |= _for_tensorrt(options)
    return request


def binding_request(config: Config) -> dict[str, Any] | None:
    """How a probe's `feed` binds the tensors. None: it passes numpy arrays to `run`."""
    copies, graph = config.copies == "included", uses_cuda_graph(config)
    if copies and not graph:
        return None
    number = gpu_number(config)
    if number is None and config.provider != CPU:
        message = f"onnxlab cannot keep tensors on the device of {config.provider}."
        raise UnavailableError("copies_unavoidable", message, "Measure it with copies included.")
    device = "cpu" if number is None else "cuda"
    return {"device": device, "device_id": number or 0, "fixed": graph, "copies": copies}


def prove_placement(probe: Probe, provider: str) -> dict[str, int]:
    """Nodes per provider in a probe's session, provided that `provider` has some."""
    nodes = {reported_name(name): count for name, count in probe.ask("placement")["nodes"].items()}
    if provider != CPU and not nodes.get(provider):
        others = " and ".join(nodes) or CPU
        message = f"{provider} took none of the model's nodes, so {others} would have run them all."
        hint = "It may lack the model's operators or data types."
        raise UnavailableError("no_nodes_taken", message, hint)
    return nodes
