"""Links along a list that is read by cursor."""

from fastapi import Request

from onnxlab_dashboards.view import Link, Links


def other_pages(request: Request, key: str, cursor: str | None) -> Links:
    """`cursor` is that of the next page, if there is one. `key` is `before` in a list by age, and
    `after` in one by name."""
    first, more = ("Newest", "Older") if key == "before" else ("First", "More")
    links = [Link(first, f"?{request.url.remove_query_params(key).query}")]
    links *= key in request.query_params
    if cursor:
        links.append(Link(more, f"?{request.url.include_query_params(**{key: cursor}).query}"))
    return Links(links)
