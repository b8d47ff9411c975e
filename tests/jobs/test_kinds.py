import subprocess
import sys
from typing import get_args

import pytest

from onnxlab.errors import InputError
from onnxlab.jobs import kinds
from onnxlab.model.protos import signature
from onnxlab.schema.runs import Kind
from onnxlab.schema.spec import parse_spec
from tests import graphs


@pytest.fixture
def request_of(host):
    def request_of(kind, references, **spec):
        facts = kinds.JobFacts(kind, parse_spec(spec), host.profile, host.runtime_infos, references)
        return kinds.job_request(facts)

    return request_of


def test_every_kind_has_a_row():
    assert set(kinds.KINDS) == set(get_args(Kind))


def test_the_table_and_the_run_document_load_no_measuring_code():
    code = """import sys, onnxlab.jobs.kinds, onnxlab.jobs.run_document
print({"onnx", "scipy", "onnxlab.timing", "onnxlab.runtimes"} & {*sys.modules})"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("kind", "references", "method"),
    [
        ("bench", {}, kinds.BENCHMARK),
        ("compare", {"base": False}, kinds.COMPARISON),
        ("check", {}, kinds.COMPARISON),
        ("watch", {}, kinds.BENCHMARK),
        ("watch", {"base": False}, kinds.COMPARISON),
        ("tune", {}, kinds.TUNING),
    ],
)
def test_a_worker_tells_the_method_from_the_request(request_of, kind, references, method):
    assert kinds.method_of(request_of(kind, references)) is method


def test_only_a_check_adds_no_rounds_against_its_own_model(request_of):
    check = request_of("check", {"base": True, "pinned": False}, pinned_threshold_pct=9)
    terms = [(each.decides, each.threshold_pct) for each in check.contest.rivals.values()]
    assert terms == [(False, 2), (True, 9)]
    base = request_of("compare", {"base": True}, runtimes="old,default").contest.rivals["base"]
    assert (base.decides, base.runtime) == (True, "old")


@pytest.mark.parametrize(
    ("spec", "admitted"),
    [
        ({"load": {"offline": True}}, {"bench"}),
        ({"variants": "fixed"}, {"bench", "tune"}),
        ({"copies": "included,excluded"}, {"bench", "compare", "check", "watch", "bisect"}),
        ({"dims": {"batch": [1, 2]}}, {"bench", "compare", "check", "watch", "bisect"}),
        ({"dims": {"batch": [1, 2]}, "objective": "throughput"}, set(get_args(Kind))),
        ({"dims": {"bach": 1}}, set()),
    ],
)
def test_each_kind_admits_only_what_it_can_do(spec, admitted):
    inputs = signature(graphs.build(graphs.DENSE, w=(16, 8)))

    def admits(kind):
        try:
            kinds.admit(kind, parse_spec(spec | {"good": "1.24", "bad": "1.32"}), inputs)
        except InputError:
            return False
        return True

    assert set(filter(admits, kinds.KINDS)) == admitted


def test_a_worker_starts_without_the_code_that_reads_graphs():
    code = "import sys, onnxlab_workers.worker; print('onnx_ir' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
