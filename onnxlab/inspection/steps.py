"""One node, as a run at given shapes meets it."""

from dataclasses import dataclass

import onnx

from onnxlab.inspection.known import Known
from onnxlab.inspection.sites import Site


@dataclass(slots=True)
class Step:
    site: Site
    node: onnx.NodeProto
    """The site's node, with the attributes of the call if it is in a function."""
    category: str
    inputs: list[Known]
    outputs: list[Known]
    entered: bool
    """Its body was followed, so the work is in other steps."""
    refusal: str
    """Why a run would fail here, if it would."""
    times: int = 1
    """How often it runs with these shapes."""
    doubt: str = ""
    """Why `times` is not known, if it is not."""
