"""What a report says of load scenarios."""

from onnxlab.report.outline import Section
from onnxlab.results import Result


def sections(results: list[Result]) -> list[Section]:
    return []
