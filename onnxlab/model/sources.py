"""Turns what a user names as a model into a bundle."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onnxlab.model.bundle import Bundle, open_bundle


@contextmanager
def open_model(source: str) -> Iterator[Bundle]:
    """The bundle's files last as long as the context."""
    yield open_bundle(Path(source))
