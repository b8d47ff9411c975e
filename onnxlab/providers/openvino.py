"""Intel's OpenVINO provider, both as a build of onnxruntime and as a plugin."""

import json
from collections.abc import Iterator
from typing import Any

from onnxlab.providers.provider import (
    Driver,
    OptionKeys,
    Options,
    Provider,
    ReducedPrecision,
    TuningOptions,
    words,
)

_PROPERTY_OF_OPTION = {
    "num_of_threads": "INFERENCE_NUM_THREADS",
    "num_streams": "NUM_STREAMS",
    "model_priority": "MODEL_PRIORITY",
    "cache_dir": "CACHE_DIR",
}


class _OpenVino(Provider):
    def reduced_precisions(self, options: Options) -> Iterator[ReducedPrecision]:
        usual = "FP32" if options.get("device_type", "CPU") == "CPU" else "FP16"
        if options.get("precision", usual) == "FP16":
            yield "float16"

    def plugin_load_arguments(self, options: Options, module: str) -> dict[str, Any]:
        """Turn the options into OpenVINO's properties, since the plugin ignores them as options."""
        rest = dict(options)
        kind, _, number = rest.pop("device_type", "CPU").partition(".")
        properties = {new: rest.pop(old) for old, new in _PROPERTY_OF_OPTION.items() if old in rest}
        if kind != "CPU":
            properties.pop("INFERENCE_NUM_THREADS", None)
        precision = rest.pop("precision", "FP32" if kind == "CPU" else "")
        if precision == "ACCURACY":
            properties["EXECUTION_MODE_HINT"] = precision
        elif precision:
            properties["INFERENCE_PRECISION_HINT"] = precision.replace("FP", "f")
        rest["load_config"] = json.dumps({kind: properties})
        device = {"kind": kind, "number": int(number) if number.isdecimal() else 0}
        return {"options": rest, "plugin": {"module": module, **device}}


OPENVINO = _OpenVino(
    "OpenVINOExecutionProvider",
    "openvino",
    packages=("onnxruntime-openvino",),
    driver=Driver(
        device_files=("dev/dri/renderD*", "dev/accel"), readable_paths=("opt/intel", "etc/OpenCL")
    ),
    option_keys=OptionKeys(
        switches=words(
            "enable_opencl_throttling enable_qdq_optimizer enable_causallm disable_dynamic_shapes"
        ),
        numbers=("num_streams",),
        texts=("model_priority", "reshape_input", "layout"),
        upper_case_texts=("device_type", "precision"),
        off_and_on=("false", "true"),
    ),
    default_options={"device_type": "CPU"},
    threads_option="num_of_threads",
    tuning=TuningOptions(for_speed={"disable_dynamic_shapes": "true"}),
    virtual_devices=("AUTO", "HETERO", "MULTI"),
    engine_cache={"cache_dir": "{folder}"},
)
