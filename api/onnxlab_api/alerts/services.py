"""Apprise URLs. Apprise runs in a child, since it bounds neither the size of a reply nor the time
that one takes, and its log holds secrets."""

import json
import os
import re
import subprocess
import sys
from typing import Any

from onnxlab.errors import InputError
from onnxlab.report.alerts import Passage
from onnxlab_api.alerts import failures
from onnxlab_api.alerts.addresses import Networks

_CHECK_LIMIT_S = 30
_PASTED = re.compile(
    r"https://(hooks\.slack(-gov)?\.com|discord(app)?\.com|chat\.googleapis\.com"
    r"|[\w.-]+\.(logic\.azure|powerplatform)\.\w+)[:/]",
    re.IGNORECASE,
)
"""What Slack, Discord, Google Chat and Teams hand out, though they take no JSON but their own."""


def is_apprise(url: str) -> bool:
    return bool(_PASTED.match(url)) or not url.lower().startswith(("http://", "https://"))


def _ask(limit_s: float, networks: Networks, **request: object) -> Any:
    done = subprocess.run(
        [sys.executable, "-P", "-m", f"{__package__}.apprise_child", str(os.getpid())],
        input=json.dumps(request | {"networks": [str(each) for each in networks]}),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        timeout=limit_s,
        check=True,
        start_new_session=True,
        env={k: v for k, v in os.environ.items() if not k.startswith(("ONNXLAB_", "APPRISE_"))},
    )
    reply = json.loads(done.stdout)
    if "refusal" in reply:
        raise InputError(*reply["refusal"])
    return reply["result"]


def service_of(url: str, networks: Networks) -> str:
    """Refuses a URL that is unsound or not allowed. It sends nothing."""
    try:
        return str(_ask(_CHECK_LIMIT_S, networks, url=url))
    except subprocess.SubprocessError:
        hint = "Compare it with Apprise's syntax for that service."
        raise InputError("invalid_channel", "Apprise failed to read this URL.", hint) from None


def send(
    url: str, event: str, title: str, passages: list[Passage], limit_s: float, networks: Networks
) -> str | None:
    """Gives the error, if there is one."""
    try:
        error: str | None = _ask(
            limit_s, networks, url=url, event=event, title=title, passages=passages
        )
    except subprocess.TimeoutExpired:
        return failures.of_timeout(limit_s)
    except subprocess.CalledProcessError:
        return failures.BROKEN_OFF
    except InputError as refusal:
        return refusal.message
    return error
