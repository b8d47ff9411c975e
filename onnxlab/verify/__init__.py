"""Checks that a model's outputs are right, as pure functions of graphs and arrays.

`outputs.py` gives each output its verdict. It takes the size of a difference from `differences.py`
and the tolerance from `precision.py`. Two things can excuse a difference: a near-tie inside the
model (`decisions.py`), and a race between onnxruntime's threads (`races.py`).
"""
