"""A lab's database, store and broker, as the settings name them."""

from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path

from sqlalchemy import URL

from onnxlab.errors import InputError, listing
from onnxlab.schema.tokens import Role
from onnxlab_api.access import authority
from onnxlab_api.access.identity_provider import IdentityProvider
from onnxlab_api.access.issuers import Issuers
from onnxlab_api.access.keys import Keys
from onnxlab_api.access.permissions import digest
from onnxlab_api.access.rates import Rates
from onnxlab_api.context import Lab, Periods
from onnxlab_api.models.parser_queue import ParserQueue
from onnxlab_cli.server.home import open_store
from onnxlab_cli.settings import Settings
from onnxlab_db.database import Database
from onnxlab_db.migrate import upgrade
from onnxlab_workers.broker import Sender, sqlite_broker_url


def own_database(settings: Settings) -> Path:
    return settings.home / "onnxlab.db"


def database_as_it_is(settings: Settings) -> Database:
    """Open the lab's database without migrating it."""
    own = URL.create("sqlite", database=str(own_database(settings)))
    return Database(settings.database_url or own)


def open_database(settings: Settings) -> Database:
    """Open the lab's database, and migrate it if need be."""
    upgrade(database := database_as_it_is(settings))
    return database


def open_keys(settings: Settings) -> Keys:
    return Keys(settings.keys_folder)


def _require_given_keys(keys: Keys) -> None:
    """Refuse to make keys where replicas share no disk, as each would then have other ones."""
    if not (keys.read(authority.FILE_NAME) and any(keys.folder.glob("channels-*.key"))):
        message = (
            f"{keys.folder} lacks the lab's keys. A server on PostgreSQL and a bucket makes none, "
            "since every replica must have the same."
        )
        hint = (
            "Set ONNXLAB_KEYS to a copy of the lab's keys folder. For the first server, "
            "`onnxlab make-keys` makes what is lacking."
        )
        raise InputError("no_keys", message, hint)


def _identity_provider(settings: Settings) -> IdentityProvider | None:
    """Return the provider for sign-in. Half of its settings are an error, and not an open lab."""
    own = ("oidc_issuer", "oidc_client_id", "oidc_groups")
    if not any(getattr(settings, name) for name in (*own, "oidc_client_secret")):
        return None
    if missing := [name for name in (*own, "public_url") if not getattr(settings, name)]:
        names = listing(f"ONNXLAB_{name.upper()}" for name in missing)
        hint = "See docs/sign-in.md, or unset the other ONNXLAB_OIDC_ settings."
        raise InputError("invalid_setting", f"Sign-in by OpenID Connect also needs {names}.", hint)
    return IdentityProvider(
        issuer=str(settings.oidc_issuer),
        client_id=str(settings.oidc_client_id),
        client_secret=settings.oidc_client_secret,
        public_url=str(settings.public_url).rstrip("/"),
        group_roles=settings.oidc_groups,
        groups_claim=settings.oidc_groups_claim,
        scopes=settings.oidc_scopes,
        session_lasts=timedelta(hours=settings.oidc_session_hours),
    )


def attach_lab(
    settings: Settings,
    *,
    transient: bool = False,
    own_tokens: Mapping[Role, str] = {},
    broker: Sender | None = None,
) -> Lab:
    """Open a lab's database, store and broker, which a running server may be using too."""
    # A file of its own, since every poll of the broker takes the write lock.
    broker_url = settings.broker_url or sqlite_broker_url(settings.home / "broker.db")
    store, keys = open_store(settings), open_keys(settings)
    if store.remote and settings.database_url:
        _require_given_keys(keys)
    return Lab(
        open_database(settings),
        store,
        broker or Sender(broker_url, settings.broker_public_url, settings.ca_file),
        keys,
        transient,
        Periods(timedelta(seconds=settings.lease_s)),
        settings.max_queued_jobs,
        timedelta(days=settings.keep_files_days) if settings.keep_files_days else None,
        own_tokens={digest(token): role for role, token in own_tokens.items()},
        public_url=str(settings.public_url).rstrip("/") if settings.public_url else None,
        repeat_disturbed=settings.repeat_disturbed,
        channel_networks=settings.channel_networks,
        project_store_bytes=settings.project_store_mb and settings.project_store_mb * 2**20,
        allow_unconfined=settings.allow_unconfined or transient,
        identity_provider=_identity_provider(settings),
        issuers=Issuers(settings.oidc_ca_file),
        parser_queue=ParserQueue(settings.max_parsers),
        rates=Rates(settings.requests_per_minute, settings.bad_tokens_per_minute),
    )
