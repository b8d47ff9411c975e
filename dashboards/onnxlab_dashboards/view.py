"""What a page is made of. All text in it is plain: only the templates write markup."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import quote, urlencode

from onnxlab.report.outline import Code, Line
from onnxlab.report.table import Tone
from onnxlab.schema.values import Bounds, Value

Figure = dict[str, Any]
"""As plotly.js takes it. A colour is the name of a CSS variable."""

OTHER_KEYS = "*"
"""What a box for a whole spec sets."""


def href(*parts: str, **query: object) -> str:
    """A path of this server. Parameters that are None or empty are left out."""
    given = {key: value for key, value in query.items() if value not in (None, "")}
    path = "/" + "/".join(quote(part, safe=":") for part in parts)
    return f"{path}?{urlencode(given, doseq=True, safe=':')}" if given else path


@dataclass(frozen=True)
class Link:
    text: str
    url: str
    current: bool = False


@dataclass(frozen=True)
class Field:
    name: str
    label: str
    kind: Literal[
        "text", "date", "password", "area", "select", "boxes", "flag", "hidden", "files"
    ] = "text"
    value: str | Sequence[str] | bool = ""
    options: Mapping[str, str] = field(default_factory=dict)
    """Labels, by value."""
    example: str = ""
    required: bool = False
    sets: str = ""
    """The key that it fills, with dots between levels, if that is not its name."""


@dataclass(frozen=True)
class Group:
    """Fields that belong together, under one label."""

    label: str
    fields: Sequence[Field]
    sets: str


@dataclass(frozen=True)
class Action:
    """A button that sends a request, with its form's fields laid over `body`."""

    label: str
    request: str
    """A method and a path."""
    body: Mapping[str, Any] = field(default_factory=dict)
    sends: Literal["json", "query", "files", "bearer"] = "json"
    then: str = ""
    """Where to go, with {keys} of the reply. Default: the page is brought up to date."""
    shows: Mapping[str, str] = field(default_factory=dict)
    """By key of the reply, what to say if it has that, with {} for its value."""
    confirm: str = ""
    primary: bool = False
    secret: Mapping[str, str] = field(default_factory=dict)
    """By key of the reply, what the secret under it is, with {keys} of the reply. It stays on the
    page, and the form makes no other until it is filled in again."""
    enabled: bool = True
    """Of two opposite buttons, show both and enable one: a second press then undoes nothing."""


@dataclass(frozen=True)
class Form:
    fields: Sequence[Field | Group] = ()
    action: Action | None = None
    steers: bool = False
    """Its fields are the page's state: changing one changes the URL."""

    @property
    def labels(self) -> dict[str, str]:
        """What a message calls each key: its field's label, without the explanation after it."""
        found: dict[str, str] = {}
        for each in self.fields:
            if isinstance(each, Group):
                inner = Form(each.fields).labels.items()
                found |= {key: f"{each.label}, {label}" for key, label in inner}
                found[each.sets] = each.label
            elif each.label:
                found[each.sets or each.name] = re.split(r", | [(\[]", each.label)[0]
        return found


@dataclass(frozen=True)
class Cell:
    text: str
    """A `Valued` one, as from `wording.figure`, brings `value`, `unit`, `bounds` and `more`."""
    value: Value = None
    """What it sorts and exports as, if not its text."""
    url: str = ""
    note: str = ""
    tone: Tone = "plain"
    bar: float | None = None
    """A share, drawn beside the text."""
    span: tuple[float, float, float] | None = None
    """An interval and its estimate, as shares of a scale whose middle is no change."""
    heat: int | None = None
    """From 0, the best, to 4."""
    forms: Sequence[Form] = ()
    unit: str = ""
    """Of `value`. CSV adds it to a header that does not name it."""
    bounds: Bounds | None = None
    """The interval of `value`. It stands before the note, and has two columns in CSV."""
    more: Mapping[str, Value] = field(default_factory=dict)
    """Further columns for CSV, by what is added to this column's name."""


@dataclass(frozen=True)
class Sheet:
    """A table. The page and the CSV are made from the same rows, in the same order."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    figures: frozenset[int] = frozenset()
    """The columns that align to the right."""
    empty: str = ""
    """What to do if it has no rows."""
    most: int = 500
    """Rows that are shown until all are asked for."""


@dataclass(frozen=True)
class Chart:
    about: str
    """Its caption, which also stands for it where it cannot be seen."""
    figure: Figure


@dataclass(frozen=True)
class Facts:
    items: Mapping[str, Cell]


@dataclass(frozen=True)
class Links:
    links: Sequence[Link]


@dataclass(frozen=True)
class Meter:
    label: str
    fraction: float | None


@dataclass(frozen=True)
class Frame:
    title: str
    url: str


@dataclass(frozen=True)
class Legend:
    entries: Mapping[str, str]
    """Labels, by the CSS class of their swatch."""


Part = list[Line] | Sheet | Chart | Form | Facts | Links | Code | Meter | Frame | Legend


@dataclass(frozen=True)
class Panel:
    id: str
    """Unique in its page, and the same from one moment to the next."""
    title: str
    parts: Sequence[Part]
    half: bool = False
    """On a wide screen it stands beside another."""


@dataclass(frozen=True)
class Page:
    title: str
    panels: Sequence[Panel]
    badge: Cell | None = None
    about: Sequence[Cell] = ()
    tabs: Sequence[Link] = ()
    forms: Sequence[Form] = ()
    live_s: int = 0
    """How often it brings itself up to date."""
