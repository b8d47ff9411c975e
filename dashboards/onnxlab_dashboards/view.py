"""What a page is made of. All text in it is plain: only the templates write markup."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from onnxlab.report.sections import Code, Line, Section
from onnxlab.report.table import Cell, Table

Figure = dict[str, Any]
"""A chart as plotly.js takes it. Each colour is the name of a CSS variable."""

OTHER_KEYS = "*"
"""The `sets` of a text box that takes a whole spec."""


@dataclass(frozen=True)
class Link:
    """A link in a row of links or tabs. `current` marks the page that is open."""

    text: str
    url: str
    current: bool = False


@dataclass(frozen=True)
class Field:
    """One input of a form."""

    name: str
    label: str
    kind: Literal[
        "text", "date", "password", "area", "select", "boxes", "flag", "hidden", "files"
    ] = "text"
    value: str | Sequence[str] | bool = ""
    options: Mapping[str, str] = field(default_factory=dict)
    """The label of each choice, by its value."""
    example: str = ""
    required: bool = False
    sets: str = ""
    """The key that the field fills, with dots between levels, if that is not its name."""


@dataclass(frozen=True)
class FieldGroup:
    """Fields that belong together, under one label."""

    label: str
    fields: Sequence[Field]
    sets: str


@dataclass(frozen=True)
class Action:
    """A button that sends a request, with its form's fields laid over `body`."""

    label: str
    request: str
    """The method and the path, such as `POST /api/v1/runs`."""
    body: Mapping[str, Any] = field(default_factory=dict)
    sends: Literal["json", "query", "files", "bearer"] = "json"
    then: str = ""
    """The page to open afterwards, with {keys} of the reply. By default the page is refreshed."""
    shows: Mapping[str, str] = field(default_factory=dict)
    """What to say if the reply has a key, by that key. {} stands for the key's value."""
    confirm: str = ""
    primary: bool = False
    secret: Mapping[str, str] = field(default_factory=dict)
    """A caption for each key of the reply that holds a secret, with {keys} of the reply.

    The secret stays on the page, and the form makes no other until it is filled in again.
    """
    enabled: bool = True
    """Of two opposite buttons, show both and enable one: a second press then undoes nothing."""


@dataclass(frozen=True)
class Form:
    """Fields with a button that sends them, or fields that are the page's filters."""

    fields: Sequence[Field | FieldGroup] = ()
    action: Action | None = None
    steers: bool = False
    """Whether its fields are parameters of the page's URL, so that changing one loads that URL."""

    @property
    def labels(self) -> dict[str, str]:
        """The name that a message gives each key: its field's label, up to any explanation."""
        found: dict[str, str] = {}
        for each in self.fields:
            if isinstance(each, FieldGroup):
                inner = Form(each.fields).labels.items()
                found |= {key: f"{each.label}, {label}" for key, label in inner}
                found[each.sets] = each.label
            elif each.label:
                found[each.sets or each.name] = re.split(r", | [(\[]", each.label)[0]
        return found


@dataclass(frozen=True)
class ButtonsCell(Cell):
    """A table's cell that holds the buttons of its row."""

    text: str = ""
    forms: Sequence[Form] = ()


@dataclass(frozen=True)
class Chart:
    about: str
    """The caption, which also stands for the chart where that cannot be seen."""
    figure: Figure


@dataclass(frozen=True)
class Facts:
    """A list of names, each with its value."""

    items: Mapping[str, Cell]


@dataclass(frozen=True)
class Links:
    links: Sequence[Link]


@dataclass(frozen=True)
class ProgressBar:
    label: str
    fraction: float | None


@dataclass(frozen=True)
class Frame:
    """Another page, shown in an iframe."""

    title: str
    url: str


@dataclass(frozen=True)
class Picture:
    """An image that the lab serves."""

    about: str
    url: str


@dataclass(frozen=True)
class Legend:
    entries: Mapping[str, str]
    """The label of each swatch, by the swatch's CSS class."""


Part = (
    list[Line]
    | Table
    | Chart
    | Form
    | Facts
    | Links
    | Code
    | ProgressBar
    | Frame
    | Picture
    | Legend
)


@dataclass(frozen=True)
class Panel:
    """A box on a page."""

    id: str
    """Unique in its page, and the same each time that the page is refreshed."""
    title: str
    parts: Sequence[Part]
    half: bool = False
    """Whether it stands beside another panel on a wide screen."""

    @classmethod
    def of(cls, id_: str, section: Section, *, half: bool = False) -> "Panel":
        """Return a panel that shows a section of a report."""
        return cls(id_, section.title, section.parts, half)


@dataclass(frozen=True)
class Page:
    """A whole page.

    Its header holds the title, `badge`, the facts in `about`, `forms` and `tabs`.
    """

    title: str
    panels: Sequence[Panel]
    badge: Cell | None = None
    about: Sequence[Cell] = ()
    tabs: Sequence[Link] = ()
    forms: Sequence[Form] = ()
    live_s: int = 0
    """How often the page refreshes itself, in seconds. Zero is never."""

    def tables(self) -> dict[str, Table]:
        """Return the page's tables, by the names that `sort`, `all` and `csv` take in a URL."""
        found = {}
        for panel in self.panels:
            tables = (part for part in panel.parts if isinstance(part, Table))
            for number, table in enumerate(tables, 1):
                found[panel.id if number == 1 else f"{panel.id}-{number}"] = table
        return found
