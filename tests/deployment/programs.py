"""Finds the programs that `.ci/install-deployment-tools` takes from conda-forge."""

import os
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]


def program(name):
    path = os.pathsep.join([str(ROOT / "build/deployment/bin"), os.environ["PATH"]])
    found = shutil.which(name, path=path)
    assert found, f"{name} is missing; .ci/install-deployment-tools installs it"
    return found
