"""Load scenarios, with their charts."""

from onnxlab.results import Result
from onnxlab_dashboards.view import Panel


def panels(results: list[Result], key: str) -> list[Panel]:
    return []
