import pytest

from tests import graphs
from tests.runtimes.builds.cache import CACHE

CONV = "g (float[n,3,16,16] x) => (float[n,8,14,14] y) { c = Conv(x, w)  y = Relu(c) }"


@pytest.fixture(scope="module", autouse=True)
def _keep_downloads():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UV_CACHE_DIR", str(CACHE / "uv"))
        yield


@pytest.fixture(scope="session")
def conv(tmp_path_factory):
    return graphs.write(tmp_path_factory.mktemp("models") / "conv.onnx", CONV, w=(8, 3, 3, 3))
