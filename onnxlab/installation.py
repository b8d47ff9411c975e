"""Which of the three distributions is installed, and what to say when more is needed."""

from functools import cache
from importlib.util import find_spec

from onnxlab.errors import InputError

_WHOLE, _WORKER, _CLIENT = "onnxlab", "onnxlab-worker", "onnxlab-client"
_INSTALL_WHOLE = "Install all of onnxlab in another environment: `pip install .` in a clone."


@cache
def has_onnx() -> bool:
    """Return whether models can be parsed here. The light client leaves that to the lab."""
    return find_spec("onnx") is not None


def _distribution() -> str:
    if find_spec("onnxlab_api"):
        return _WHOLE
    return _WORKER if find_spec("onnxlab_workers") else _CLIENT


def require_server() -> None:
    """Raise an InputError unless this installation can run a lab of its own."""
    if (distribution := _distribution()) != _WHOLE:
        message = f"{distribution} cannot run a lab of its own."
        hint = (
            "To use a lab, even on this machine, set ONNXLAB_URL and any ONNXLAB_TOKEN. Or else: "
        )
        raise InputError("no_lab", message, hint + _INSTALL_WHOLE)


def how_to_add(package: str) -> str:
    return f"Run `pip install {package}`, or list it under the GitHub action's `packages`."


def not_installed(error: ModuleNotFoundError) -> InputError | None:
    """Explain an import that failed in a partial distribution. In the whole one, return None."""
    if (distribution := _distribution()) == _WHOLE:
        return None
    if error.name == "huggingface_hub":
        message = f"An hf:// address needs the package huggingface-hub, which {distribution} lacks."
        return InputError("not_installed", message, how_to_add("huggingface-hub"))
    message = f"This needs a part of onnxlab that {distribution} leaves out ({error.name})."
    hint = _INSTALL_WHOLE
    if distribution == _CLIENT:
        hint += " For a host that only measures, `pip install ./workers` is enough."
    return InputError("not_installed", message, hint)
