import contextlib
import os
import shutil
import subprocess

import pytest

from tests.containers import systems
from tests.containers.lab import ADDRESS, HOSTS, Lab
from tests.containers.machines import Machine

NEEDED = ("systemd-nspawn", "mmdebstrap", "slirp4netns", "micromamba", "ip")


@pytest.fixture(scope="session")
def lab(tmp_path_factory, dense):
    """A lab on two machines, with default settings. The tests share it, and leave it running."""
    missing = [name for name in NEEDED if not shutil.which(name)]
    assert not missing, f"This needs {missing}; see .ci/run."
    assert os.geteuid() == 0, "This needs root, to boot its machines."
    systems.make_parts()
    folder = tmp_path_factory.mktemp("machines")
    with contextlib.ExitStack() as stack:
        stack.callback(subprocess.run, ["rm", "-rf", folder], check=True)
        server = Machine(ADDRESS, systems.lay_disk(folder / "server"), systems.PARTS)
        host = Machine(HOSTS[1], systems.lay_disk(folder / "host"))
        for machine in (server, host):
            stack.callback(machine.cut_power)
        lab = Lab(server, host)
        lab.set_up(dense)
        yield lab
