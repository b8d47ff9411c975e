"""Encrypts channels' URLs and secrets for the database, as `encrypted:KEY:TOKEN`.

KEY is a file in the lab's keys folder. No two keys have the same name, so a lab that was restored
without its key can make another, and putting the first one back overwrites nothing.
"""

import contextlib
import hashlib
import logging
import re
from datetime import UTC, datetime
from typing import NamedTuple

from cryptography.fernet import Fernet, InvalidToken
from sqlalchemy import select

from onnxlab.errors import InputError, OnnxlabError
from onnxlab_api.access.keys import Keys
from onnxlab_api.context import Lab
from onnxlab_db.database import Database
from onnxlab_db.store import Store
from onnxlab_db.tables import ProjectRow
from onnxlab_db.tables.alerts import ChannelRow

log = logging.getLogger(__name__)

_ENCRYPTED = re.compile(r"encrypted:(channels-[\w-]+\.key):(.*)")


class MissingKeyError(OnnxlabError):
    """A channel's key is not on this server, so the channel is disabled here."""


class StoredChannel(NamedTuple):
    """A channel with its URL as the database holds it."""

    project: str
    name: str
    url: str

    @property
    def is_clear(self) -> bool:
        return not _ENCRYPTED.fullmatch(self.url)


def _name_suffix(key: bytes) -> str:
    return f"-{hashlib.sha256(key).hexdigest()[:8]}.key"


def _key(keys: Keys, name: str) -> Fernet | None:
    """Return a key, or None if its file is missing, unreadable or does not match its name."""
    try:
        key = (keys.read(name) or b"").strip()
    except InputError:
        return None
    return Fernet(key) if key and name.endswith(_name_suffix(key)) else None


def current_key(keys: Keys) -> tuple[str, Fernet]:
    """Return the oldest key, of which the operator most likely has a copy, or make the first."""
    for path in sorted(keys.folder.glob("channels-*.key")):
        if _ENCRYPTED.match(f"encrypted:{path.name}:") and (key := _key(keys, path.name)):
            return path.name, key
    new = Fernet.generate_key()
    name = f"channels-{datetime.now(UTC):%Y%m%d-%H%M%S}{_name_suffix(new)}"
    key = Fernet(keys.read_or_make(name, lambda: new))
    Store.flush(keys.folder / name)
    return name, key


def encrypt(keys: Keys, text: str) -> str:
    name, key = current_key(keys)
    return f"encrypted:{name}:{key.encrypt(text.encode()).decode()}"


def decrypt(keys: Keys, stored: str) -> str:
    if not (parts := _ENCRYPTED.fullmatch(stored)):
        return stored  # In the clear, as restored from a backup, until `reconcile` has run.
    name, token = parts.groups()
    if key := _key(keys, name):
        with contextlib.suppress(InvalidToken):
            return key.decrypt(token).decode()
    message = (
        f"Disabled, since the key {name} is missing from the server's keys folder (ONNXLAB_KEYS), "
        "or cannot be used. Put it back, or remove the channel and add it again."
    )
    raise MissingKeyError("channel_disabled", message)


def why_disabled(keys: Keys, stored_url: str) -> str | None:
    """Return why a channel cannot be used on this server, or None if it can."""
    try:
        decrypt(keys, stored_url)
    except MissingKeyError as error:
        return error.message
    return None


def stored_channels(database: Database) -> list[StoredChannel]:
    """Return the channels of every project. This works on a database of any schema."""
    query = select(ProjectRow.name, ChannelRow.name, ChannelRow.url).select_from(ChannelRow)
    with database.read() as session:
        query = query.filter_by(removed=False).join(ProjectRow).order_by(ChannelRow.id)
        return [StoredChannel(*row) for row in session.execute(query)]


def describe_disabled(database: Database, keys: Keys) -> list[str]:
    """Return a line for each channel whose key is missing."""
    return [
        f"Channel {channel.name} of the project {channel.project}: {why}"
        for channel in stored_channels(database)
        if (why := why_disabled(keys, channel.url))
    ]


def _encrypt_clear_channels(lab: Lab) -> None:
    with lab.database.write() as session:
        for row in session.scalars(select(ChannelRow).filter_by(removed=False)).all():
            if not _ENCRYPTED.fullmatch(row.url):
                row.url = encrypt(lab.keys, row.url)
                row.secret = row.secret and encrypt(lab.keys, row.secret)
    log.info("Encrypted the channels. Keep a copy of %s, which no backup holds.", lab.keys.folder)
    try:
        lab.database.erase_remnants(ChannelRow.__tablename__)
    except OnnxlabError as error:
        log.warning("The database's files may still hold the channels' clear text. %s", error)


def reconcile(lab: Lab) -> None:
    """Encrypt any channels that are in the clear, and log the disabled ones, as a server starts.

    A migration cannot do this, since the keys are not in the database.
    """
    current_key(lab.keys)  # A copy of the folder that is made before the first channel holds it.
    if any(channel.is_clear for channel in stored_channels(lab.database)):
        _encrypt_clear_channels(lab)
    for line in describe_disabled(lab.database, lab.keys):
        log.warning("%s", line)
