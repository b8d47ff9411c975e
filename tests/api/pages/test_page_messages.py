"""What a form is told when it is refused, and how a page words the library's hints."""

import ast
import re
from pathlib import Path

import pytest

import onnxlab
import onnxlab_api
from onnxlab.schema.hosts import NewPrice
from onnxlab.schema.series import NewSchedule
from onnxlab.schema.spec import parse_spec
from onnxlab_dashboards.messages import without_flags

LIBRARY = Path(onnxlab.__file__).parent
SHOWN_ON_PAGES = [
    *(LIBRARY / part for part in ("gate", "inputs", "inspection", "explain", "jobs", "variants")),
    *(LIBRARY / part for part in ("timing", "verify", "runtimes")),
    Path(onnxlab_api.__file__).parent,
]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *[("0,36", 0.36), (" 12,5 ", 12.5), (",5", 0.5), ("0,125", 0.125), ("1.250", 1.25)],
        *[("1.250,5", 1250.5), ("1,250.5", 1250.5), ("1234,567", 1234.567), ("1,2345", 1.2345)],
    ],
)
def test_a_decimal_comma_is_read(typed, meant):
    assert NewPrice(hourly_price=typed).hourly_price == meant
    assert parse_spec({"budgets": {"p50_ms": typed}}).budgets[0].p50_ms == meant


def test_percentages_and_intervals_take_a_decimal_comma():
    spec = parse_spec({"threshold_pct": "2,5 %", "max_drift": "0,7%"})
    assert (spec.threshold_pct, spec.max_drift) == (2.5, 0.007)
    assert NewSchedule(every="1,5h").every == 5400


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("1,250", "1,250 could mean 1250 or 1.250, so write one of those."),
        ("1,2,3", "write a number, such as 2 or 0.5."),
        ("nan", "write a number, such as 2 or 0.5."),
        ("-0,5", "it must be greater than 0."),
    ],
)
def test_a_refusal_names_the_field_by_its_label_only_for_a_page(api, typed, said):
    labels, body = {"Onnxlab-Labels": "?hourly_price=Price+an+hour"}, {"hourly_price": typed}
    reply = api.put("/hosts/any/price", json=body, headers=labels)
    assert (reply.status_code, reply.json()["hint"]) == (422, "")
    assert reply.json()["detail"] == f"Price an hour: {said}"
    assert api.put("/hosts/any/price", json=body).json()["detail"] == f"hourly_price: {said[:-1]}"


@pytest.mark.parametrize(
    ("sent", "said"),
    [
        ({"threshold_pct": "five"}, "Threshold in %: write a number, such as 2 or 0.5."),
        ({"max_drift": "lots"}, "Allowed drift in %: write a number, such as 1% or 0.5%."),
        ({"budgets.0.p99_ms": "0"}, "New budget, p99 in ms: it must be greater than 0."),
        ({"budgets.0.on": "pi-1"}, "New budget has no limit."),
        ({"text": "limits: {timeout_s: x}"}, "Other settings, limits.timeout_s: write a number"),
        ({"text": "treshold_pct: 1"}, "Other settings: unknown key 'treshold_pct'. Did you mean"),
        ({"text": "fast"}, "“Other settings” must hold keys with values, not 'fast'."),
    ],
)
def test_the_policy_form_names_the_field_at_fault(api, sent, said):
    api.put("/names/net/policy", json={"policy": {}}).raise_for_status()
    url = api.base_url.join("/settings/policies/net")
    refused = api.put(url, json=sent, headers={"Onnxlab-Labels": "?"}).json()
    assert refused["detail"].startswith(said)
    assert "curl" not in refused["hint"]


@pytest.mark.parametrize(
    ("text", "worded"),
    [
        ("Use --effort thorough, or fewer --threads.", "Use effort thorough, or fewer threads."),
        ("Set --dim n=SIZE, --value a:0=VALUES.", "Set “Size of n”, “values.a:0”."),
        ("Try --dim n=4 or --shape x=1x3.", "Try “Size of n” at 4 or “Shape of x” at 1x3."),
        ("Give samples with --inputs FILE.", "Give samples with `onnxlab bench --inputs FILE`."),
        (
            "Run onnxlab tune a.onnx --threads 1. Or --wait.",
            "Run onnxlab tune a.onnx --threads 1. Or “wait_s”.",
        ),
        ("Run `onnxlab bench --profile`.", None),
        ("python -m tf2onnx.convert --graphdef FILE --inputs IN", None),
        ("The node '--dim' in a--threads.onnx, or --unknown.", None),
    ],
)
def test_flags_become_the_pages_words_and_commands_stay(text, worded):
    assert without_flags(text) == (worded or text)


def test_every_flag_in_a_hint_about_a_run_has_words_for_pages():
    paths = [path for folder in SHOWN_ON_PAGES for path in folder.rglob("*.py")]
    left = set()
    for path in (each for each in paths if each.name != "installer.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant | ast.JoinedStr):
                parts = node.values if isinstance(node, ast.JoinedStr) else [node]
                text = "".join(str(p.value) if isinstance(p, ast.Constant) else "X" for p in parts)
                prose = re.sub(r"`[^`]*`|onnxlab \w+ .*", "", without_flags(text))
                left |= {*re.findall(r"(?<=[a-z,.] )--[a-z-]+", prose)}
    assert paths
    assert not left
