"""The check that an upload must pass before anything is queued. Run it in the sandbox."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from onnxlab.model.external_data import needed_files, require_files
from onnxlab.model.graph import signature
from onnxlab.model.load import load_graph


def validate(graph_path: str, sizes: dict[str, int]) -> dict[str, Any]:
    """Return the model's signature, and which of the files in `sizes` it uses."""
    model = load_graph(Path(graph_path))
    needed = needed_files(model)
    require_files(needed, sizes)
    return {"signature": [asdict(each) for each in signature(model)], "needed": list(needed)}
