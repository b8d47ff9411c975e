"""Paths inside a model's folder."""

import posixpath


def inside_path(location: str) -> str:
    """Normalize a path relative to the graph's folder, and refuse one that leaves it."""
    path = posixpath.normpath(location.replace("\\", "/"))
    parts = path.split("/")
    if parts[0] in ("", "..") or parts[0].endswith(":"):
        raise ValueError(f"{location!r} lies outside the model's folder")
    if path == "." or "\0" in path or len(path) > 1024 or any(len(p.encode()) > 255 for p in parts):
        raise ValueError(f"{location[:300]!r} is not a usable file name")
    return path
