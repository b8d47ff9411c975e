"""One attempt at one message, outside any transaction."""

from datetime import datetime

from onnxlab.report import alerts as wording
from onnxlab.schema.alerts import AlertEvent, AlertSummary, Message
from onnxlab_api.alerts import encryption, services, webhook
from onnxlab_api.context import Lab
from onnxlab_db.tables.alerts import ChannelRow

LIMIT_S = 15.0
TRANSIENT_LIMIT_S = 5.0
"""Somebody is waiting for the command to exit."""


def limit_s(lab: Lab) -> float:
    return TRANSIENT_LIMIT_S if lab.transient else LIMIT_S


def send(
    lab: Lab,
    channel: ChannelRow,
    message_id: str,
    event: AlertEvent,
    at: datetime,
    alert: AlertSummary | None,
) -> str | None:
    """Gives the error, if there is one. With no alert, it is a test."""
    try:
        target = encryption.decrypt(lab.keys, channel.url)
        secret = channel.secret and encryption.decrypt(lab.keys, channel.secret)
    except encryption.MissingKeyError as error:
        return error.message
    url = f"{lab.public_url}/alerts{f'/{alert.id}' if alert else ''}" if lab.public_url else None
    title, passages = wording.message(alert, url) if alert else wording.trial(channel.name, url)
    if secret is None:
        return services.send(target, event, title, passages, limit_s(lab), lab.channel_networks)
    text = "\n".join(" ".join(passage).strip() for passage in passages)
    message = Message(type=event, timestamp=at, title=title, text=text, url=url, data=alert)
    return webhook.send(target, secret, message_id, message, limit_s(lab), lab.channel_networks)
