"""Reads from a model's graph what its inputs are, before any size or value is chosen.

`scanner.py` follows each input down the graph twice, and gathers the findings in a `GraphScan`:

- Each axis (`axis_trace.py`), until an operator shows its role or its length (`axis_uses.py`).
  A Conv shows an image's side, for example, and a MatMul the number of features.
- The elements (`value_trace.py`), until an operator shows what they are (`value_uses.py`). A Gather
  shows that they index a table, and an If that they are a flag.

`operands.py` and `roles.py` are the tables behind both. `dataflow.py` and `constants.py` answer
their questions about the graph.
"""
