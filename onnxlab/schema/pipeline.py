"""A pipeline's file: several models, and which output feeds which input."""

import posixpath
import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from onnxlab.errors import InputError, describe_invalid
from onnxlab.providers.catalog import short_name
from onnxlab.schema.document import Strict
from onnxlab.schema.spec_file import read_spec
from onnxlab.schema.spec_values import Items, Shapes, Size, Threads, not_bool

MAX_STAGES = 32
EXAMPLE = "docs/pipelines.md has an example."
_IS_A_SUITE = "It looks like a suite. Check that with `onnxlab check --suite FILE`."

_Sources = Annotated[
    list[str],
    Field(min_length=1, max_length=2),
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]


def stage_name(model: str) -> str:
    """Return the name of a stage that has none: its file's, or the folder's of a `model.onnx`."""
    folder, file = posixpath.split(model.replace("\\", "/"))
    stem = posixpath.splitext(file)[0]
    name = posixpath.basename(folder) if stem == "model" else stem
    return re.sub(r"[^\w-]+", "_", name, flags=re.ASCII).strip("_")[:60] or "model"


class Stage(Strict):
    """One model in a pipeline."""

    name: str
    """What reports and other stages call it."""
    model: str = Field(min_length=1, max_length=1024)
    """The path of its model, from the folder of the pipeline's file."""
    feed: dict[str, _Sources] = Field(default_factory=dict)
    """For an input, the `STAGE.OUTPUT` that feeds it. Of two, the second is the stage's own."""
    repeat: Annotated[int, BeforeValidator(not_bool)] = Field(default=1, ge=1, le=10_000)
    """How often it runs in one call of the pipeline."""
    provider: Annotated[str, AfterValidator(short_name)] | None = None
    """Its execution provider. Default: that of the configuration which is measured."""
    threads: Threads | None = None
    """Its intra-op threads. Default: those of the configuration."""
    dims: dict[str, Size] = Field(default_factory=dict)
    """Sizes for the named free axes of the inputs that no stage feeds."""
    shapes: dict[str, Annotated[Shapes, Field(max_length=1)]] = Field(default_factory=dict)
    """Whole shapes for such inputs."""
    values: dict[str, Items] = Field(default_factory=dict)
    """Values for such inputs."""

    @model_validator(mode="before")
    @classmethod
    def _name_after_model(cls, data: Any) -> Any:
        if isinstance(data, dict) and not data.get("name"):
            return data | {"name": stage_name(str(data.get("model", "")))}
        return data

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not re.fullmatch(r"[\w-]{1,60}", self.name, re.ASCII):
            raise ValueError(f"the name {self.name[:70]!r} may hold only a-z, A-Z, 0-9, _ and -")
        for name, sources in self.feed.items():
            if sources[1:] and [*map(self.is_own, sources)] != [False, True]:
                raise ValueError(f"{name} takes an earlier stage's output, then one of {self.name}")
            if self.is_own(sources[-1]) and self.repeat == 1:
                raise ValueError(f"{self.name} feeds {name} itself, so it needs a `repeat`")
        return self

    def is_own(self, source: str) -> bool:
        return source.partition(".")[0] == self.name

    @property
    def from_earlier(self) -> dict[str, str]:
        """The `STAGE.OUTPUT` for each input that an earlier stage feeds."""
        return {name: first for name, (first, *_) in self.feed.items() if not self.is_own(first)}

    @property
    def from_itself(self) -> dict[str, str]:
        """The `STAGE.OUTPUT` for each input that the stage feeds itself, from its second run on."""
        return {name: last for name, (*_, last) in self.feed.items() if self.is_own(last)}

    @property
    def swept_dims(self) -> dict[str, list[int]]:
        """Its `dims` as a spec has them."""
        return {name: [size] for name, size in self.dims.items()}


class Pipeline(Strict):
    """Models that run one after the other, and are timed as one."""

    stages: list[Stage] = Field(min_length=1, max_length=MAX_STAGES)
    """The stages, in the order in which they run."""

    @model_validator(mode="after")
    def _refuse_same_names(self) -> Self:
        names = [stage.name for stage in self.stages]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two stages are called {twice}, so give one a `name`")
        return self


def parse_pipeline(data: bytes, name: str) -> Pipeline:
    """Read a pipeline's file, which is TOML, YAML or JSON. `name` is what errors call it."""
    try:
        return Pipeline.model_validate(keys := read_spec(data, "The pipeline"))
    except ValidationError as error:
        message = f"{name} is not a valid pipeline: {describe_invalid(error.errors()).rstrip('.')}."
        hint = _IS_A_SUITE if "models" in keys else EXAMPLE
        raise InputError("invalid_pipeline", message, hint) from error
    except InputError as error:
        raise InputError("invalid_pipeline", error.message, EXAMPLE) from error
