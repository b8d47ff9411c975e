"""What a report says about the output check, and about the real samples behind it."""

from collections.abc import Iterator

from onnxlab.errors import listing
from onnxlab.schema.results import OutputCheck, Result
from onnxlab.schema.runs import Run
from onnxlab.schema.samples import SampleSet
from onnxlab.schema.values import Valued
from onnxlab.schema.wording import counted

_WORDS = {"mismatch": "WRONG", "inconclusive": "unchecked"}


def column(check: OutputCheck) -> str:
    """The verdict as a table gives it, with the size of the error."""
    word = _WORDS.get(check.verdict, check.verdict)
    if check.error is None:
        return word
    return Valued(f"{word} {check.error:.2g}", word, more={"error": check.error})


def heading(results: list[Result]) -> str:
    """Of the check's column, in a table that also holds the outputs against another model's."""
    expected = any(each.outputs and each.outputs.reference == "expected" for each in results)
    return "outputs vs expected" if expected else "optimized vs unoptimized"


def _samples_line(real: SampleSet) -> str:
    names = listing((sample.name for sample in real.samples), 3)
    text = f"Fed {counted(len(real.samples), 'real sample')} ({names}; {real.id[:19]})"
    text += ", in turn and equally often." if real.samples[1:] else "."
    if real.files.beside_model:
        text += " That is the test data beside the model; --no-test-data leaves it out."
    return text


def _reference(run: Run, check: OutputCheck) -> str:
    if check.reference != "expected":
        return "an unoptimized CPU run of the same model"
    samples = run.real_samples.samples if run.real_samples else []
    lacking = [d.name for d in check.details if any(d.name not in s.expected for s in samples)]
    rest = f", and with an unoptimized CPU run where there are none ({listing(lacking, 5)})"
    return f"the expected outputs{rest if lacking else ''}"


def legend(run: Run, results: list[Result]) -> Iterator[str]:
    """What one scenario's results were fed, and what their outputs were held against."""
    if run.real_samples:
        yield _samples_line(run.real_samples)
    checks = [result.outputs for result in results if result.outputs]
    checks = [check for check in checks if check.verdict != "inconclusive"]
    if allowed := dict.fromkeys(f"{check.tolerance:g} for {check.precision}" for check in checks):
        yield (
            f"Outputs were compared with {_reference(run, checks[0])}. A figure beside the verdict "
            f"is the relative error; allowed: {', '.join(allowed)}."
        )
