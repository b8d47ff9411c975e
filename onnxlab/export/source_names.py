"""The checks of an export's source that can be made before PyTorch is imported."""

import re
from importlib.util import find_spec
from pathlib import Path

from onnxlab.errors import InputError, listing

FACTORY_HINT = (
    "A factory is a function with no arguments that returns (module, example inputs). The example "
    "is a tensor, a tuple of arguments or a dict of keyword arguments."
)
_FACTORY = re.compile(r"(?P<place>.+\.py|[\w.]+):[\w.]+")


def is_archive(source: str) -> bool:
    return source.lower().endswith(".pt2")


def default_output(source: str) -> Path:
    """Return where a source is exported to. Refuse one that is neither archive nor factory."""
    factory = _FACTORY.fullmatch(source)
    if not factory and not is_archive(source):
        message = f"{source} is neither a .pt2 archive nor MODULE:FACTORY."
        hint = "For a checkpoint, write a function that builds the model and loads it, and give "
        raise InputError("bad_source", message, f"{hint}FILE.py:FUNCTION. {FACTORY_HINT}")
    place = factory["place"] if factory else source
    if (not factory or place.endswith(".py")) and not Path(place).expanduser().is_file():
        raise InputError("unreadable_file", f"There is no file {place}.", "Check its path.")
    return Path(f"{re.split('[:.]', source)[-1] if factory else Path(source).stem}.onnx")


def require_torch() -> None:
    if lacking := [name for name in ("torch", "onnxscript") if not find_spec(name)]:
        message = f"Exporting needs packages that this Python lacks: {listing(lacking)}."
        hint = "In onnxlab's source folder, run: pip install '.[torch]'"
        raise InputError("torch_missing", message, hint)
