"""What .ci/install-runtimes has put into build/."""

from pathlib import Path

ROOT = Path(__file__).parents[3]
CACHE = ROOT / "build/runtimes"


def installed_python(name):
    path = CACHE / name / "bin/python"
    assert path.exists(), "Run .ci/install-runtimes first, as `make test-runtimes` does."
    return path
