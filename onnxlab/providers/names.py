"""Execution providers' short names, and onnxruntime's names for them."""

from onnxlab.errors import choices_hint

CPU = "cpu"
NVIDIA = frozenset({"cuda", "tensorrt", "nvtensorrtrtx"})
_SUFFIX = "ExecutionProvider"
_STEMS = {
    stem.lower(): stem
    for stem in (
        *("CPU", "CUDA", "Tensorrt", "NvTensorRTRTX", "OpenVINO", "WebGpu", "CoreML", "Dml"),
        *("ROCM", "MIGraphX", "QNN", "Xnnpack", "Dnnl", "ACL", "ArmNN", "Nnapi", "CANN"),
        *("VitisAI", "VSINPU", "Rknpu", "Azure"),
    )
}
_ALIASES = {"directml": "dml", "trt": "tensorrt", "onednn": "dnnl"}


def short_name(name: str) -> str:
    """Return the name that results carry. A provider unknown to onnxlab keeps its full name."""
    stem = name.strip().lower().removesuffix(_SUFFIX.lower())
    stem = _ALIASES.get(stem, stem)
    if stem in _STEMS:
        return stem
    if name.endswith(_SUFFIX):
        return name
    raise ValueError(f"{name!r} is not a provider. {choices_hint(stem, _STEMS, 'providers')}")


def reported_name(name: str) -> str:
    """Like `short_name`, for what a runtime reports: a plugin may call itself anything."""
    return short_name(name) if name.endswith(_SUFFIX) else name


def full_name(name: str) -> str:
    return _STEMS[name] + _SUFFIX if name in _STEMS else name
