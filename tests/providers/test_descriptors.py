import json

import pytest

from onnxlab.errors import InputError
from onnxlab.providers.catalog import PROVIDERS, provider_named, short_name
from onnxlab.providers.provider import OptionKeys, Provider
from onnxlab.runtimes.engines import engine_for
from onnxlab.runtimes.placement import binding_request
from onnxlab.runtimes.sessions import load_request
from onnxlab.schema.job_request import resolve_request
from onnxlab.schema.spec import parse_spec
from onnxlab.verify.precision import FLOAT32, Arithmetic


def test_every_spelling_of_a_provider_leads_to_it_alone():
    for name, provider in PROVIDERS.items():
        spellings = [name.upper(), provider.full_name, *provider.aliases]
        assert {short_name(each) for each in spellings} == {name}


def test_what_a_descriptor_sets_or_tunes_is_an_option_that_a_spec_may_repeat():
    for name, provider in PROVIDERS.items():
        tuning = provider.tuning
        options = {**provider.default_options, **tuning.for_speed, **tuning.for_memory}
        options |= tuning.lossy
        spec = parse_spec(
            {"provider_options": {name: options}, "session_options": provider.session_options}
        )
        assert spec.provider_options.get(name, {}) == options
        assert spec.session_options == provider.session_options


def test_one_descriptor_is_all_that_a_new_provider_needs(host, tmp_path, monkeypatch):
    class Acme(Provider):
        def reduced_precisions(self, options):
            yield from ["float16"] * (options.get("half") == "yes")

    acme = Acme(
        "AcmeExecutionProvider",
        "acme",
        aliases=("roadrunner",),
        option_keys=OptionKeys(switches=("half",), off_and_on=("no", "yes")),
        threads_option="workers",
        session_options={"enable_mem_pattern": "0"},
        tensor_device="npu",
        engine_cache={"blobs": "{folder}"},
    )
    monkeypatch.setitem(PROVIDERS, "acme", acme)
    runtime = host.runtime_infos[0].model_copy(update={"providers": ["acme"]})
    spec = parse_spec({"provider_options": {"roadrunner.half": 1}, "threads": 3, "levels": "all"})

    included, excluded = resolve_request(spec, host.profile, [runtime]).settings

    request = load_request(included, runtime, tmp_path)
    assert request["provider"] == "AcmeExecutionProvider"
    assert request["options"] == {"workers": "3", "half": "yes", "blobs": str(tmp_path)}
    assert request["session_options"] == {"enable_mem_pattern": "0"}
    assert binding_request(excluded)["device"] == "npu"
    assert engine_for(tmp_path, "model", host, included, shapes={})
    assert Arithmetic(FLOAT32, True).on("acme", included.provider_options).name == "float16"
    with pytest.raises(InputError, match="Did you mean 'half'"):
        parse_spec({"provider_options": {"acme.halve": 1}})


def test_openvinos_plugin_gets_a_device_and_properties_in_place_of_options():
    options = {"device_type": "GPU.1", "num_of_threads": "2", "precision": "FP16", "layout": "x"}
    arguments = provider_named("openvino").plugin_load_arguments(options, "module")
    assert arguments["plugin"] == {"module": "module", "kind": "GPU", "number": 1}
    properties = json.loads(arguments["options"].pop("load_config"))
    assert properties == {"GPU": {"INFERENCE_PRECISION_HINT": "f16"}}
    assert arguments["options"] == {"layout": "x"}
