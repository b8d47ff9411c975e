"""The flags that ask for load scenarios."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class LoadFlags:
    def keys(self) -> dict[str, Any]:
        return {"load": None}
