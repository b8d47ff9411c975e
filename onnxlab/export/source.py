"""Loads a PyTorch model and its example inputs. That runs the user's code."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from onnxlab.errors import InputError, OnnxlabError
from onnxlab.export.source_names import FACTORY_HINT, is_archive

_LONGEST_ERROR = 700
_NOT_THE_USERS = ("<", sys.prefix + "/lib", sys.base_prefix + "/lib", str(Path(__file__).parent))


def _first_cause(error: BaseException) -> BaseException:
    """Return the first cause of an error, which PyTorch wraps in pages of advice."""
    return _first_cause(error.__cause__) if error.__cause__ else error


def error_text(error: BaseException) -> str:
    """Return the first cause of an error as one short sentence."""
    error = _first_cause(error)
    text = " ".join(str(error).split())
    cut = text if len(text) <= _LONGEST_ERROR else f"{text[:_LONGEST_ERROR]}.."
    return f"{type(error).__name__}: {cut.removesuffix('.')}."


@contextmanager
def as_input_error(code: str, what: str, hint: str) -> Iterator[None]:
    """Turn any exception into an InputError that names the line of the user's code at fault."""
    try:
        yield
    except OnnxlabError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(_first_cause(error).__traceback__)
        own = [each for each in frames if not each.filename.startswith(_NOT_THE_USERS)]
        where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        raise InputError(code, f"{what}{where}. {error_text(error)}", hint) from error


def named_leaves(tree: Any) -> Iterator[tuple[str, Any]]:
    """Yield the leaves of nested tuples and dicts, each named by the keys that lead to it."""
    for path, leaf in pytree.tree_flatten_with_path(tree)[0]:
        yield "_".join(str(key).strip("[].'\"") for key in path), leaf


@dataclass(frozen=True)
class Source:
    """A PyTorch module with its example arguments."""

    module: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    program: Any = None
    """The exported program, if the model came as one. `module` then runs its graph."""

    @cached_property
    def tensors(self) -> dict[str, Any]:
        """The example's tensors, named after the parameters of `forward`."""
        if self.program:
            specs = self.program.graph_signature.input_specs
            names = [each.arg.name for each in specs if each.kind.name == "USER_INPUT"]
            leaves = [*zip(names, pytree.tree_leaves((self.args, self.kwargs)), strict=True)]
        else:
            positional = inspect.signature(self.module.forward).bind_partial(*self.args).arguments
            leaves = [*named_leaves(dict(positional)), *named_leaves(self.kwargs)]
        return {name: leaf for name, leaf in leaves if isinstance(leaf, torch.Tensor)}

    def arguments(self, tensors: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the example with copies of these tensors, since a model may write to them."""
        copies = (tensors[name].detach().clone() for name in self.tensors)
        given = self.args, self.kwargs
        args, kwargs = pytree.tree_map_only(torch.Tensor, lambda _: next(copies), given)
        return args, kwargs

    def run(self, tensors: Mapping[str, Any]) -> Any:
        args, kwargs = self.arguments(tensors)
        with torch.no_grad():
            return self.module(*args, **kwargs)


def _import_factory(source: str) -> Any:
    place, _, name = source.rpartition(":")
    sys.path.insert(0, str(Path.cwd()))
    if place.endswith(".py"):
        sys.path.insert(0, str(Path(place).expanduser().absolute().parent))
        place = Path(place).stem
    return attrgetter(name)(importlib.import_module(place))


def _of_program(program: Any) -> Source:
    if not program.example_inputs:
        message = "The exported program was saved without its example inputs."
        raise InputError("no_example", message, "Set its `example_inputs` before saving it.")
    args, kwargs = program.example_inputs
    return Source(program.module(), tuple(args), dict(kwargs or {}), program)


def _of_pair(source: str, made: Any) -> Source:
    if not (isinstance(made, tuple) and len(made) == 2 and isinstance(made[0], torch.nn.Module)):
        message = f"{source} returned a {type(made).__name__}, not a module and its example inputs."
        raise InputError("bad_factory", message, FACTORY_HINT)
    module, example = made
    if isinstance(example, Mapping):
        return Source(module.eval(), (), dict(example))
    return Source(
        module.eval(), tuple(example) if isinstance(example, Sequence) else (example,), {}
    )


def load_source(source: str) -> Source:
    """Load a .pt2 archive, or call a factory given as MODULE:FUNCTION or FILE.py:FUNCTION."""
    torch.manual_seed(0)  # So that each process that calls the factory has the same model.
    if is_archive(source):
        hint = "It must come from torch.export.save, in a PyTorch no newer than this one."
        with as_input_error(
            "bad_archive", f"PyTorch {torch.__version__} cannot load {source}", hint
        ):
            found = _of_program(torch.export.load(Path(source).expanduser()))
    else:
        with as_input_error("bad_factory", f"{source} failed", FACTORY_HINT):
            made = _import_factory(source)()
            exported = isinstance(made, torch.export.ExportedProgram)
            found = _of_program(made) if exported else _of_pair(source, made)
    with as_input_error("bad_factory", "The example does not suit the model", FACTORY_HINT):
        tensors = (*found.module.parameters(), *found.module.buffers(), *found.tensors.values())
    if other := {each.device.type for each in tensors} - {"cpu"}:
        message = f"The model or its example is on the device {other.pop()}, and not on the CPU."
        raise InputError("not_on_cpu", message, "Move both with .cpu(). The ONNX runs anywhere.")
    return found
