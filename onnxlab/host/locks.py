"""Locks between processes, which the system releases however their holder ends."""

import os
from pathlib import Path
from typing import Self

from onnxlab.host.operating_system import SYSTEM


class FolderLock:
    """An exclusive lock on a folder, which all users of the host share.

    `try_acquire` takes the lock, and leaving the `with` block releases it.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._descriptor = SYSTEM.open_lock(folder)

    def try_acquire(self) -> bool:
        return SYSTEM.try_lock(self._descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)
