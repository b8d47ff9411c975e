"""What a report says of variants: speed against size and output error."""

from onnxlab.report.outline import Section
from onnxlab.runs import Job, Run


def sections(run: Run, job: Job) -> list[Section]:
    return []
