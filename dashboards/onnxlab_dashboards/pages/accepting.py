"""The form that accepts a failed check or an alert."""

from collections.abc import Callable

from onnxlab.errors import InputError
from onnxlab.report.sections import Line, notice_line
from onnxlab_dashboards.view import Action, Field, Form, Part


def accept_form(action: Action, effect: Callable[[], str]) -> list[Part]:
    """Return the form, under a line on what accepting would do.

    `effect` returns that line, or raises the reason why accepting is not possible.
    """
    try:
        return [[Line(effect())], Form([Field("reason", "Reason", required=True)], action)]
    except InputError as error:
        return [[notice_line(error, "warning")]]
