"""Replaces files that other processes may be reading."""

import os
import tempfile
from pathlib import Path

from onnxlab.errors import InputError


def replace_file(path: Path, content: bytes, mode: int) -> None:
    """Write a file so that whoever reads it meanwhile gets either the old content or the new."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            with (new := Path(folder, path.name)).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            new.chmod(mode)
            new.replace(path)
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror}."
        hint = "Its folder must exist, have free space and be writable by this user."
        raise InputError("unwritable_file", message, hint) from error
