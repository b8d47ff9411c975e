"""The commands. Each imports its machinery only when it runs, so that --help is quick.

Most have a file of their own name. `gate.py` has compare, check and accept, `runs.py` also has show
and cancel, `serve.py` also has up, and `backup.py` also has restore.
"""
