"""Which of the three distributions is installed, and what to say when more is needed."""

from functools import cache
from importlib.util import find_spec

from onnxlab.errors import InputError

_INSTALL_ALL = "Run `pip install .` in a clone of onnxlab, in a new environment."
_SERVER_PACKAGES = {"onnxlab_api", "onnxlab_db", "onnxlab_dashboards", "sqlalchemy", "uvicorn"}
_OTHER_HINTS = {"huggingface_hub": "Run: pip install huggingface-hub"}


@cache
def has_onnx() -> bool:
    """Return whether models can be parsed here. The light client leaves that to the lab."""
    return find_spec("onnx") is not None


def _distribution() -> str:
    if find_spec("onnxlab_api"):
        return "onnxlab"
    return "onnxlab-worker" if find_spec("onnxlab_workers") else "onnxlab-client"


def require_server() -> None:
    """Raise an InputError unless this installation can run a lab of its own."""
    if (distribution := _distribution()) != "onnxlab":
        message = f"ONNXLAB_URL is not set, and {distribution} cannot run a lab of its own."
        hint = f"Set ONNXLAB_URL and ONNXLAB_TOKEN, or install all of onnxlab. {_INSTALL_ALL}"
        raise InputError("no_lab", message, hint)


def not_installed(error: ModuleNotFoundError) -> InputError | None:
    """Explain an import that failed in a partial distribution. In the whole one, return None."""
    if (distribution := _distribution()) == "onnxlab":
        return None
    package = (error.name or "").partition(".")[0]
    message = f"This needs the package {package}, which {distribution} does not bring."
    if package in _SERVER_PACKAGES or distribution == "onnxlab-worker":
        hint = _INSTALL_ALL
    else:
        hint = f"{_INSTALL_ALL} For a host that only measures, ./workers is enough."
    return InputError("not_installed", message, _OTHER_HINTS.get(package, hint))
