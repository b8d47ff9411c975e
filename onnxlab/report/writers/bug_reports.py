"""Unpacks the bug reports of a bisection into a folder."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from onnxlab.errors import InputError
from onnxlab.schema.bisection import BUG_REPORT_FILES
from onnxlab.schema.manifest import FileRef
from onnxlab.schema.runs import Job, Run

_HINT = "Name a new or empty folder for the bug report."


def require_free(folder: Path) -> None:
    """Refuse, before it has cost a measurement, a folder in which files would be overwritten."""
    if not next(each for each in (folder, *folder.absolute().parents) if each.exists()).is_dir():
        raise InputError("unwritable_file", f"{folder} cannot be a folder.", _HINT)
    if taken := [name for name in BUG_REPORT_FILES if (folder / name).exists()]:
        raise InputError("file_exists", f"{folder} already has a {taken[0]}.", _HINT)


def unpack(run: Run, folder: Path, opened: Callable[[Job, FileRef], IO[bytes]]) -> list[Path]:
    """Write each job's bug report, and return the folders. Several jobs get a subfolder each."""
    written = []
    for job in run.jobs:
        if not (job.bisection and (report := job.bisection.bug_report) and report.archive):
            continue
        own = folder / job.id if run.jobs[1:] else folder
        try:
            with opened(job, report.archive) as file, zipfile.ZipFile(file) as archive:
                archive.extractall(own, BUG_REPORT_FILES)
        except OSError as error:
            message = f"Cannot write {error.filename or own}: {error.strerror}."
            raise InputError("unwritable_file", message, _HINT) from error
        written.append(own)
    return written
