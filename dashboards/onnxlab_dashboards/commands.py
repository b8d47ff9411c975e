"""The command and the curl line that ask for the same run as a spec."""

import json
import shlex
from collections.abc import Iterator
from typing import Any

from onnxlab.inputs.plan import shape_text
from onnxlab.runs import Kind
from onnxlab.spec import Spec

_LISTS = {"providers": "--provider", "levels": "--level", "threads": "--threads"}
_LISTS |= {"runtimes": "--runtime", "copies": "--copies"}


def given_keys(spec: Spec) -> dict[str, Any]:
    return spec.model_dump(mode="json", exclude_defaults=True)


def _flags(keys: dict[str, Any]) -> Iterator[str]:
    """Takes out of `keys` those that it gives a flag."""
    for key, flag in _LISTS.items():
        if key in keys:
            yield from (flag, ",".join(map(str, keys.pop(key))))
    for name, sizes in keys.pop("dims", {}).items():
        yield from ("--dim", f"{name}={','.join(map(str, sizes))}")
    if all(shape for shapes in keys.get("shapes", {}).values() for shape in shapes):
        for name, shapes in keys.pop("shapes", {}).items():
            for shape in shapes:
                yield from ("--shape", f"{name}={shape_text(shape)}")
    for target in keys.pop("on", []):
        yield from ("--on", target)
    for key in ("objective", "effort"):
        if key in keys:
            yield from (f"--{key}", keys.pop(key))
    if variants := keys.pop("variants", None):
        yield from ("--variant", ",".join(variants))
    if keys.pop("profile", False):
        yield "--profile"


def command(file_name: str, spec: Spec, *, real_samples: bool, kind: Kind = "bench") -> str:
    keys = given_keys(spec)
    path = f"./{file_name}" if file_name.startswith("-") else file_name
    words = ["onnxlab", kind, path, *_flags(keys), *["--inputs", "SAMPLES"] * real_samples]
    rest = f" --spec <(printf %s {shlex.quote(json.dumps(keys))})" if keys else ""
    return shlex.join(words) + rest


def curl(
    url: str, file_name: str, spec: Spec, *, token: bool, real_samples: bool, kind: Kind = "bench"
) -> str:
    # curl gives commas, semicolons and quotes in a form's field a meaning of its own.
    quoted = file_name.replace("\\", "\\\\").replace('"', '\\"')
    model = f'"{quoted}"' if set(file_name) & set(',;"\\ ') else file_name
    words = ["-F", f"model=@{model}", *["-F", "inputs=@SAMPLES"] * real_samples]
    words += ["--form-string", f"spec={json.dumps(keys)}"] if (keys := given_keys(spec)) else []
    header = '-H "Authorization: Bearer $ONNXLAB_TOKEN" ' * token
    words.append(f"{url}/api/v1/{'tunings' if kind == 'tune' else 'runs'}")
    return f"curl {header}{shlex.join(words)}"
