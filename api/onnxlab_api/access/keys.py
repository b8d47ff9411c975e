"""The lab's secret keys. They are in a folder of their own, and in no database or backup."""

import contextlib
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from onnxlab.errors import InputError


@dataclass(frozen=True)
class Keys:
    folder: Path

    def read(self, name: str) -> bytes | None:
        """None if there is no such key."""
        try:
            return (self.folder / name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._unusable(error) from error

    def read_or_make(self, name: str, make: Callable[[], bytes]) -> bytes:
        """Of replicas that make a key at the same time, all get the one that was written first."""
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
