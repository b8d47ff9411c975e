"""The models that the demo measures. They are generated, with random weights."""

from pathlib import Path

import onnx

from onnxlab.jobs.calibration.builder import ModelBuilder
from onnxlab.jobs.calibration.reference_models import REFERENCE_MODELS

_CLASSES = 100


def classifier(middle_width: int = 48, revision: int = 0) -> onnx.ModelProto:
    """A small convolutional network with a free batch. A revision changes only its last bias."""
    b = ModelBuilder()
    x, channels = b.input(1, 3, 96, 96), 3
    for width, stride in ((24, 2), (32, 2), (middle_width, 1), (48, 1), (96, 2)):
        weight = b.weight(width, channels, 3, 3, fan_in=9 * channels)
        x, channels = b("Relu", b("Conv", x, weight, pads=[1] * 4, strides=[stride] * 2)), width
    x = b("Flatten", b("GlobalAveragePool", x))
    bias = b.constant([revision * n / _CLASSES for n in range(_CLASSES)])
    model = b.model(b("Softmax", b("Gemm", x, b.weight(channels, _CLASSES, fan_in=channels), bias)))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


def write_models(folder: Path) -> dict[str, Path]:
    models = {
        "classifier-v1": classifier(),
        "classifier-v2": classifier(revision=1),
        "classifier-v3": classifier(middle_width=96, revision=2),
        "encoder-layer": REFERENCE_MODELS["attention"](),
        "int8-convolutions": REFERENCE_MODELS["int8"](),
    }
    paths = {name: folder / f"{name}.onnx" for name in models}
    for name, model in models.items():
        onnx.save(model, paths[name])
    return paths
