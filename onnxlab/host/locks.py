"""Locks between processes, which the kernel releases however their holder ends."""

import fcntl
import os
from pathlib import Path
from typing import Self


class FolderLock:
    """An exclusive lock on a folder. Unlike a lock file, it needs no right to write to be shared
    between users, and leaves nothing to clean up."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._descriptor = os.open(folder, os.O_RDONLY)

    def try_acquire(self) -> bool:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)
