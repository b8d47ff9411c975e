"""These need an NVIDIA GPU of the Turing generation or newer, and download gigabytes."""

import pytest

from onnxlab.runtimes.installer import add_runtime
from onnxlab.runtimes.measuring_host import this_host
from tests import graphs
from tests.runs import run_on

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def gpu_host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("worker")
    info = add_runtime(folder, "tensorrt")
    assert {"cuda", "tensorrt"} <= set(info.providers), info.broken_providers
    return this_host("gpu-host", folder)


@pytest.mark.parametrize(
    "options",
    [
        {"cuda.device_id": 0},
        {"cuda.enable_cuda_graph": 1},
        {"tensorrt.device_id": 0},
        {"tensorrt.trt_cuda_graph_enable": 1},
        {"tensorrt.trt_fp16_enable": 1},
    ],
    ids=str,
)
def test_a_gpu_is_measured_with_and_without_copies(gpu_host, conv, options):
    provider = next(iter(options)).partition(".")[0]
    run = run_on(gpu_host, conv, providers=provider, provider_options=options)
    assert [result.error for result in run.results] == [None, None]
    assert ([r.copies for r in run.results], run.comparisons) == (["included", "excluded"], [])
    for result in run.results:
        assert (result.outputs.verdict, result.device) == ("match", gpu_host.profile.gpus[0].name)
        assert provider in [part.provider for part in result.placement]
        assert min(result.gpu.memory_mb, result.gpu.energy_mj, result.gpu.temperature_c) > 0


@pytest.mark.parametrize("provider", ["cuda", "tensorrt"])
def test_without_tf32_a_product_is_as_exact_as_the_cpus(gpu_host, tmp_path, provider):
    text = "g (float[512,512] x) => (float[512,512] y) { y = MatMul(x, w) }"
    model = graphs.write(tmp_path / "m.onnx", text, w=(512, 512))
    spec = {"providers": provider, "provider_options": {provider: {"use_tf32": 0}}}
    (result,) = run_on(gpu_host, model, copies="included", **spec).results
    assert (result.outputs.precision, result.outputs.error < 2e-5) == ("float32", True)


def test_an_engine_is_built_once_for_its_profile(gpu_host, conv):
    spec = {"providers": "tensorrt", "copies": "included", "dims": {"n": 3}}
    (first,), (second,) = (run_on(gpu_host, conv, **spec).results for _ in range(2))
    assert first.provider_options["trt_profile_opt_shapes"] == "x:3x3x16x16"
    assert (first.build.reused, second.build.reused) == (False, True)
    assert second.load_ms + second.first_inference_ms < first.build.ms


def test_a_gpu_that_the_host_lacks_is_unavailable(gpu_host, conv):
    options = {"cuda.device_id": len(gpu_host.profile.gpus)}
    run = run_on(gpu_host, conv, providers="cuda", provider_options=options)
    assert {result.error.code for result in run.results} == {"gpu_missing"}
