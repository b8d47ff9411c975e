"""Makes one attempt to send one message, outside any transaction.

Apprise runs in a child process, since it bounds neither the size of a reply nor the time that one
takes, and its log holds secrets.
"""

import json
import os
import re
import subprocess
import sys
from datetime import datetime
from typing import Any

from onnxlab.errors import InputError
from onnxlab.report.lab import alerts as wording
from onnxlab.report.lab.alerts import Passage
from onnxlab.schema.alerts import AlertEvent, AlertSummary, Message
from onnxlab_api.alerts import encryption, failures, webhook
from onnxlab_api.alerts.addresses import Networks
from onnxlab_api.context import Lab
from onnxlab_db.tables.alerts import ChannelRow

LIMIT_S = 15.0
TRANSIENT_LIMIT_S = 5.0
"""The limit in a command's own lab, where somebody is waiting for the command to exit."""
_HIDDEN_VARIABLES = ("ONNXLAB_", "APPRISE_", "AWS_")


def limit_s(lab: Lab) -> float:
    """Return how long one attempt may take."""
    return TRANSIENT_LIMIT_S if lab.transient else LIMIT_S


def send(
    lab: Lab,
    channel: ChannelRow,
    message_id: str,
    event: AlertEvent,
    at: datetime,
    alert: AlertSummary | None,
) -> str | None:
    """Send an alert's message, or a test if there is no alert. Return the error, if any."""
    try:
        target = encryption.decrypt(lab.keys, channel.url)
        secret = channel.secret and encryption.decrypt(lab.keys, channel.secret)
    except encryption.MissingKeyError as error:
        return error.message
    url = f"{lab.public_url}/alerts{f'/{alert.id}' if alert else ''}" if lab.public_url else None
    title, passages = (
        wording.alert_message(alert, url) if alert else wording.trial_message(channel.name, url)
    )
    if secret is None:
        return send_with_apprise(target, event, title, passages, limit_s(lab), lab.channel_networks)
    text = "\n".join(" ".join(passage).strip() for passage in passages)
    message = Message(type=event, timestamp=at, title=title, text=text, url=url, data=alert)
    return webhook.send(target, secret, message_id, message, limit_s(lab), lab.channel_networks)


_CHECK_LIMIT_S = 30
_PASTED = re.compile(
    r"https://(hooks\.slack(-gov)?\.com|discord(app)?\.com|chat\.googleapis\.com"
    r"|[\w.-]+\.(logic\.azure|powerplatform)\.\w+)[:/]",
    re.IGNORECASE,
)
"""The URLs that Slack, Discord, Google Chat and Teams hand out, which take only their own JSON."""


def is_apprise(url: str) -> bool:
    """Return whether a URL is for Apprise, and not for a signed webhook."""
    return bool(_PASTED.match(url)) or not url.lower().startswith(("http://", "https://"))


def _ask_apprise(limit_s: float, networks: Networks, **request: object) -> Any:
    done = subprocess.run(
        [sys.executable, "-P", "-m", f"{__package__}.apprise_child", str(os.getpid())],
        input=json.dumps(request | {"networks": [str(each) for each in networks]}),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        timeout=limit_s,
        check=True,
        start_new_session=True,
        env={k: v for k, v in os.environ.items() if not k.startswith(_HIDDEN_VARIABLES)},
    )
    reply = json.loads(done.stdout)
    if "refusal" in reply:
        raise InputError(*reply["refusal"])
    return reply["result"]


def apprise_service_of(url: str, networks: Networks) -> str:
    """Return the scheme of an Apprise URL, or refuse the URL. Nothing is sent."""
    try:
        return str(_ask_apprise(_CHECK_LIMIT_S, networks, url=url))
    except subprocess.SubprocessError:
        hint = "Compare it with Apprise's syntax for that service."
        raise InputError("invalid_channel", "Apprise failed to read this URL.", hint) from None


def send_with_apprise(
    url: str, event: str, title: str, passages: list[Passage], limit_s: float, networks: Networks
) -> str | None:
    """Send a message to an Apprise URL. Return the error, if any."""
    try:
        error: str | None = _ask_apprise(
            limit_s, networks, url=url, event=event, title=title, passages=passages
        )
    except subprocess.TimeoutExpired:
        return failures.of_timeout(limit_s)
    except subprocess.CalledProcessError:
        return failures.BROKEN_OFF
    except InputError as refusal:
        return refusal.message
    return error
