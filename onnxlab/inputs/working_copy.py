"""A copy of a model with a small change, for one job. The upload is never touched."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import onnx

from onnxlab.inputs.dataflow import node_label
from onnxlab.model.bundle import Bundle
from onnxlab.model.graph import all_nodes

LOCALE = "C.UTF-8"

NodeEdit = Callable[[onnx.NodeProto], None]


def name_node(node: onnx.NodeProto) -> None:
    """So that an error can say which node failed."""
    node.name = node_label(node)


def set_locale(node: onnx.NodeProto) -> None:
    """StringNormalizer asks for en_US.UTF-8, which slim systems lack."""
    if node.op_type == "StringNormalizer":
        kept = [attribute for attribute in node.attribute if attribute.name != "locale"]
        node.ClearField("attribute")
        node.attribute.extend([*kept, onnx.helper.make_attribute("locale", LOCALE)])


def write_edited(
    bundle: Bundle, graph: Path, folder: Path, edit: Callable[[onnx.ModelProto], onnx.ModelProto]
) -> Path:
    """`graph` is the bundle's, or that of an earlier copy. Returns the path of the new one."""
    for path in bundle.manifest.files:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        if path != bundle.manifest.graph:
            try:
                os.link((bundle.folder / path).resolve(), folder / path)
            except OSError:  # A confined job cannot, and onnxruntime refuses a symbolic link.
                with shutil.copyfile(bundle.folder / path, folder / path).open("rb") as copy:
                    os.fsync(copy.fileno())  # Else it would be written out during a measurement.
    model = edit(onnx.load(graph, format="protobuf", load_external_data=False))
    (folder / bundle.manifest.graph).write_bytes(model.SerializeToString())
    return folder / bundle.manifest.graph


def write_copy(bundle: Bundle, folder: Path, changes: list[NodeEdit]) -> Path:
    def edit(model: onnx.ModelProto) -> onnx.ModelProto:
        for node in all_nodes(model):
            for change in changes:
                change(node)
        return model

    return write_edited(bundle, bundle.graph_path, folder, edit)
