"""A confined process's side of the conversation with the process that started it."""

import json
import os
import sys
import tempfile
from typing import Any

from onnxlab.confinement.sandbox import Sandbox
from onnxlab.probe.lifetime import die_with_parent


class Parent:
    """Making one waits for the request, and confines this process before giving it out."""

    def __init__(self) -> None:
        die_with_parent(int(sys.argv[1]))
        self._messages = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # Libraries print.
        fields, self.request = self._receive()
        self.sandbox = Sandbox.from_json(fields)
        self.sandbox.enter()
        if self.sandbox.writes:
            tempfile.tempdir = str(self.sandbox.writes[0])

    def _receive(self) -> Any:
        return json.loads(sys.stdin.readline())

    def tell(self, message: Any) -> None:
        print(json.dumps(message), file=self._messages, flush=True)

    def ask(self, message: Any) -> Any:
        self.tell(message)
        return self._receive()
