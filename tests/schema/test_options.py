import pytest

from onnxlab.errors import InputError
from onnxlab.runtimes.placement import binding_request
from onnxlab.runtimes.sessions import load_request
from onnxlab.schema.job_request import resolve_request
from onnxlab.schema.spec import Spec, parse_spec
from onnxlab.verify.precision import FLOAT32, Arithmetic
from onnxlab_cli.flags.parsing import build_spec, named_options


def test_a_file_and_flags_give_options_as_onnxruntime_reads_them(tmp_path):
    (tmp_path / "s.toml").write_text(
        """[provider_options]
        CUDA = { use_tf32 = true, device_id = 1 }
        trt.trt_fp16_enable = 1
        qnn.htp_performance_mode = "burst"
        [session_options]
        session.intra_op.allow_spinning = false
        execution_mode = "ORT_PARALLEL"
        """
    )
    flags = named_options("--provider-option", "", ["cuda.use_tf32=false"])
    spec = build_spec(tmp_path / "s.toml", provider_options=flags)
    assert spec.provider_options == {
        "cuda": {"use_tf32": "0", "device_id": "1"},
        "tensorrt": {"trt_fp16_enable": "True"},
        "qnn": {"htp_performance_mode": "burst"},
    }
    assert spec.session_options == {
        "session.intra_op.allow_spinning": "0",
        "execution_mode": "parallel",
    }
    assert Spec.model_validate_json(spec.model_dump_json()) == spec


@pytest.mark.parametrize(
    "key",
    [
        "openvino.load_config",
        "openvino.cache_dir",
        "openvino.context",
        "tensorrt.trt_engine_cache_path",
        "tensorrt.trt_extra_plugin_lib_paths",
        "tensorrt.trt_int8_calibration_table_name",
        "tensorrt.trt_dump_subgraphs",
        "cuda.user_compute_stream",
        "cuda.gpu_external_alloc",
        "webgpu.dawnProcTable",
        "qnn.backend_path",
        "qnn.op_packages",
        "vitisai.config_file",
        "coreml.ModelCacheDirectory",
        "ep.context_enable",
        "ep.context_file_path",
        "optimized_model_filepath",
        "profile_file_prefix",
        "session.node_partition_config_file",
        "session.resource_cuda_partitioning_settings",
        "ep.openvinoexecutionprovider.load_config",
    ],
)
def test_an_option_that_reaches_the_host_is_refused(key):
    of_session = "." not in key or key.startswith(("ep.", "session."))
    with pytest.raises(InputError, match="can reach files, libraries or memory on the host"):
        parse_spec({"session_options" if of_session else "provider_options": {key: "1"}})


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"provider_options": {"cuda.use_tf23": 0}}, "Did you mean 'use_tf32'"),
        ({"provider_options": {"cudda.use_tf32": 0}}, "Did you mean 'cuda'"),
        ({"provider_options": {"use_tf32": 0}}, "whose option"),
        ({"provider_options": {"cuda.use_tf32": "off"}}, "true or false"),
        ({"provider_options": {"cuda.use_tf32": [0, 1]}}, "one value"),
        ({"provider_options": {"cuda.device_id": -1}}, "from 0"),
        ({"provider_options": {"cuda.gpu_mem_limit": "2GB"}}, "whole number"),
        ({"provider_options": {"openvino.num_of_threads": 2}}, "set threads"),
        ({"provider_options": {"cann.backend": "../x.so"}}, "plain words"),
        ({"provider_options": {"trt.trt_profile_min_shapes": "x:1"}}, "or none"),
        ({"provider_options": {"cuda.use_tf32": 0}, "providers": "cpu"}, "not among"),
        ({"provider_options": "cuda"}, "keys with values"),
        ({"session_options": {"session.intra_op.allow_spining": 0}}, "Did you mean 'session.intra"),
        ({"session_options": {"execution_mode": "fast"}}, "sequential or parallel"),
        ({"runtimes": "../x"}, "not a runtime's name"),
    ],
)
def test_a_bad_option_says_what_is_wrong(data, words):
    with pytest.raises(InputError, match=words):
        parse_spec(data)


@pytest.mark.parametrize(
    ("provider", "options", "precision"),
    [
        ("cuda", {}, "tf32"),
        ("cuda", {"use_tf32": "0"}, "float32"),
        ("tensorrt", {"use_tf32": "False"}, "float32"),
        ("tensorrt", {"trt_fp16_enable": "True"}, "float16"),
        ("openvino", {"device_type": "CPU"}, "float32"),
        ("openvino", {"device_type": "GPU"}, "float16"),
    ],
)
def test_the_tolerance_follows_the_options(provider, options, precision):
    assert Arithmetic(FLOAT32, True).on(provider, options).name == precision


@pytest.fixture
def settings(host):
    (cpu,) = host.runtime_infos
    gpu = cpu.model_copy(update={"name": "gpu", "providers": ["cpu", "tensorrt", "cuda"]})
    return lambda **spec: (
        resolve_request(parse_spec({"levels": "all"} | spec), host.profile, [cpu, gpu]).settings
    )


def test_each_provider_gets_the_first_runtime_that_runs_it_unless_runtimes_are_named(settings):
    def pairs(**spec):
        return [f"{each.runtime}/{each.provider}" for each in settings(copies="included", **spec)]

    assert pairs() == ["default/cpu", "gpu/tensorrt", "gpu/cuda"]
    assert pairs(runtimes="gpu,nope") == ["gpu/cpu", "gpu/tensorrt", "gpu/cuda", "nope/cpu"]
    assert pairs(runtimes="default,gpu", providers="cuda") == ["default/cuda", "gpu/cuda"]
    assert "default/openvino" in pairs(provider_options={"openvino.precision": "FP32"})


def test_tensorrt_has_cuda_behind_it_on_the_same_device_and_as_exact(settings, host, tmp_path):
    options = {"tensorrt": {"device_id": 1, "use_tf32": False}}
    included, excluded = settings(providers="tensorrt", provider_options=options)
    request = load_request(included, host.runtime_infos[0], tmp_path)
    assert request["fallbacks"] == {"CUDAExecutionProvider": {"device_id": "1", "use_tf32": "0"}}
    assert request["environment"] == {"NVIDIA_TF32_OVERRIDE": "0"}
    assert "use_tf32" not in request["options"]
    assert request["options"]["trt_engine_cache_path"] == str(tmp_path)
    assert binding_request(included) is None
    assert binding_request(excluded) == {
        "device": "cuda",
        "device_id": 1,
        "fixed": False,
        "copies": False,
    }


def test_a_cuda_graph_is_always_bound_to_fixed_addresses(settings):
    found = settings(providers="cuda", provider_options={"cuda.enable_cuda_graph": 1})
    requests = [binding_request(setting) for setting in found]
    assert [(each["fixed"], each["copies"]) for each in requests] == [(True, True), (True, False)]
