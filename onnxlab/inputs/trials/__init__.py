"""Where the graph does not say enough, runs the model until its inputs work.

`search.py` runs a `Proposal`, and asks `remedies.py` for further proposals after each failure.
`batches.py` then checks by trial which axes are truly a batch. Nothing here starts onnxruntime:
the caller passes in functions that run the model.
"""
