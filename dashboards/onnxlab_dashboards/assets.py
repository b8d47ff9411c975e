"""The files that a browser loads: our own, and those in the packages of plotly and Netron."""

import importlib.util
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import Scope


def _package_folder(name: str) -> Path:
    """Find a package without importing it, which would be slow and is not needed."""
    spec = importlib.util.find_spec(name)
    assert spec
    assert spec.origin
    return Path(spec.origin).parent


STATIC = Path(__file__).with_name("static")
PLOTLY = _package_folder("plotly") / "package_data" / "plotly.min.js"
NETRON = _package_folder("netron")


class _Files(StaticFiles):
    """Serves only those files of a folder whose names have one of some endings."""

    def __init__(self, folder: Path, *endings: str) -> None:
        super().__init__(directory=folder, follow_symlink=True)  # An installer may link them.
        self._endings = endings

    async def get_response(self, path: str, scope: Scope) -> Response:
        if not path.endswith(self._endings):
            raise HTTPException(404)
        return await super().get_response(path, scope)

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers["Cache-Control"] = "no-cache"  # Kept, and checked by its ETag.
        return response


def mount(app: FastAPI) -> None:
    """Serve the static files.

    Netron's own page is left out, since as shipped it calls other hosts.
    """
    for path, files in (
        ("/static/plotly", _Files(PLOTLY.parent, PLOTLY.name)),
        ("/static", _Files(STATIC, ".css", ".js", ".svg")),
        ("/viewer", _Files(NETRON, ".css", ".js", ".json", ".png", ".ico")),
    ):
        app.mount(path, GZipMiddleware(files, compresslevel=4))
