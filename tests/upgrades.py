"""An interpreter whose onnxruntime can be upgraded as pip would, to versions of a known speed."""

import shutil
import sysconfig
import venv
from pathlib import Path

_INSTALLED = Path(sysconfig.get_path("purelib"))
_CHANGES = """
__version__ = {version!r}


def _run_slower(self, *arguments, _run=InferenceSession.run, _now=__import__("time").perf_counter):
    start = _now()
    outputs = _run(self, *arguments)
    end = start + (_now() - start) * {factor}
    while _now() < end:
        pass
    return outputs


InferenceSession.run = _run_slower
"""


class Upgradable:
    """A virtual environment with an onnxruntime of its own, and all else from this one."""

    def __init__(self, folder: Path) -> None:
        venv.create(folder, symlinks=True)
        self.python = folder / "bin/python"
        (packages,) = folder.glob("lib/*/site-packages")
        (packages / "others.pth").write_text(f"import site; site.addsitedir({str(_INSTALLED)!r})")
        self.packages, self._package = packages, packages / "onnxruntime"

    def install(self, version: str, slower_pct: float = 0) -> None:
        """Put in the real onnxruntime under another version, with each inference drawn out."""
        shutil.rmtree(self._package, ignore_errors=True)
        self._package.mkdir()
        (self._package / "capi").symlink_to(_INSTALLED / "onnxruntime/capi")
        changes = _CHANGES.format(version=version, factor=1 + slower_pct / 100)
        real = (_INSTALLED / "onnxruntime/__init__.py").read_text()
        (self._package / "__init__.py").write_text(real + changes)
