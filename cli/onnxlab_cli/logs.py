"""Logging for the commands that keep running."""

import logging


def log_to_stderr() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    for package in ("onnxlab_api", "onnxlab_workers"):
        logging.getLogger(package).setLevel(logging.INFO)
