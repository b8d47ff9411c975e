"""A name's status as a small picture for a README, and the Markdown that shows it."""

from dataclasses import dataclass
from urllib.parse import urlencode
from xml.etree.ElementTree import Element, SubElement, tostring

from onnxlab.report.cells import href, name_url
from onnxlab.report.table import Tone
from onnxlab.schema.names import NameInfo, name_in_path

_COLOURS: dict[Tone, str] = {
    "best": "#1a7f37",
    "error": "#cf222e",
    "warning": "#9a6700",
    "plain": "#0969da",
    "quiet": "#6e7781",
}
_LABEL_COLOUR = "#424a53"
_FONT = {"font-family": "DejaVu Sans Mono,Menlo,Consolas,monospace", "font-size": "11"}
_LETTER_WIDTH, _PADDING, _HEIGHT = 6.6, 7, 20


@dataclass(frozen=True)
class Badge:
    """A label, and a status beside it in the colour of its tone."""

    label: str
    status: str
    tone: Tone

    def to_svg(self) -> str:
        said, height = f"{self.label}: {self.status}", str(_HEIGHT)
        svg = Element("svg", {"aria-label": said}, xmlns="http://www.w3.org/2000/svg", role="img")
        SubElement(svg, "title").text = said
        left = 0
        for text, colour in ((self.label, _LABEL_COLOUR), (self.status, _COLOURS[self.tone])):
            length = round(len(text) * _LETTER_WIDTH)
            width = length + 2 * _PADDING
            SubElement(svg, "rect", x=str(left), width=str(width), height=height, fill=colour)
            place = {"x": str(left + _PADDING), "y": "14", "textLength": str(length)}
            SubElement(svg, "text", _FONT | place, fill="#fff").text = text
            left += width
        svg.attrib |= {"width": str(left), "height": height}
        return tostring(svg, encoding="unicode")


def badge_url(info: NameInfo, target_branch: str | None = None) -> str:
    """Return the path of a name's badge: the public one if it has that, else the viewers'."""
    path = info.public_badge or href("api", "v1", "names", name_in_path(info.name), "badge.svg")
    return f"{path}?{urlencode({'target_branch': target_branch})}" if target_branch else path


def badge_markdown(lab_url: str, info: NameInfo, target_branch: str | None = None) -> str:
    """Return the Markdown of a name's badge, linked to the name's page."""
    picture = f"![onnxlab]({lab_url}{badge_url(info, target_branch)})"
    return f"[{picture}]({lab_url}{name_url(info.name)})"
