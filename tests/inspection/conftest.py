import onnx
import pytest

from onnxlab.inspection.analysis import ModelFiles, analyse
from onnxlab.inspection.summary import summarize
from onnxlab.model.bundle import open_bundle
from onnxlab.schema.spec import parse_spec


@pytest.fixture
def analysed(tmp_path):
    def analysed(model, external=False, **spec):
        path = tmp_path / "m.onnx"
        onnx.save(model, path, save_as_external_data=external, location="w.bin", size_threshold=0)
        return analyse(ModelFiles.of(open_bundle(path)), parse_spec(spec))

    return analysed


@pytest.fixture
def inspected(analysed):
    return lambda model, **options: summarize(analysed(model, **options))
