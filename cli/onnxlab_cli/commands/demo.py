import hashlib
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxlab.errors import MeasureError
from onnxlab_cli.commands.serve import DEFAULT_HOST, DEFAULT_PORT, Port, run_lab

if TYPE_CHECKING:
    from onnxlab.remote.client import Client
    from onnxlab.schema.runs import Run
    from onnxlab_cli.settings import Settings

_NAME = "classifier"


def _runs(client: "Client", folder: Path) -> Iterator[tuple[str, "Run"]]:
    """Submit the demo's runs one by one, each once the caller has followed the last to its end."""
    from onnxlab.inputs.samples.finding import SamplePaths
    from onnxlab.model.bundle import open_bundle
    from onnxlab.remote.submission import submit_check
    from onnxlab.schema.ancestry import Ancestry
    from onnxlab.schema.names import Origin
    from onnxlab.schema.spec import parse_spec
    from onnxlab_cli.demo_models import write_models

    models = {name: open_bundle(path) for name, path in write_models(folder).items()}
    benchmarks = {
        "classifier-v2": {"levels": "all", "threads": "1,2", "dims": {"batch": "1,8"}},
        "encoder-layer": {"levels": "disable,basic,all", "profile": True},
        "int8-convolutions": {"levels": "disable,all"},
    }
    before = Ancestry()
    for version, about in (("v1", "the first"), ("v2", "new weights"), ("v3", "a wider layer")):
        spec = parse_spec({"providers": "cpu", "threads": 1, "profile": version == "v3"})
        commit = hashlib.sha256(version.encode()).hexdigest()[:40]
        model, origin = models[f"{_NAME}-{version}"], Origin(branch="main", commit=commit)
        run = submit_check(
            client, model, spec, SamplePaths(), name=_NAME, origin=origin, ancestry=before
        )
        before = Ancestry(parents=[commit])
        yield f"Checking {_NAME} {version} ({about})", run
    for name, keys in benchmarks.items():
        yield f"Benchmarking {name}", client.submit(client.upload(models[name]), parse_spec(keys))


def _fill(settings: "Settings") -> None:
    from onnxlab.report.runs.verdict import headline
    from onnxlab_cli.server.finding import find_lab

    with find_lab(settings, worker=True) as connect, tempfile.TemporaryDirectory() as folder:
        client = connect()
        for about, started in _runs(client, Path(folder)):
            print(f"{about} ...", flush=True)
            run = client.follow(started, 10, lambda _: None)
            if error := next((job.error for job in run.jobs if job.error), None):
                raise MeasureError(error.code, error.message, error.hint)
            reasons = [reason.message for reason in run.gate.reasons] if run.gate else []
            print(f"  {' '.join([f'{headline(run)}.', *reasons])}", flush=True)


def demo(
    folder: Annotated[
        Path, typer.Option(metavar="PATH", help="The demo's own lab. Delete it to measure anew.")
    ] = Path("onnxlab-demo"),
    port: Port = DEFAULT_PORT,
) -> None:
    """Fill a lab of its own by measuring a few models, one a regression, and serve its pages."""
    from onnxlab_cli.settings import settings_for_home

    settings = settings_for_home(folder)
    if not (filled := settings.home / "demo-filled").exists():
        _fill(settings)
        filled.touch()
    if sys.stdout.isatty():
        run_lab(settings, port, DEFAULT_HOST, worker=True)
    else:
        program = shlex.quote(sys.argv[0]) if Path(sys.argv[0]).name == "onnxlab" else "onnxlab"
        print(f"To see its pages: ONNXLAB_HOME={shlex.quote(str(settings.home))} {program} up")
