"""Turns a script's filters and limit into requests for a list's pages, and those into one list."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, TypeVar

from onnxlab.errors import InputError, choices_hint
from onnxlab.schema.document import parse_document
from onnxlab.schema.run_filter import RunFilter

T = TypeVar("T")
_LARGEST_PAGE = 200


def first_page_query(limit: int | None, filters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters of a list's first page. A misspelt filter must not select all."""
    for key in filters.keys() - RunFilter.model_fields.keys():
        hint = choices_hint(key, RunFilter.model_fields, "filters")
        raise InputError("invalid_request", f"There is no filter {key!r}.", hint)
    given = {key: value for key, value in filters.items() if value is not None}
    wanted = parse_document(RunFilter, given).model_dump(mode="json", exclude_defaults=True)
    return wanted | {"limit": min(_checked(limit) or _LARGEST_PAGE, _LARGEST_PAGE)}


def _checked(limit: int | None) -> int | None:
    if limit is not None and not (hasattr(limit, "__index__") and limit > 0):
        message = f"The limit must be a whole number above 0, and not {limit!r}."
        raise InputError("invalid_request", message, "Leave it out to get all.")
    return limit


def first_items(limit: int | None, pages: Iterable[list[T]]) -> list[T]:
    return [*islice((each for page in pages for each in page), limit)]
