"""The code that a tuning prints, for a provider that this machine cannot tune."""

import subprocess
import sys

import pytest

from onnxlab.runtimes.session_code import needed_imports, session_code
from onnxlab.runtimes.sessions import load_request
from onnxlab.schema.config import Config


@pytest.mark.parametrize("installed", [True, False])
def test_tensorrts_libraries_are_loaded_if_pip_installed_them(host, dense, tmp_path, installed):
    if installed:
        (tmp_path / "tensorrt_libs.py").touch()
    config = Config(runtime="default", provider="tensorrt", level="all", threads=1)
    request = load_request(config, host.runtime_infos[0])
    lines = [*needed_imports(request), "import sys, onnxruntime as ort"]
    lines += [
        *session_code(request, str(dense)),
        "print('Loaded:', 'tensorrt_libs' in sys.modules)",
    ]
    options = {"cwd": tmp_path, "env": {"ORT_DISABLE_TELEMETRY": "1"}, "text": True}
    said = subprocess.check_output([sys.executable, "-c", "\n".join(lines)], **options)
    assert said.endswith(f"Loaded: {installed}\n")
