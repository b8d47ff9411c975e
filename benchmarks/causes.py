"""Counts how often the first cause of a planted regression names the planted place.

    python benchmarks/causes.py MINILM.onnx

MINILM.onnx is onnx/model.onnx of Xenova/all-MiniLM-L6-v2. The cases are fixed in `CASES`, and every
one counts: a regression that is not found slower is a miss. In every second case all of the
candidate's nodes, tensors and weights are renamed, and in every fourth its weights are changed too.
"""

import argparse
import tempfile
import time
from pathlib import Path

import onnx
import planted
from common import print_host
from planted import Editor

from onnxlab.jobs.job import measure_job
from onnxlab.model.bundle import open_bundle
from onnxlab.runtimes.measuring_host import Host, this_host
from onnxlab.schema.job_request import ComparisonRequest, ReferenceTerms, resolve_request
from onnxlab.schema.results import Comparison
from onnxlab.schema.spec import Spec

_LAYER = "/encoder/layer.{}/output/LayerNorm/Add_1"
CASES = [
    ("minilm", planted.wider, ("MatMul", 14, 2)),
    ("minilm", planted.wider, ("MatMul", 38, 3)),
    ("resnet50", planted.wider, ("Conv", 15, 4)),
    ("resnet50", planted.wider, ("Conv", 31, 3)),
    ("minilm", planted.dense_block, (_LAYER.format(2), 384, 1536)),
    ("minilm", planted.dense_block, (_LAYER.format(0), 384, 1536)),
    ("resnet50", planted.conv_block, (15, 512, 128)),
    ("resnet50", planted.conv_block, (27, 1024, 256)),
    ("squeezenet", planted.conv_block, (1, 16, 64)),
    ("squeezenet", planted.conv_block, (13, 48, 256)),
    ("minilm", planted.broken_fusion, (["Erf", "Pow"], slice(None))),
    ("minilm", planted.broken_fusion, (["Erf", "Pow"], slice(1, None))),
    ("resnet50", planted.broken_fusion, (["Conv"], slice(1, 11))),
    ("squeezenet", planted.broken_fusion, (["Conv"], slice(7))),
    ("minilm", planted.transposes, ("Softmax", range(6), [0, 3, 2, 1])),
    ("resnet50", planted.transposes, ("Relu", range(3, 10, 3), [0, 2, 3, 1])),
    ("squeezenet", planted.transposes, ("Relu", range(1), [0, 2, 3, 1])),
    ("squeezenet", planted.transposes, ("Concat", range(1, 2), [0, 3, 2, 1])),
    ("minilm", planted.casts, ("Softmax", range(6))),
    ("resnet50", planted.casts, ("Relu", range(0, 10, 3))),
    ("squeezenet", planted.casts, ("Relu", range(1))),
    ("squeezenet", planted.casts, ("Concat", range(2))),
]


def compare(host: Host, base: Path, candidate: Path) -> Comparison:
    spec = Spec(providers="cpu", levels="all", threads=1)
    contest = ComparisonRequest(rivals={"base": ReferenceTerms(threshold_pct=spec.threshold_pct)})
    order = resolve_request(spec, host.profile, host.runtime_infos, contest)
    rivals = {"base": open_bundle(base)}
    return measure_job(open_bundle(candidate), order, host, references=rivals).comparisons[0]


def plant(number: int, model: onnx.ModelProto, folder: Path) -> tuple[Path, Path, list[str]]:
    _, change, arguments = CASES[number]
    base = (edit := Editor(model)).save(folder / "base.onnx")
    place = change(edit, *arguments)
    if number % 2:
        place = [*map(edit.rename().get, place)]
    if number % 4 == 1:
        edit.retrain()
    return base, edit.save(folder / "candidate.onnx"), place


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minilm", type=Path)
    models = {"minilm": onnx.load(parser.parse_args().minilm)}
    models |= {name: planted.with_weights(name) for name in ("resnet50", "squeezenet")}
    print_host()
    host, hits = this_host(), 0
    for number, (name, change, _) in enumerate(CASES):
        with tempfile.TemporaryDirectory() as folder:
            base, candidate, place = plant(number, models[name], Path(folder))
            start = time.perf_counter()
            found = compare(host, base, candidate)
        first = found.causes[0] if found.verdict == "slower" and found.causes else None
        hits += (hit := bool(first and first.nodes and first.nodes[0] in place))
        said = f"{found.verdict} by {found.change_pct:+.1f}%, {time.perf_counter() - start:.0f} s"
        if first:
            shares = (ms / found.change_ms for ms in (first.change_ms, found.unexplained_ms))
            said += "; first {:.0%}, unexplained {:.0%}; ".format(*shares) + first.message
        print(f"{'hit' if hit else 'MISS'}: {name}, {change.__name__}: {said}", flush=True)
    print(f"The first cause's first node is at the planted place in {hits} of {len(CASES)}.")


if __name__ == "__main__":
    main()
