"""When each token was last used, until a chore saves that. No request waits for the write."""

import threading
from datetime import UTC, datetime


class Uses:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unsaved: dict[str, datetime] = {}

    def note(self, digest: str) -> None:
        """By the secret's hash, which unlike a token's id stays with it through a rotation."""
        with self._lock:
            self._unsaved[digest] = datetime.now(UTC)

    def unsaved(self) -> dict[str, datetime]:
        with self._lock:
            return dict(self._unsaved)

    def forget(self, saved: dict[str, datetime]) -> None:
        """A use that came since stays."""
        with self._lock:
            self._unsaved = dict(self._unsaved.items() - saved.items())
