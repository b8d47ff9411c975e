"""Words for why a message was not delivered.

No text from a library or a receiver is passed on, since either may repeat the URL and its secrets.
"""

import re

BROKEN_OFF = "Sending broke off. The receiver's reply may have been too large."
PRIVATE = (
    "The receiver has a private address, which the lab's operator has not allowed in "
    "ONNXLAB_CHANNEL_NETWORKS."
)
_SIGNS = {
    r"CERTIFICATE_VERIFY_FAILED": "The receiver's TLS certificate is not trusted.",
    r"\[SSL|STARTTLS": "TLS could not be set up with the receiver.",
    r"gaierror|NameResolutionError|Errno -\d": "The receiver's host name was not found.",
    r"ProxyError": "The proxy did not pass the message on.",
    r"timed out": "The receiver did not answer in time.",
    r"Connection refused|ConnectError|No route": "The receiver did not accept the connection.",
    r"raised an exception": BROKEN_OFF,
}


def of_status(status: int) -> str:
    moved = " Redirects are not followed." if 300 <= status < 400 else ""
    return f"The receiver answered with status {status}.{moved}"


def of_timeout(limit_s: float) -> str:
    return f"The receiver did not answer within {limit_s:g} s."


def of_trace(trace: str) -> str:
    """Say why sending failed, given the text that a library logged or raised."""
    # Apprise's wording of an HTTP status, and smtplib's of a reply.
    if status := re.search(r"(?:error=|\()([3-5]\d\d)(?:\.|, b['\"])", trace):
        return of_status(int(status[1]))
    found = (why for sign, why in _SIGNS.items() if re.search(sign, trace, re.IGNORECASE))
    return next(found, "The receiver could not be reached, or did not take the message.")
