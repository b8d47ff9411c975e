"""Settings, from ONNXLAB_ variables in the environment."""

import os
import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FilePath,
    HttpUrl,
    PlainValidator,
    StringConstraints,
)
from pydantic_settings import NoDecode

from onnxlab.client.settings import ClientSettings, LabUrl, ReleaseSettings, Token, read_settings
from onnxlab.errors import InputError
from onnxlab.schema.sign_in import GroupRole, IssuerAddress, group_roles


def _address(text: str) -> str:
    parts = urlsplit(f"//{text.strip()}")
    if parts.netloc != text.strip() or "@" in text or not (parts.hostname and parts.port):
        raise ValueError("write it as HOST:PORT")
    return parts.netloc


def _redis_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("redis", "rediss") or not parts.hostname or parts.port == 0:
        raise ValueError("write it as redis://:PASSWORD@HOST:6379, or rediss:// for TLS")
    return url


def _bare_endpoint(url: HttpUrl) -> HttpUrl:
    if url.username or url.password or url.query or url.fragment:
        raise ValueError("write it as https://HOST, and put the keys in their own settings")
    return url


def store_location(given: str | Path) -> Path | str:
    """Return a folder, or a bucket's URL as `s3://BUCKET` or `s3://BUCKET/PREFIX`."""
    if isinstance(given, Path) or not re.match(r"(?i)\s*[\"']?(\w\w+://|s3:)", given):
        return Path(given)
    found = re.fullmatch(r"(?ai)s3://(\w[\w.-]+(/[\w=-][\w.=-]*)*)/*", given.strip())
    if not found:
        raise ValueError(
            "write it as a folder, or as s3://BUCKET/PREFIX with only letters, digits and . _ - ="
        )
    return f"s3://{found[1]}"


def _networks(text: str) -> list[IPv4Network | IPv6Network]:
    try:
        return [ip_network(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise ValueError("write it as addresses or ranges, such as 10.0.0.5,10.1.0.0/16") from None


_Networks = Annotated[list[IPv4Network | IPv6Network], NoDecode, BeforeValidator(_networks)]
_GroupRoles = Annotated[list[GroupRole], NoDecode, BeforeValidator(group_roles)]
_Trimmed = Annotated[str, StringConstraints(strip_whitespace=True)]
_RedisUrl = Annotated[str, AfterValidator(_redis_url)]


class Settings(ReleaseSettings, ClientSettings):
    public_url: LabUrl | None = None
    worker_token: Token | None = Field(default=None, repr=False, min_length=32)
    name: str | None = Field(default=None, max_length=200)
    labels: str = ""
    database_url: str | None = None
    broker_url: _RedisUrl | None = None
    broker_public_url: _RedisUrl | None = None
    broker_address: Annotated[str, AfterValidator(_address)] | None = None
    store: Annotated[Path | str, PlainValidator(store_location)] | None = None
    store_cache_mb: int = Field(default=10 * 1024, ge=0)
    s3_endpoint: Annotated[HttpUrl, AfterValidator(_bare_endpoint)] | None = None
    s3_region: Annotated[Token, StringConstraints(pattern=r"^[\w-]+$")] = "us-east-1"
    s3_access_key_id: Token | None = Field(default=None, repr=False)
    s3_secret_access_key: Token | None = Field(default=None, repr=False)
    s3_cloud_credentials: bool = False
    s3_ca_file: FilePath | None = None
    s3_plain_http: bool = False
    keys: Path | None = None
    plain_http: bool = False
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    oidc_issuer: IssuerAddress | None = None
    oidc_client_id: _Trimmed | None = None
    oidc_client_secret: _Trimmed | None = Field(default=None, repr=False)
    oidc_groups: _GroupRoles = Field(default_factory=list, validate_default=False)
    oidc_groups_claim: _Trimmed = "groups"
    oidc_scopes: str | None = None
    oidc_session_hours: float = Field(default=12, ge=0.1, le=14 * 24)
    oidc_ca_file: FilePath | None = None
    channel_networks: _Networks = Field(default_factory=list, validate_default=False)
    lease_s: float = Field(default=30, ge=2, le=3600)
    max_queued_jobs: int = Field(default=1000, gt=0)
    max_upload_mb: int = Field(default=32 * 1024, gt=0)
    project_store_mb: int | None = Field(default=None, gt=0)
    requests_per_minute: int = Field(default=6000, gt=0, le=10**9)
    bad_tokens_per_minute: int = Field(default=30, gt=0, le=10**9)
    keep_files_days: float | None = Field(default=None, ge=1, le=36_500)
    repeat_disturbed: bool = True
    log_format: Annotated[Literal["text", "json"], BeforeValidator(str.lower)] = "text"
    calibrate_on_joining: bool = True
    allow_unconfined: bool = False
    max_parsers: int | None = Field(default=None, gt=0)
    job_disk_mb: int = Field(default=32 * 1024, gt=0, le=2**40)
    cache_mb: int = Field(default=10 * 1024, ge=0)

    @property
    def keys_folder(self) -> Path:
        return self.keys or self.home / "keys"


def load_settings() -> Settings:
    settings = read_settings(Settings)
    try:
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        message = f"Cannot use {error.filename} for onnxlab's data: {error.strerror}."
        raise InputError("invalid_setting", message, "Set ONNXLAB_HOME to a folder.") from error
    return settings


def settings_for_home(home: Path) -> Settings:
    """Return the settings of a separate lab, and hide all others from this process' children."""
    for name in Settings.model_fields.keys() - {"log_format", "calibrate_on_joining"}:
        os.environ.pop(f"ONNXLAB_{name.upper()}", None)
    os.environ["ONNXLAB_HOME"] = str(home.expanduser().resolve())
    return load_settings()
