"""Logging for the commands that keep running. A record's fields are in `extra={"fields": ...}`."""

import json
import logging
from datetime import UTC, datetime


def _fields(record: logging.LogRecord) -> dict[str, object]:
    return {key: value for key, value in getattr(record, "fields", {}).items() if value is not None}


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        from onnxlab.schema.wording import printable

        fields = (f"{key}={json.dumps(value)}" for key, value in _fields(record).items())
        return " ".join(
            [self.formatTime(record), record.levelname, printable(record.message), *fields]
        )


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_fields(record),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def log_to_stderr() -> None:
    from onnxlab_cli.settings import load_settings

    handler = logging.StreamHandler()
    as_json = load_settings().log_format == "json"
    handler.setFormatter(JsonFormatter() if as_json else TextFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    for package in ("onnxlab_api", "onnxlab_cli", "onnxlab_workers"):
        logging.getLogger(package).setLevel(logging.INFO)
