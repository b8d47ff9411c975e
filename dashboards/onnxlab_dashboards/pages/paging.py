"""Pages of a list that is asked for by number."""

from typing import Annotated

from fastapi import Query, Request

from onnxlab_dashboards.view import Link, Links

PageNumber = Annotated[int, Query(ge=1, le=10**6)]


def other_pages(request: Request, page: int, *, more: bool) -> Links:
    def link(text: str, number: int) -> Link:
        return Link(text, f"?{request.url.include_query_params(page=number).query}")

    return Links([*[link("Newer", page - 1)] * (page > 1), *[link("Older", page + 1)] * more])
