"""Lists the ways to fill each input, the likeliest first.

`controls.py` has the rules for small inputs that steer a model, and `data.py` those for the rest.
"""
