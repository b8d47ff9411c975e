"""The embedded lab's worker: `python -m onnxlab_workers PARENT_PID URL FOLDER CACHE_BYTES
JOB_DISK_BYTES SURVEYS`."""

import gc
import logging
import os
import sys
from pathlib import Path

from onnxlab.errors import OnnxlabError
from onnxlab.probe.lifetime import die_with_parent

if __name__ == "__main__":
    parent_pid, url, folder, cache_bytes, disk_bytes, surveys = sys.argv[1:]
    die_with_parent(int(parent_pid))
    gc.set_threshold(500_000)  # Importing makes many objects and hardly any garbage.
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")

    sys.modules["httpx._main"] = None  # type: ignore[assignment]  # Its CLI is slow to import.
    # Celery would import these only after enrolment, when a job is already waiting.
    import celery.apps.worker
    import celery.worker.consumer  # noqa: F401

    import onnxlab_workers.sqlite_transport  # noqa: F401
    from onnxlab_workers.worker import Post, work

    try:
        token = os.environ.get("ONNXLAB_TOKEN")
        room = Path(folder), int(cache_bytes), int(disk_bytes)
        # Its server, on the same machine, decides whether other people's models are taken.
        work(Post(url, *room, token=token, surveys=surveys == "True", allow_unconfined=True))
    except OnnxlabError as error:
        sys.exit(f"{error.message} {error.hint}")
