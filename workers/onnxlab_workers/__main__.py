"""The embedded lab's worker.

Run as `python -m onnxlab_workers URL FOLDER CACHE_BYTES JOB_DISK_BYTES RELEASE_BYTES CALIBRATES
PARENT_PID`.
"""

import gc
import logging
import os
import sys
from pathlib import Path

from onnxlab.errors import OnnxlabError
from onnxlab.probe.this_process import die_with_parent

if __name__ == "__main__":
    url, folder, cache_bytes, disk_bytes, release_bytes, calibrates, parent_pid = sys.argv[1:]
    die_with_parent(int(parent_pid))
    gc.set_threshold(500_000)  # Importing makes many objects and hardly any garbage.
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")

    # Celery would import these only after enrolment, when a job is already waiting.
    import celery.apps.worker
    import celery.worker.consumer  # noqa: F401

    import onnxlab_workers.sqlite_transport  # noqa: F401
    from onnxlab_workers.joining import WorkerOptions
    from onnxlab_workers.worker import run_worker

    try:
        options = WorkerOptions(
            url,
            Path(folder),
            int(cache_bytes),
            int(disk_bytes),
            token=os.environ.get("ONNXLAB_TOKEN"),
            calibrates_on_joining=calibrates == "True",
            # Its server, on the same machine, decides whether other people's models are taken.
            allow_unconfined=True,
            release_bytes=int(release_bytes),
        )
        run_worker(options)
    except OnnxlabError as error:
        sys.exit(f"{error.message} {error.hint}")
