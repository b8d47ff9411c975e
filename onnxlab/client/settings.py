"""The settings that say which lab to use. The commands add those of a server and a worker."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    Field,
    FilePath,
    HttpUrl,
    StringConstraints,
    ValidationError,
    field_validator,
)
from pydantic_settings import BaseSettings

from onnxlab.errors import InputError


def _without_login(url: HttpUrl) -> HttpUrl:
    if url.username or url.password:  # Messages and logs name the URL.
        raise ValueError("leave the login out of it, and put the token in ONNXLAB_TOKEN")
    return url


LabUrl = Annotated[HttpUrl, AfterValidator(_without_login)]
Token = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[!-~]*$")]


class _HomeSettings(
    BaseSettings, env_prefix="ONNXLAB_", env_ignore_empty=True, hide_input_in_errors=True
):
    home: Path = Path("~/.onnxlab")

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().resolve()


class ClientSettings(_HomeSettings):
    url: LabUrl | None = None
    token: Token | None = Field(default=None, repr=False)
    ca_file: FilePath | None = None


class ReleaseSettings(_HomeSettings):
    """Those by which a host's owner lets bisections install releases of onnxruntime."""

    install_releases: bool | None = None
    releases_mb: int = Field(default=2048, gt=0, le=2**40)

    def release_bytes(self, *, own_machine: bool) -> int:
        """Return the disk space for releases, or 0 if none may be installed.

        Unless the owner has said otherwise, that is allowed only where they alone submit the jobs.
        """
        allowed = own_machine if self.install_releases is None else self.install_releases
        return self.releases_mb * 2**20 * allowed


S = TypeVar("S", bound=_HomeSettings)


def read_settings(kind: type[S], **given: Any) -> S:
    """Read the ONNXLAB_ variables. What is `given` takes the place of its variable."""
    try:
        return kind(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        key, reason = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
        if key in given:
            raise InputError("invalid_setting", f"The {key} is not valid: {reason}.") from None
        message = f"ONNXLAB_{key.upper()} is not valid: {reason}."
        raise InputError("invalid_setting", message, "Correct or unset it.") from None


def address_file(home: Path) -> Path:
    """Return the file in which the server that runs on a home keeps its URL."""
    return home / "server-url"
