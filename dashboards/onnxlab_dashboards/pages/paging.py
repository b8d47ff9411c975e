"""Lists that are read by cursor, a page at a time."""

from collections.abc import Callable, Collection, Sequence
from typing import Literal, TypeVar

from fastapi import Request

from onnxlab_dashboards.view import Link, Links

Item = TypeVar("Item")

_AT_A_TIME = 500


def _other_pages(request: Request, key: str, cursor: str | None) -> Links:
    """Return links to the first page and the next. `cursor` is the next page's, if there is one."""
    first, more = ("Newest", "Older") if key == "before" else ("First", "More")
    links = [Link(first, f"?{request.url.remove_query_params(key).query}")]
    links *= key in request.query_params
    if cursor:
        links.append(Link(more, f"?{request.url.include_query_params(**{key: cursor}).query}"))
    return Links(links)


def paged(
    request: Request,
    tables: Collection[str],
    key: Literal["before", "after"],
    per_page: int,
    read: Callable[[int, str | None], tuple[Sequence[Item], str | None]],
) -> tuple[list[Item], Links]:
    """Return the page of a list that the URL asks for, and links to its other pages.

    To be sorted or exported, a list is read whole. `tables` are the ids of the panels that show it.
    `key` is `before` in a list by age, and `after` in one by name. `read` takes a limit and a
    cursor, and gives the items with the cursor of those that follow."""
    given = request.query_params
    if {given.get("csv"), given.get("sort", "").rpartition(":")[0]}.isdisjoint(tables):
        items, cursor = read(per_page, given.get(key) or None)
        return [*items], _other_pages(request, key, cursor)
    items, cursor = read(_AT_A_TIME, None)
    whole = [*items]
    while cursor:
        items, cursor = read(_AT_A_TIME, cursor)
        whole += items
    return whole, Links([])
