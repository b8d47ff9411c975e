"""The command and the curl line that ask for the same run as a spec."""

import json
import shlex
from collections.abc import Iterable, Iterator
from typing import Any

from onnxlab.report.runs.kinds import report_of
from onnxlab.schema.config import AXES
from onnxlab.schema.input_plan import shape_text
from onnxlab.schema.runs import Kind
from onnxlab.schema.spec import Spec


def given_keys(spec: Spec) -> dict[str, Any]:
    """Return the keys of a spec that differ from the defaults."""
    return spec.model_dump(mode="json", exclude_defaults=True)


def _flags(keys: dict[str, Any]) -> Iterator[str]:
    """Yield the flags for a spec's keys, and remove from `keys` each one that got a flag."""
    for axis in AXES:
        if axis.spec_key in keys:
            yield from (axis.flag, ",".join(map(str, keys.pop(axis.spec_key))))
    for name, sizes in keys.pop("dims", {}).items():
        yield from ("--dim", f"{name}={','.join(map(str, sizes))}")
    if all(shape for shapes in keys.get("shapes", {}).values() for shape in shapes):
        for name, shapes in keys.pop("shapes", {}).items():
            for shape in shapes:
                yield from ("--shape", f"{name}={shape_text(shape)}")
    for target in keys.pop("on", []):
        yield from ("--on", target)
    if metrics := keys.pop("metric", None):
        yield from ("--metric", ",".join(metrics))
    if "max_loss" in keys:
        yield from ("--max-loss", f"{keys.pop('max_loss') * 100:.15g}%")
    for key, flag in (("prompt_tokens", "--prompt-tokens"), ("batches", "--batch")):
        if key in keys:
            yield from (flag, ",".join(map(str, keys.pop(key))))
    for key in ("new_tokens", "chunk_ms", "dataset", "objective", "good", "bad", "effort"):
        if key in keys:
            yield from (f"--{key}".replace("_", "-"), str(keys.pop(key)))
    if variants := keys.pop("variants", None):
        yield from ("--variant", ",".join(variants))
    if keys.pop("profile", False):
        yield "--profile"


def command(file_name: str, spec: Spec, *, real_samples: bool, kind: Kind = "bench") -> str:
    """Return the `onnxlab` command for a run. Keys that have no flag go into `--spec`."""
    keys = given_keys(spec)
    path = f"./{file_name}" if file_name.startswith("-") else file_name
    words = ["onnxlab", kind, path, *_flags(keys), *["--inputs", "SAMPLES"] * real_samples]
    rest = f" --spec <(printf %s {shlex.quote(json.dumps(keys))})" if keys else ""
    return shlex.join(words) + rest


def _upload(field: str, path: str) -> list[str]:
    # curl gives commas, semicolons and quotes in a form's field a meaning of its own.
    escaped = path.replace("\\", "\\\\").replace('"', '\\"')
    quoted = f'"{escaped}"' if set(path) & set(',;"\\ ') else path
    # It would send only the last part of a path, and the model refers to the whole.
    return ["-F", f"{field}=@{quoted}" + f";filename={quoted}" * ("/" in path)]


def curl(
    url: str,
    file_name: str,
    data_files: Iterable[str],
    spec: Spec,
    *,
    token: bool,
    real_samples: bool,
    kind: Kind = "bench",
) -> str:
    """Return the curl command for a run.

    `data_files` hold the model's external data, and their paths start at the model's folder.
    """
    words = _upload("model", file_name)
    words += (word for path in data_files for word in _upload("data", path))
    words += _upload("inputs", "SAMPLES") * real_samples
    words += ["--form-string", f"spec={json.dumps(keys)}"] if (keys := given_keys(spec)) else []
    header = '-H "Authorization: Bearer $ONNXLAB_TOKEN" ' * token
    words.append(f"{url}/api/v1/{report_of(kind).route}")
    return f"curl {header}{shlex.join(words)}"
