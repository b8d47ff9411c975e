"""The parameter types that routes share: the lab, the caller by its role, names and paging."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Path, Query, Request
from fastapi.security import HTTPBearer
from pydantic import AfterValidator

from onnxlab.schema.names import checked_name, name_from_path
from onnxlab.schema.tokens import Role
from onnxlab_api.access.permissions import Caller
from onnxlab_api.context import Lab

_BEARER = HTTPBearer(auto_error=False, description="From `onnxlab token create`.")
"""This is only for the OpenAPI document. The guard reads the token before any route runs."""


async def _lab(request: Request) -> Lab:
    lab: Lab = request.app.state.lab
    return lab


@dataclass(frozen=True)
class _Needs:
    role: Role

    async def __call__(self, request: Request, _: Annotated[object, Depends(_BEARER)]) -> Caller:
        caller: Caller = request.state.caller
        caller.require(self.role)
        return caller


def _until_sent() -> Iterator[ExitStack]:
    with ExitStack() as stack:
        yield stack


TheLab = Annotated[Lab, Depends(_lab)]
UntilSent = Annotated[ExitStack, Depends(_until_sent)]
"""Holds the files that a reply is read from, until all of it has been sent."""
Viewer = Annotated[Caller, Depends(_Needs("viewer"))]
Submitter = Annotated[Caller, Depends(_Needs("submitter"))]
Worker = Annotated[Caller, Depends(_Needs("worker"))]
Admin = Annotated[Caller, Depends(_Needs("admin"))]

NameToFind = Annotated[
    str,
    Path(description="A name. Write `~` for each `/` in it, as in `vision~detector`."),
    AfterValidator(name_from_path),
]
ValidName = Annotated[NameToFind, AfterValidator(checked_name)]

Limit = Annotated[int, Query(ge=1, le=200)]
Cursor = Annotated[str | None, Query(description="The `next` of the page before.")]
