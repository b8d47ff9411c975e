"""The load scenarios that a spec asks for."""

from onnxlab.document import Strict


class Load(Strict):
    pass
