"""Fetches hf://OWNER/REPO/FILE[@REVISION] into Hugging Face's own cache, with the user's login."""

import os
import posixpath
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # Read when the library is imported.

import huggingface_hub
from huggingface_hub import errors as hub

from onnxlab.errors import InputError, NotFoundError, OnnxlabError, UnreachableError, choices_hint
from onnxlab.model.choose import MODEL_SUFFIXES
from onnxlab.model.outline import Locate
from onnxlab.model.settings import SETTINGS_FILES

_FORM = "Write hf://OWNER/REPO/FILE, with @REVISION at the end for a branch, tag or commit."
_LOG_IN = "run `hf auth login` or set HF_TOKEN"
# Hugging Face's own tools put the revision after the repository's name.
_ADDRESS = re.compile(r"hf://([^/@]+/[^/@]+)(?:@(refs/pr/\d+|[^/]+))?(?:/(.*))?")


@dataclass(frozen=True)
class _Address:
    repo: str
    file: str
    revision: str | None


def _parse(source: str) -> _Address:
    if not (match := _ADDRESS.fullmatch(source)):
        raise InputError("bad_address", f"{source} names no repository.", _FORM)
    repo, revision, file = match[1], match[2] and unquote(match[2]), match[3] or ""
    if not revision and "@" in file and not file.lower().endswith(MODEL_SUFFIXES):
        file, _, revision = file.rpartition("@")
    return _Address(repo, file, revision or None)


def _no_such_file(address: _Address) -> NotFoundError:
    hint = _FORM
    with suppress(Exception):  # The list only improves a hint, and mirrors need not serve it.
        files = huggingface_hub.list_repo_files(address.repo, revision=address.revision)
        models = [file for file in files if file.lower().endswith(MODEL_SUFFIXES)]
        hint = choices_hint(address.file, models, "repository's ONNX models")
    said = f"has no file {address.file}" if address.file else "is a repository, not a file in it"
    at = f"@{address.revision}" if address.revision else ""
    return NotFoundError("unknown_file", f"hf://{address.repo}{at} {said}.", hint)


def _refusal(address: _Address, error: Exception) -> OnnxlabError:
    repo = f"hf://{address.repo}"
    cause = error.__cause__ if isinstance(error, hub.LocalEntryNotFoundError) else error
    status = cause.response.status_code if isinstance(cause, hub.HfHubHTTPError) else None
    if isinstance(error, hub.GatedRepoError):
        hint = f"Accept its terms on its page, then {_LOG_IN}."
        return InputError("gated_repository", f"{repo} is gated, and you have no access.", hint)
    if isinstance(error, hub.RevisionNotFoundError):
        message = f"{repo} has no revision {address.revision!r}."
        return NotFoundError("unknown_revision", message, "Give a branch, a tag or a commit.")
    if isinstance(error, hub.RepositoryNotFoundError) or status in (401, 403):
        message = f"{repo} does not exist, or is private or closed to you."
        return NotFoundError("unknown_repository", message, f"Check the name, or {_LOG_IN}.")
    if status == 404:
        return _no_such_file(address)
    if isinstance(error, ValueError):
        return InputError("bad_address", f"{repo}/{address.file} is not valid: {error}", _FORM)
    reason = str(cause or error).strip().partition("\n")[0].rstrip(".")
    hint = "Check the network, HF_ENDPOINT and HF_HUB_OFFLINE, and the room in HF_HOME."
    message = f"Cannot fetch {repo}/{address.file}: {reason}."
    return UnreachableError("hub_unreachable", message, hint)


def _download(address: _Address) -> Path:
    try:
        file = huggingface_hub.hf_hub_download(
            address.repo, address.file, revision=address.revision
        )
    except Exception as error:  # Its transports' errors share no base class.
        raise _refusal(address, error) from error
    return Path(file)


def fetch(source: str) -> tuple[Path, Locate]:
    """Download a file, and return it with a `Locate` that fetches from the same commit."""
    address = _parse(source)
    if not address.file:
        raise _no_such_file(address)
    path = _download(address)
    commit = path.parents[address.file.count("/")].name

    def locate(locations: Collection[str]) -> dict[str, Path]:
        found = {}
        for location in locations:
            file = posixpath.normpath(posixpath.join(posixpath.dirname(address.file), location))
            try:
                found[location] = _download(replace(address, file=file, revision=commit))
            except (NotFoundError, UnreachableError) as error:
                # Offline, a file that the repository lacks looks like one that is not cached.
                optional = posixpath.basename(file) in SETTINGS_FILES
                if error.code != "unknown_file" and not optional:
                    raise
        return found

    return path, locate
