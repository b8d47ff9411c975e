"""Sample files as they travel, and what a run records of them."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pydantic import Field

from onnxlab.errors import TooLargeError
from onnxlab.schema.document import Document, Notice
from onnxlab.schema.manifest import FileRef

MAX_SAMPLES = 128
MAX_SAMPLE_FILES = 4096
MAX_SAMPLE_BYTES = 512 * 2**20
"""For inputs and expected outputs together, unpacked. Every probe holds all the inputs."""
NUMBERED = r"s?[-_]?\d+\.pb"
"""What follows `input` or `output` in the name of a file of test data."""


def too_much(what: str) -> TooLargeError:
    message = f"The samples are over the limit of {what}."
    return TooLargeError("samples_too_large", message, "A few typical ones are enough.")


def check_bytes(total: int) -> None:
    if total > MAX_SAMPLE_BYTES:
        raise too_much(f"{MAX_SAMPLE_BYTES >> 20} MiB")


class SampleFile(FileRef):
    name: str = Field(min_length=1, max_length=1024)
    """Such as `cat.npz` or `test_data_set_0/input_1.pb`. It is never used as a path."""

    @property
    def is_result(self) -> bool:
        path = PurePosixPath(self.name.lower())
        return bool(re.fullmatch(rf"output(_.*\.pb|{NUMBERED})", path.name))


class SampleFiles(Document):
    inputs: list[SampleFile] = Field(default_factory=list, max_length=MAX_SAMPLE_FILES)
    """In the order of the samples. An `output_K.pb` among them is its sample's expected output."""
    expected: list[SampleFile] = Field(default_factory=list, max_length=MAX_SAMPLE_FILES)
    beside_model: bool = False
    """Nobody named them: they lay in the model's folder."""

    @property
    def refs(self) -> dict[str, SampleFile]:
        """By hash."""
        return {file.sha256: file for file in (*self.inputs, *self.expected)}


@dataclass(frozen=True)
class LocalSamples:
    files: SampleFiles
    paths: dict[str, Path]
    """By hash."""


class SampleInfo(Document):
    name: str
    shapes: dict[str, list[int]]
    """Of the tensors among its inputs."""
    expected: list[str]
    """The outputs for which it has values."""


class SampleSet(Document):
    id: str
    """A hash of the inputs as they are fed, whatever files they came in."""
    files: SampleFiles
    samples: list[SampleInfo]
    warnings: list[Notice]
    """Whatever was converted or assumed."""
