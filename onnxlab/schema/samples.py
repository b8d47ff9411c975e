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
"""The limit on inputs and expected outputs together, unpacked. Every probe holds all inputs."""
NUMBERED = r"s?[-_]?\d+\.pb"
"""What follows `input` or `output` in the name of a file of test data."""


def too_much(what: str) -> TooLargeError:
    message = f"The samples are over the limit of {what}."
    return TooLargeError("samples_too_large", message, "A few typical ones are enough.")


def check_bytes(total: int) -> None:
    if total > MAX_SAMPLE_BYTES:
        raise too_much(f"{MAX_SAMPLE_BYTES >> 20} MiB")


class SampleFile(FileRef):
    """One file of input samples, or of their expected outputs."""

    name: str = Field(min_length=1, max_length=1024)
    """The file's name, such as `cat.npz` or `test_data_set_0/input_1.pb`. It is never used as a
    path."""

    @property
    def is_result(self) -> bool:
        path = PurePosixPath(self.name.lower())
        return bool(re.fullmatch(rf"output(_.*\.pb|{NUMBERED})", path.name))


class SampleFiles(Document):
    """The files of a run's input samples."""

    inputs: list[SampleFile] = Field(default_factory=list, max_length=MAX_SAMPLE_FILES)
    """The inputs, in the order of the samples. An `output_K.pb` among them is its sample's expected
    output."""
    expected: list[SampleFile] = Field(default_factory=list, max_length=MAX_SAMPLE_FILES)
    """The expected outputs, in the same order."""
    beside_model: bool = False
    """Whether the files were found in the model's folder, rather than named by the user."""

    @property
    def refs(self) -> dict[str, SampleFile]:
        """Every file, by its hash."""
        return {file.sha256: file for file in (*self.inputs, *self.expected)}


@dataclass(frozen=True)
class LocalSamples:
    """Sample files that lie on this machine's disk."""

    files: SampleFiles
    paths: dict[str, Path]
    """Where each file lies, by its hash."""


class SampleInfo(Document):
    """One input sample."""

    name: str
    """The sample's name, from its file."""
    shapes: dict[str, list[int]]
    """The shape of each of its input tensors."""
    expected: list[str]
    """The names of the outputs for which it has expected values."""


class SampleSet(Document):
    """The input samples of a run, as the lab has read them."""

    id: str
    """A hash of the inputs as they are fed, whatever files they came in."""
    files: SampleFiles
    """The files that the samples came in."""
    samples: list[SampleInfo]
    """The samples, in the order in which they are fed."""
    warnings: list[Notice]
    """Whatever was converted or assumed in reading them."""
