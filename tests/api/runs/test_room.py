import hashlib
import shutil

import pytest

from onnxlab.errors import MeasureError
from onnxlab.schema.manifest import FileRef, Manifest
from onnxlab_workers.cache import ModelCache, require_memory


def manifest(data, size=None):
    ref = FileRef(sha256=hashlib.sha256(data).hexdigest(), size=size or len(data))
    return Manifest(graph="m.onnx", files={"m.onnx": ref})


def test_a_model_larger_than_the_disk_is_refused_before_downloading(tmp_path):
    huge, asked = manifest(b"a", shutil.disk_usage(tmp_path).total), []
    with pytest.raises(MeasureError, match=r"needs [\d,]+ MiB of disk, and [\d,]+ MiB are free"):
        ModelCache(tmp_path, 10).get(huge, asked.append)
    assert asked == []


def test_a_model_larger_than_the_memory_is_refused():
    with pytest.raises(MeasureError, match=r"at least 1,048,640 MiB of memory, and [\d,]+ MiB"):
        require_memory(2**40)


def test_a_model_in_use_outlasts_a_full_cache(tmp_path):
    cache = ModelCache(tmp_path, 1)
    first = cache.get(manifest(b"a"), lambda _: [b"a"])
    with cache.in_use(first):
        cache.get(manifest(b"b"), lambda _: [b"b"])
    assert first.graph_path.exists()
    cache.get(manifest(b"c"), lambda _: [b"c"])
    assert not first.graph_path.exists()
