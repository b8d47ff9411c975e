"""A lab's hosts, as the API lists them."""

from datetime import datetime
from typing import Literal

from onnxlab.document import Document
from onnxlab.hardware.profile import HostProfile
from onnxlab.results import RuntimeInfo

HostState = Literal["idle", "busy", "draining", "drained", "offline"]


class HostInfo(Document):
    id: str
    name: str
    state: HostState
    """A drained host takes no new job; it is `draining` while it finishes one."""
    pool: str
    labels: dict[str, str]
    profile: HostProfile
    runtimes: list[RuntimeInfo]
    run: str | None
    """The run that it is measuring, if that belongs to the project that asks."""
    last_seen_at: datetime


class HostList(Document):
    hosts: list[HostInfo]
