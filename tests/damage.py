"""Damages files as a disk does."""

import os
from pathlib import Path

import pytest


def overwrite(path, at=None):
    """Change four bytes and nothing else, not even the file's times."""
    before, content = path.stat(), bytearray(path.read_bytes())
    at = len(content) // 2 if at is None else at
    content[at : at + 4] = (byte ^ 0xFF for byte in content[at : at + 4])
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


each_harm = pytest.mark.parametrize("harm", [overwrite, truncate, Path.unlink])
