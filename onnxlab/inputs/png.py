"""Makes a PNG file, for a model that decodes its image itself."""

import io

import numpy as np
from PIL import Image

_SIDES = ((640, 480), (320, 240), (64, 48), (8, 6))
_OVERHEAD_BYTES = 100
_GRAIN = 4
"""Neighbouring pixels differ by up to this much, so the file is about as dense as a photograph."""


def sides_within(size: int) -> tuple[int, int] | None:
    """The width and height of the largest picture that is sure to fit these bytes."""
    fitting = (each for each in _SIDES if _OVERHEAD_BYTES + 3 * each[0] * each[1] <= size)
    return next(fitting, None)


def png_file(width: int, height: int, random: np.random.RandomState) -> bytes:
    """In colour. The pixels are the same on every host."""
    steps = random.randint(-_GRAIN, _GRAIN + 1, (height, width, 3), np.int64)
    Image.fromarray(steps.cumsum(axis=1).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
