"""A bisection: at which release of onnxruntime a model became slower, why, and what helps.

`job.py` takes the steps in order. `releases.py` says which releases there are, `search.py` which of
them to compare, and `comparing.py` compares. `kernels.py` names what became slower, and
`remedies.py` tries settings. `shrinking.py` looks for the smallest part of the model that shows the
slowdown: `cutting.py` cuts a part out, `constants.py` replaces its weights, and `bug_report.py`
writes it with a script.
"""
