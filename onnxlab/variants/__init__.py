"""Builds other forms of a model: simplified, with fixed shapes, or in fewer bits.

`applicability.py` says whether a kind of variant makes sense for a model. `builder.py` then starts
a confined process (`child.py`), which runs the converter for that kind (`tools.py`). The converters
take and give protobuf models, so this package works on those and not on the onnx-ir graph.
"""
