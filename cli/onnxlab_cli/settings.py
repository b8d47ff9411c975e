"""Settings, from ONNXLAB_ variables in the environment."""

from pathlib import Path

from pydantic import Field, HttpUrl, ValidationError, field_validator
from pydantic_settings import BaseSettings

from onnxlab.errors import InputError


class Settings(BaseSettings, env_prefix="ONNXLAB_", env_ignore_empty=True):
    home: Path = Path("~/.onnxlab")
    url: HttpUrl | None = None
    max_upload_mb: int = Field(default=32 * 1024, gt=0)
    cache_mb: int = Field(default=10 * 1024, ge=0)

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().resolve()


def load_settings() -> Settings:
    try:
        settings = Settings()
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    except ValidationError as error:
        problem = error.errors()[0]
        message = f"ONNXLAB_{str(problem['loc'][0]).upper()} is not valid: {problem['msg']}."
        raise InputError("invalid_setting", message, "Correct or unset it.") from error
    except OSError as error:
        message = f"Cannot use {error.filename} for onnxlab's data: {error.strerror}."
        raise InputError("invalid_setting", message, "Set ONNXLAB_HOME to a folder.") from error
    return settings
