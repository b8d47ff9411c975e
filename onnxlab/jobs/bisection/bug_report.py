"""Writes a cut-out model, a script that times it and a description, as one archive."""

import zipfile
from pathlib import Path

from onnxlab.errors import listing
from onnxlab.jobs.bisection.cutting import CutModel, RandomInput
from onnxlab.providers.catalog import CPU, provider_named
from onnxlab.runtimes.measuring_host import Host
from onnxlab.runtimes.session_code import needed_imports, session_code
from onnxlab.runtimes.sessions import load_request
from onnxlab.schema.bisection import BUG_REPORT_FILES, Step
from onnxlab.schema.config import Config
from onnxlab.schema.runtimes import RuntimeInfo
from onnxlab.schema.wording import change, counted, figure

_SCRIPT = '''"""Times model.onnx on the installed onnxruntime. Run it once on each release."""

{imports}

import numpy as np
import onnxruntime as ort

os.chdir(os.path.dirname(os.path.abspath(__file__)))
{session}

random = np.random.default_rng(0)
inputs = {{
{inputs}}}

times = []
end = time.perf_counter() + 2
while len(times) < 10 or time.perf_counter() < end:
    start = time.perf_counter()
    session.run(None, inputs)
    times.append(time.perf_counter() - start)
print(f"onnxruntime {{ort.__version__}}: median {{1000 * np.median(times):.4f}} ms")
'''

_TEXT = """# {title}

`model.onnx` takes {after_ms} ms on onnxruntime {after}, and {before_ms} ms on {before}: {change}.
The two were timed in turns, in {rounds} pairs of fresh processes.

- Nodes: {operators}
- Session: {session}
- Machine: {machine}, Python {python}

To reproduce it:

```sh
{commands}
```

The model is cut out of a larger one that became {whole} slower. Its weights are random, its scales
are made up, and it has none of the original's names or metadata. This is all that remains of it:

{remains}
"""


def _input_line(each: RandomInput) -> str:
    draw, high = ("uniform", each.high) if each.is_float else ("integers", each.high + 1)
    values = f"random.{draw}({each.low}, {high}, {each.shape})"
    return f'    "{each.name}": np.asarray({values}, "{each.dtype}"),\n'


def _script(inputs: list[RandomInput], config: Config, runtime: RuntimeInfo) -> str:
    """Return a script that runs the cut as it was measured."""
    request = load_request(config, runtime.model_copy(update={"custom_ops": []}))
    return _SCRIPT.format(
        imports="\n".join(sorted({"import os", "import time", *needed_imports(request)})),
        session="\n".join(session_code(request, "model.onnx")),
        inputs="".join(map(_input_line, inputs)),
    )


def _text(cut: CutModel, step: Step, whole: Step, configs: list[Config], host: Host) -> str:
    before, after = (host.runtimes[config.runtime].info for config in configs)
    config, profile = configs[1], host.profile
    chief = [each for each in cut.operators if not each.endswith("uantizeLinear")]
    lead = "Quantized " * (0 < len(chief) < len(cut.operators))
    subject = f"{lead}{listing(chief or cut.operators, 3)}"
    commands = (
        f"pip install onnxruntime=={info.version} && python reproduce.py"
        if config.provider == CPU and before.version != after.version
        else f"python reproduce.py  # With the {which} build of onnxruntime {info.version}"
        for which, info in (("earlier", before), ("later", after))
    )
    gpu = (
        [profile.gpus[config.used_gpu].name] if profile.gpus and config.used_gpu is not None else []
    )
    return _TEXT.format(
        title=f"{subject}: slower on onnxruntime {after.version} than on {before.version}",
        before=before.version,
        after=after.version,
        before_ms=figure(step.before_ms),
        after_ms=figure(step.after_ms),
        change=change(step.change_pct),
        rounds=step.rounds,
        operators=", ".join(f"{count} {name}" for name, count in cut.operators.items()),
        session=f"{provider_named(config.provider).full_name}, optimization level {config.level}, "
        + counted(config.threads, "thread"),
        machine=", ".join([profile.cpu, *gpu, profile.arch, profile.system]),
        python=after.python,
        commands="\n".join(commands),
        whole=f"{whole.change_pct:.0f}%",
        remains="\n".join(f"- {line}" for line in cut.remains),
    )


def write_archive(
    path: Path, cut: CutModel, step: Step, whole: Step, configs: list[Config], host: Host
) -> None:
    """Write the zip file. `step` is the cut's slowdown on `configs`, and `whole` the model's."""
    contents = (
        _text(cut, step, whole, configs, host),
        cut.model.SerializeToString(),
        _script(cut.inputs, configs[1], host.runtimes[configs[1].runtime].info),
    )
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in zip(BUG_REPORT_FILES, contents, strict=True):
            archive.writestr(name, content)
