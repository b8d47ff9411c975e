"""The form that accepts a failed check or an alert, with what accepting would do."""

from collections.abc import Callable

from onnxlab.errors import InputError
from onnxlab.report.outline import Line
from onnxlab_dashboards.panels import cells
from onnxlab_dashboards.view import Action, Field, Form, Part


def accepting(action: Action, effect: Callable[[], str]) -> list[Part]:
    """`effect` words the consequence, or raises the reason why it cannot be accepted."""
    try:
        return [[Line(effect())], Form([Field("reason", "Reason", required=True)], action)]
    except InputError as error:
        return [cells.problem(error, "warning")]
