"""A tuning's recommendation as Python to paste, and as a spec for a check."""

from collections.abc import Container, Iterator
from pathlib import PurePosixPath
from typing import Any

from onnxlab.jobs.tuning.recommendation import Winner, best_of, limits_for
from onnxlab.providers.catalog import provider_named
from onnxlab.report.runs.repeating import config_keys, input_keys
from onnxlab.runtimes.session_code import comment, needed_imports, session_code
from onnxlab.runtimes.sessions import load_request
from onnxlab.schema.config import Config
from onnxlab.schema.input_plan import shape_text
from onnxlab.schema.results import Result
from onnxlab.schema.runs import Run
from onnxlab.schema.runtimes import RuntimeInfo

_NO_RECOMMENDATION = "The tuning {} has no recommendation."


def _opening_comments(run: Run, best: Winner) -> Iterator[str]:
    result = best.result
    yield comment(f"Tuned for {best.tuning.objective} on {result.host}, in the run {run.id}.")
    if result.variant:
        yield comment(
            f"The model is a variant: onnxlab download {run.id} --variant {result.variant}"
        )
    for warning in best.job.inputs.warnings if best.job.inputs else ():
        yield comment(f"{warning.message} {warning.hint}")
    if best.finalist.batch > 1:
        shapes = ", ".join(f"{name}={shape_text(shape)}" for name, shape in result.shapes.items())
        yield comment(f"It is fed {best.finalist.batch} items at once: {shapes}.")


def _deployed(
    result: Result, runtime: RuntimeInfo, model_id: str, given: Container[str]
) -> dict[str, Any]:
    """Return the probe's request as it suits a program. `given` are the spec's option keys.

    A shape profile that onnxlab made would refuse every other shape. With none, the provider builds
    for the first shapes that it is fed, and again only for shapes outside all that it has seen.
    """
    config, provider = result.config, provider_named(result.provider)
    made = {key for key in provider.shape_profile.keys if key not in given}
    options = {key: value for key, value in config.provider_options.items() if key not in made}
    config = config.model_copy(update={"provider_options": options})
    if not result.build or provider.engine_cache_variables:
        return load_request(config, runtime)
    cache = PurePosixPath(f"{provider.name}-cache", model_id.rpartition(":")[2][:12])
    return load_request(config, runtime, cache, cache) | {"cache": str(cache)}


def _shape_comments(config: Config, request: dict[str, Any]) -> Iterator[str]:
    keys = provider_named(config.provider).shape_profile.keys
    if dropped := [k for k in keys if k in config.provider_options and k not in request["options"]]:
        yield "# It builds for the first shapes that it is fed, and again for any beyond those."
        yield "# To build only once, add these options, widened to the shapes that you will feed:"
        yield from (comment(f"  {key!r}: {config.provider_options[key]!r},") for key in dropped)


def to_python(run: Run) -> str:
    """Return code that opens a session as the probe did for the recommended result."""
    if not (best := best_of(run)):
        return f"raise SystemExit({_NO_RECOMMENDATION.format(run.id)!r})\n"
    result, environment = best.result, best.job.environment
    assert environment
    runtime = next(each for each in environment.runtimes if each.name == result.runtime.name)
    model = (
        next((v.model for v in best.job.variants if v.kind == result.variant), None) or run.model
    )
    given = run.spec.provider_options.get(result.provider, {})
    request = _deployed(result, runtime, model.id, given)
    body = [*session_code(request, model.file_name), *_shape_comments(result.config, request)]
    imports = [*needed_imports(request), f"import onnxruntime as ort  {comment(runtime.version)}"]
    if result.copies == "excluded":
        body.append(comment("It was timed with session.io_binding(), and tensors on the device."))
    return "\n".join([*_opening_comments(run, best), *imports, "", *body, ""])


def _sizes(run: Run, best: Winner) -> dict[str, Any]:
    """Return the input sizes as the tuning was given them, or the winner's if it chose among
    several.
    """
    assert best.job.inputs
    if not best.result.generation and (run.real_samples or not best.job.inputs.scenarios[1:]):
        given = {"dims", "shapes", "values", "new_tokens", "chunk_ms"}
        return run.spec.model_dump(mode="json", include=given)
    return input_keys(run, best.result)


def to_spec(run: Run) -> str:
    """Return a spec in TOML that checks the recommended configuration and its budgets."""
    import tomlkit  # Few runs need it, and every run would import it.

    if not (best := best_of(run)):
        return f"error = {_NO_RECOMMENDATION.format(run.id)!r}\n"
    limits = limits_for(run, best.job, best.result)
    keys = config_keys(run, best.result) | _sizes(run, best) | {"budgets": limits}
    keys |= {"dataset": run.spec.dataset}
    comments = [*_opening_comments(run, best), "# onnxlab check MODEL --name NAME --spec THIS_FILE"]
    return "\n".join([*comments, tomlkit.dumps({key: keys[key] for key in keys if keys[key]})])
