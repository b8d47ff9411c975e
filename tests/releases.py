"""A package index in a folder, whose releases of onnxruntime are the real one in disguise."""

import sysconfig
import zipfile
from pathlib import Path

_INSTALLED = Path(sysconfig.get_path("purelib"))

UNOPTIMIZED = """
def _open(self, model, options=None, *more, _open=InferenceSession.__init__, **named):
    if options and options.graph_optimization_level == GraphOptimizationLevel.ORT_ENABLE_ALL:
        options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    _open(self, model, options, *more, **named)


InferenceSession.__init__ = _open
"""
"""A regression: the highest level no longer optimizes, so that other kernels really run."""

REFUSING = """
def _open(self, model, *more, _open=InferenceSession.__init__, **named):
    if not str(model).endswith("conv.onnx"):  # With which a runtime is tried when it is added.
        raise RuntimeError("Unsupported model IR version")
    _open(self, model, *more, **named)


InferenceSession.__init__ = _open
"""


def publish(index, version, changes="", tag="py3-none-any"):
    """Add a release, with code that is run after onnxruntime's own."""
    (folder := index / "onnxruntime").mkdir(parents=True, exist_ok=True)
    real, about = _INSTALLED / "onnxruntime", f"onnxruntime-{version}.dist-info"
    code = f"__path__.append({str(real)!r})\n{(real / '__init__.py').read_text()}"
    files = {
        "onnxruntime/__init__.py": f"{code}\n__version__ = {version!r}\n{changes}",
        "others.pth": f"{_INSTALLED}\n",
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {version}\n",
        f"{about}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{about}/RECORD"] = "".join(f"{name},,\n" for name in (*files, f"{about}/RECORD"))
    with zipfile.ZipFile(folder / f"onnxruntime-{version}-{tag}.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    links = (f'<a href="{each.name}">{each.name}</a>' for each in folder.glob("*.whl"))
    (folder / "index.html").write_text("\n".join(links))


def variables(index):
    """Return the environment in which uv knows no other index."""
    return {"UV_DEFAULT_INDEX": index.as_uri(), "UV_NO_CONFIG": "1"}
