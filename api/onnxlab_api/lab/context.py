"""What every rule of the lab works with."""

from dataclasses import dataclass, field

from onnxlab_api.lab.endings import Endings
from onnxlab_db.database import Database
from onnxlab_db.store import Store
from onnxlab_workers.broker import Sender


@dataclass(frozen=True)
class Lab:
    database: Database
    store: Store
    broker: Sender
    transient: bool = False
    """Lives for one command, so it starts only the runs that it is given itself."""
    endings: Endings = field(default_factory=Endings)

    def close(self) -> None:
        self.broker.close()
        self.database.close()
