"""Plays a repository's commits and the worker that measures them, so that nothing is timed."""

import uuid
from dataclasses import dataclass

from onnxlab.schema.document import Notice
from onnxlab.schema.manifest import Manifest
from onnxlab.schema.metrics import Estimate
from onnxlab.schema.outputs import Drift
from onnxlab.schema.quality import Quality
from onnxlab.stats.quality import judge_loss
from onnxlab.stats.verdicts import comparison_of
from onnxlab_api.access import permissions
from onnxlab_api.models import files
from onnxlab_api.models import service as model_service
from onnxlab_db.store import Upload
from tests import graphs

_SIGNATURE = [{"name": "x", "dtype": "float32", "shape": ["batch", 16]}]
BUSY = Notice(code="host_busy", message="The host was busy.")


@dataclass(frozen=True)
class Behaviour:
    """What the scripted worker finds of a model."""

    ms: float
    wrong: bool = False
    emulated: bool = False
    disturbed: bool = False
    fails: str | None = None
    """An error's code."""
    signature: str = "first"
    weights: float = 0
    """Two models' outputs drift by the difference of these."""
    accuracy: float | None = None


def new_model(lab, padding=0):
    """The id of a model with new bytes. It skips validation, which takes half a second."""
    proto, project_id = graphs.build(graphs.DENSE, w=(16, 8)), permissions.operator(lab).project_id
    proto.doc_string = uuid.uuid4().hex + " " * padding
    with lab.store.scratch() as scratch, Upload(lab.store) as upload:
        upload.write(proto.SerializeToString())
        files.record(lab, project_id, [ref := upload.hold(scratch)])
    manifest = Manifest(graph="m.onnx", files={"m.onnx": ref.model_dump()})
    model_service._record_model(lab, project_id, manifest, _SIGNATURE)
    return manifest.id


def _accuracy(ours, theirs=None, limit=None):
    if ours.accuracy is None:
        return []
    found = Quality(
        metric="accuracy",
        output="y",
        reason="class scores",
        data="sha256:0",
        value=ours.accuracy,
        low=ours.accuracy - 0.02,
        high=ours.accuracy + 0.02,
        samples=600,
    )
    if theirs and limit is not None:
        loss = Estimate(*(theirs.accuracy - ours.accuracy + each for each in (0, -0.005, 0.005)))
        found.loss, found.loss_low, found.loss_high = loss
        found.base_value, found.max_loss = theirs.accuracy, limit
        found.verdict = judge_loss(loss, limit)
    return [found]


def _result(template, side, model, setting, behaviour, host):
    result = template.model_copy(deep=True)
    result.id, result.side, result.model, result.host = uuid.uuid4().hex, side, model, host
    result.provider, result.level = setting["provider"], setting["level"]
    result.threads, result.fastest, result.warnings = setting["threads"], False, []
    ms, result.emulated = behaviour.ms, behaviour.emulated
    tail = {"p90": 1.1 * ms, "p99": 2 * ms, "p99_low": 1.8 * ms, "p99_high": 2.5 * ms}
    figures = {"p50": ms, "p50_low": 0.95 * ms, "p50_high": 1.05 * ms, "mean": ms, **tail}
    result.latency_ms = result.latency_ms.model_copy(update=figures)
    result.warnings += [BUSY] * behaviour.disturbed
    result.quality = _accuracy(behaviour)
    if behaviour.wrong:
        result.outputs.verdict = result.outputs.details[0].verdict = "mismatch"
    if behaviour.fails:
        error = {"code": behaviour.fails, "message": "It broke."}
        blank = {"state": "failed", "latency_ms": None, "outputs": None, "error": error}
        return type(result).model_validate(result.model_dump() | blank)
    return result


def _comparison(reference, candidate, ratio, spread, terms, **more):
    estimate = Estimate(ratio, ratio / (1 + spread), ratio * (1 + spread))
    found = comparison_of(reference.id, candidate.id, estimate, 6, 0.99, terms["threshold_pct"])
    return found.model_copy(update=more)


def scripted_measurement(template, assignment, behaviours, host, spread):
    """What a worker would find, with intervals that reach `spread` to each side."""
    contest = assignment["order"]["contest"]
    found = template.model_copy(update={"results": [], "comparisons": [], "samples": {}})
    like = next(result for result in template.results if result.state == "ok")
    manifests = {"candidate": assignment["manifest"], **assignment["rivals"]}
    ids = {side: Manifest(**manifest).id for side, manifest in manifests.items()}
    known = {side: behaviours[model] for side, model in ids.items()}
    for setting in assignment["order"]["settings"]:
        results = {s: _result(like, s, ids[s], setting, each, host) for s, each in known.items()}
        found.results += results.values()
        ours, result = known["candidate"], results["candidate"]
        for side, terms in contest["rivals"].items() if contest else ():
            theirs, reference = known[side], results[side]
            more = {"drift": Drift(output="y", error=abs(ours.weights - theirs.weights))}
            if ours.signature != theirs.signature:
                reference.scenario = f"{side}: default"
                more = {"inputs_differ": f"x: {theirs.signature} -> {ours.signature}"}
            if not (ours.fails or theirs.fails):
                ratio, more["against"] = ours.ms / theirs.ms, side
                more |= {"base_value": theirs.ms, "candidate_value": ours.ms}
                more["quality"] = _accuracy(ours, theirs, assignment["order"]["max_loss"])
                found.comparisons.append(
                    _comparison(reference, result, ratio, spread, terms, **more)
                )
    return found


class Repository:
    def __init__(self, lab, api, worker):
        self.lab, self.api, self.worker, self.behaviours = lab, api, worker, {}

    def model(self, ms, **traits):
        self.behaviours[model := new_model(self.lab)] = Behaviour(ms, **traits)
        return model

    def submit(self, model, client=None, **fields):
        """`model` is an id, or a latency in milliseconds."""
        model = model if isinstance(model, str) else self.model(model)
        body = {"model": model, "name": "net", "branch": "main", "commit": uuid.uuid4().hex}
        reply = (client or self.api).post("/checks", json=body | fields)
        assert reply.status_code == 202, reply.text
        return reply.json()

    def _measurement(self, assignment, worker, spread):
        template, host = worker.measurement.model_copy(deep=True), worker.enrolment["name"]
        return scripted_measurement(template, assignment, self.behaviours, host, spread)

    def finish(self, run, spread=0.005, job=0, worker=None):
        """Measures one of its jobs, with intervals that reach `spread` to each side."""
        worker = worker or self.worker
        assignment = worker.claim(run["jobs"][job]["id"]).raise_for_status().json()
        self.order = assignment["order"]
        outcome = self._measurement(assignment, worker, spread).model_dump()
        worker.post(assignment, "complete", {"outcome": outcome}).raise_for_status()
        return self.get(run)

    def check(self, model, spread=0.005, **fields):
        return self.finish(self.submit(model, **fields), spread)

    def pull(self, model, number=7, **fields):
        return self.check(model, **{"branch": f"topic-{number}", "pull_request": number} | fields)

    def get(self, run):
        return self.api.get(f"/runs/{run['id']}").json()

    def accept(self, run, reason="A wider layer is worth it."):
        return self.api.post(f"/runs/{run['id']}/accept", json={"reason": reason})

    def alerts(self):
        """The oldest first."""
        return self.api.get("/alerts").json()["alerts"][::-1]

    def baseline(self, name="net"):
        """The id of its check."""
        found = self.api.get(f"/names/{name}").json()["baselines"]
        return found[0]["baseline"]["run"] if found else None


def outcome(run):
    """The gate in short: its outcome, and the codes of its reasons."""
    return run["gate"]["outcome"], *dict.fromkeys(each["code"] for each in run["gate"]["reasons"])
