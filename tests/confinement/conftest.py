import hashlib
import json
import os
import shutil
import socket
from pathlib import Path

import pytest

from tests import graphs
from tests.processes import QUICK, onnxlab


class Scene:
    """A lab's home and a listener, and commands whose processes hold the intruder."""

    def __init__(self, folder, listener):
        self.home, self.listener, self._site = folder / "home", listener, folder / "site"
        self.model = graphs.write_with_external_data(folder / "models/hostile.onnx")
        self.stored_name = hashlib.sha256(self.model.read_bytes()).hexdigest()
        (engines := self.home / "worker/project-engines/other").mkdir(parents=True)
        (engines / "engine").write_text("weights")
        self._site.mkdir()
        shutil.copy(Path(__file__).with_name("intruder.py"), self._site / "sitecustomize.py")

    def variables(self, *, bubblewrap=True, **settings):
        """Write the intruder's `settings`, and return the variables that plant it in a command."""
        port = self.listener.getsockname()[1]
        given = {"home": str(self.home), "port": port, "pid": os.getpid(), "model": "hostile.onnx"}
        (self._site / "intruder.json").write_text(json.dumps(given | settings))
        paths = [str(self._site), *filter(None, [os.environ.get("PYTHONPATH")])]
        return {"PYTHONPATH": os.pathsep.join(paths)} | ({} if bubblewrap else {"PATH": "/none"})

    def run(self, *arguments, environment=None, **settings):
        done = onnxlab(self.home, *arguments, **self.variables(**settings), **environment or {})
        done.said = " ".join((done.stdout + done.stderr).split())
        return done

    def bench(self, *flags, **settings):
        return self.run("bench", self.model, *QUICK, *flags, **settings)


@pytest.fixture
def scene(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield Scene(tmp_path, listener)
