"""Streams request bodies into the store. Starlette's own forms would write each file twice."""

from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from onnxlab.errors import InputError, TooLargeError, choices_hint
from onnxlab.schema.manifest import FileRef
from onnxlab.schema.model_paths import MAX_FILES
from onnxlab_api.context import Lab
from onnxlab_api.models.files import record, room_for
from onnxlab_api.models.quotas import UNLIMITED, Share
from onnxlab_api.web.guard import MAX_DOCUMENT_BYTES
from onnxlab_api.web.problems import BodyTooLargeError
from onnxlab_db.store import Store, Upload

_BATCH_BYTES = 2**20
_MAX_REPEATS = 1000
RAW_BODY = {"requestBody": {"content": {"application/octet-stream": {}}, "required": True}}
"""For `openapi_extra` of a route whose body is one file."""


async def stream_body(
    request: Request, store: Store, share: Share, write: Callable[[bytes], object]
) -> None:
    """Pass the body to `write` in batches, off the event loop."""
    request.state.max_body_bytes = None  # The store's limits hold instead.
    # A form has more than files in it. Its files are held to the share exactly as they are kept.
    overhead = MAX_DOCUMENT_BYTES if is_form(request) else 0

    def check(size: int) -> None:
        store.check_size(size)
        if size > overhead:
            share.require(size, overhead)

    check(int(request.headers.get("Content-Length", 0)))
    batch, total = bytearray(), 0
    async for chunk in request.stream():
        batch += chunk
        total += len(chunk)
        check(total)
        if len(batch) >= _BATCH_BYTES:
            await run_in_threadpool(write, bytes(batch))
            batch.clear()
    await run_in_threadpool(write, bytes(batch))


def _extend_document(document: bytearray, more: bytes) -> None:
    document += more
    if len(document) > MAX_DOCUMENT_BYTES:
        raise BodyTooLargeError(MAX_DOCUMENT_BYTES)


@dataclass
class Form:
    """A multipart form that has been read. Its files wait in a scratch folder of the store."""

    documents: dict[str, bytearray] = field(default_factory=dict)
    """The contents of the text fields, by field. Of one that is repeated, the last."""
    repeated: dict[str, list[bytearray]] = field(default_factory=dict)
    """All the contents of each text field, in their order."""
    files: dict[str, list[tuple[str, FileRef]]] = field(default_factory=dict)
    """The files of each field, each with the name under which it was sent."""


class _FormReader:
    """The callbacks that fill a `Form` from python-multipart's streaming parser."""

    def __init__(self, store: Store, scratch: Path, documents: list[str], files: list[str]) -> None:
        self.form = Form(files={name: [] for name in files})
        self.complete = False
        self.open_upload = ExitStack()
        self._store = store
        self._scratch = scratch
        self._documents = documents
        self._headers = bytearray()
        self._upload: Upload | None = None
        self._name = self._file_name = ""

    def parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_part_begin": self._headers.clear,
                "on_header_field": lambda data, start, end: self._headers.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._headers.extend(data[start:end]),
                "on_header_end": lambda: self._headers.extend(b"\n"),
                "on_headers_finished": self._begin,
                "on_part_data": lambda data, start, end: self._take(data[start:end]),
                "on_part_end": self._end,
                "on_end": lambda: setattr(self, "complete", True),
            },
        )

    def _begin(self) -> None:
        lines = bytes(self._headers).split(b"\n")
        wanted = (line for line in lines if line.lower().startswith(b"content-disposition"))
        options = parse_options_header(next(wanted, b""))[1]
        self._name = options.get(b"name", b"").decode(errors="replace")
        self._file_name = options.get(b"filename", b"").decode(errors="replace")
        if self._name in self._documents:
            earlier = self.form.repeated.setdefault(self._name, [])
            if len(earlier) >= _MAX_REPEATS or sum(map(len, earlier)) > MAX_DOCUMENT_BYTES:
                raise BodyTooLargeError(MAX_DOCUMENT_BYTES)
            earlier.append(bytearray())
            self.form.documents[self._name] = earlier[-1]
        elif self._name not in self.form.files:
            hint = choices_hint(self._name, [*self.form.files, *self._documents], "fields")
            raise InputError(
                "unknown_field", f"The form has an unknown field, {self._name!r}.", hint
            )
        elif not self._file_name:
            hint = f"With curl, put @ before the path: -F {self._name}=@FILE."
            raise InputError(
                "not_a_file", f"The field {self._name!r} holds text, not a file.", hint
            )
        elif len(self.form.files[self._name]) >= MAX_FILES:
            raise TooLargeError(
                "too_many_files",
                f"A model may have at most {MAX_FILES:,} files.",
                "Save it with all_tensors_to_one_file=True.",
            )
        else:
            self._upload = self.open_upload.enter_context(Upload(self._store))

    def _take(self, data: bytes) -> None:
        if self._upload:
            self._upload.write(data)
        else:
            _extend_document(self.form.documents[self._name], data)

    def _end(self) -> None:
        if self._upload:
            ref = self._upload.hold(self._scratch)
            self.form.files[self._name].append((self._file_name, ref))
            self.open_upload.close()
            self._upload = None


def is_form(request: Request) -> bool:
    return request.headers.get("Content-Type", "").lower().startswith("multipart/form-data")


async def receive_file(
    lab: Lab, project_id: int, sha256: str, request: Request, *, measured: bool = False
) -> FileRef:
    """Store a request's raw body as the file with this hash.

    A `measured` file comes from a worker, and is taken even if the project's share is full.
    """
    share = UNLIMITED
    if not measured:
        share = await run_in_threadpool(room_for, lab, project_id, sha256)
    with lab.store.scratch() as scratch, Upload(lab.store) as upload:
        await stream_body(request, lab.store, share, upload.write)
        ref = await run_in_threadpool(upload.hold, scratch, sha256)
        await run_in_threadpool(record, lab, project_id, [ref], measured=measured)
    return ref


@asynccontextmanager
async def read_form(
    request: Request, store: Store, share: Share, documents: list[str], files: list[str]
) -> AsyncIterator[Form]:
    """Read a multipart form that may have the named fields and no others.

    Files that have not been recorded in the store by the end of the `with` block are deleted.
    """
    boundary = parse_options_header(request.headers.get("Content-Type"))[1].get(b"boundary", b"")
    hint = "Let curl -F, or your HTTP library, write the form and its Content-Type."
    with store.scratch() as scratch:
        reader = _FormReader(store, scratch, documents, files)
        try:
            with reader.open_upload:
                await stream_body(request, store, share, reader.parser(boundary).write)
        except FormParserError as error:
            message = f"The multipart form is malformed: {error}"
            raise InputError("bad_form", message, hint) from error
        if not reader.complete:
            raise InputError("bad_form", "The multipart form ends early.", hint)
        yield reader.form
