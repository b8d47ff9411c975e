"""The lab's secret keys, which have a folder of their own and are in no database or backup."""

import contextlib
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from onnxlab.errors import InputError


@dataclass(frozen=True)
class Keys:
    """The folder of secret keys, with one file for each key."""

    folder: Path

    def read(self, name: str) -> bytes | None:
        """Return a key, or None if there is no such file."""
        try:
            return (self.folder / name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._unusable(error) from error

    def read_or_make(self, name: str, make: Callable[[], bytes]) -> bytes:
        """Return a key, making it if needed. Replicas that race all get the first one written."""
        if (found := self.read(name)) is not None:
            return found
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.folder) as new:
                new.write(make())
                new.flush()
                os.fsync(new.fileno())  # A key that a power cut leaves empty cannot be made again.
                with contextlib.suppress(FileExistsError):
                    (self.folder / name).hardlink_to(new.name)
            return (self.folder / name).read_bytes()
        except OSError as error:
            raise self._unusable(error) from error

    def _unusable(self, error: OSError) -> InputError:
        message = f"Cannot use {self.folder} for the lab's keys: {error.strerror}."
        hint = "Run onnxlab as the folder's owner, or set ONNXLAB_KEYS to another folder."
        return InputError("invalid_setting", message, hint)
