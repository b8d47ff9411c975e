"""Real input samples, which the user gives with `--inputs`.

`finding.py` lists the files on the client. Where the model is, `loading.py` has `reading.py` group
them into samples, whose values `formats.py` reads and `conversion.py` fits to the model's types.
"""
