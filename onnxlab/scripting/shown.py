"""Documents that show themselves as their reports, at a prompt and in a notebook, and as frames."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Self, cast

from onnxlab.report.lab.listings import runs_section
from onnxlab.report.lab.series import history_sections
from onnxlab.report.lab.upgrade import upgrade_section
from onnxlab.report.models.inspection import model_outline
from onnxlab.report.runs.kinds import outline
from onnxlab.report.sections import Line, Part, Section
from onnxlab.report.suites.summary import sections as suite_sections
from onnxlab.report.writers.markdown import sections_to_markdown
from onnxlab.report.writers.notebook import sections_to_html, sections_to_plain
from onnxlab.schema.document import Document
from onnxlab.schema.inspection import Inspection
from onnxlab.schema.listed_results import ListedResult, listed_results
from onnxlab.schema.runs import Run, RunPage, RunSummary
from onnxlab.schema.series import NameHistory
from onnxlab.schema.suites import Suite
from onnxlab.schema.upgrades import Upgrade
from onnxlab.schema.wording import counted
from onnxlab.scripting import frames

if TYPE_CHECKING:
    from pandas import DataFrame

_SHOWN_ROWS = 20


class _Shown:
    """Gives a document its report as its text, its Markdown and its HTML."""

    def _sections(self) -> list[Section]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return sections_to_plain(self._sections())

    __str__ = __repr__

    def _repr_markdown_(self) -> str:
        return sections_to_markdown(self._sections())

    def _repr_html_(self) -> str:
        return sections_to_html(self._sections())


class _ShownDocument(_Shown, Document):
    @classmethod
    def of(cls, document: Document) -> Self:
        """Not validated, since a newer lab's reply may hold a word that this version lacks."""
        return cast(Self, cls.model_construct(document.model_fields_set, **dict(document)))


class _HasResults:
    def _listed(self) -> Iterable[ListedResult]:
        raise NotImplementedError

    def to_frame(self, rows: frames.Rows = "results") -> "DataFrame":
        """Return a pandas frame with a row for each result, comparison or metric of quality."""
        return frames.results_frame(self._listed(), rows)


class ShownInspection(_ShownDocument, Inspection):
    def _sections(self) -> list[Section]:
        return model_outline(self)


class ShownRun(_ShownDocument, _HasResults, Run):
    """A run that a lab has."""

    def _sections(self) -> list[Section]:
        return [*outline(self), Section(f"Run {self.id}", [])]

    def _listed(self) -> Iterable[ListedResult]:
        return listed_results(self)


class ShownLocalRun(ShownRun):
    """A run that was measured here, with no lab."""

    def _sections(self) -> list[Section]:
        """Leave out the commands that take the run's id, since no lab knows this run."""
        return [replace(each, parts=[*self._without_commands(each)]) for each in outline(self)]

    def _without_commands(self, section: Section) -> Iterator[Part]:
        for part in section.parts:
            if not isinstance(part, list):
                yield part
            elif lines := [line for line in part if self.id not in line.text]:
                yield lines


class ShownUpgrade(_ShownDocument, _HasResults, Upgrade):
    def _sections(self) -> list[Section]:
        return [upgrade_section(self)]

    def _listed(self) -> Iterator[ListedResult]:
        for entry in self.baselines:
            for each in listed_results(entry.run) if entry.run else ():
                yield each.model_copy(update={"version": entry.version})


class ShownSuite(_ShownDocument, _HasResults, Suite):
    def _sections(self) -> list[Section]:
        return suite_sections(self)

    def _listed(self) -> Iterator[ListedResult]:
        """An unchanged model was not measured, so it has no results."""
        for check in self.own_checks:
            yield from listed_results(check)


class ShownHistory(_ShownDocument, NameHistory):
    def _sections(self) -> list[Section]:
        latest = [
            each.model_copy(update={"points": each.points[:_SHOWN_ROWS], "next": None})
            for each in self.histories
        ]
        sections = [*history_sections(self.model_copy(update={"histories": latest}))]
        if any(each.points[_SHOWN_ROWS:] for each in self.histories):
            sections.append(Section("Older points", [[Line("`to_frame()` has them.", "quiet")]]))
        return sections

    def to_frame(self) -> "DataFrame":
        """Return a pandas frame with a row for each point, the oldest of each series first."""
        return frames.history_frame(self)


class RunList(_Shown, list[RunSummary]):
    """Runs, the newest first."""

    def _sections(self) -> list[Section]:
        page = RunPage.model_construct(runs=self[:_SHOWN_ROWS], next=None)
        section = runs_section(page, filtered=True)
        if self[_SHOWN_ROWS:]:
            more = Line(f"These are the newest {_SHOWN_ROWS} of {len(self):,}.", "quiet")
            section = replace(section, parts=[*section.parts, [more]])
        return [section]

    def to_frame(self) -> "DataFrame":
        """Return a pandas frame with a row for each run."""
        return frames.runs_frame(self)


class ResultList(_HasResults, list[ListedResult]):
    """Results, those of the newest run first."""

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'result')}, which to_frame() gives as a table>"

    def _listed(self) -> Iterable[ListedResult]:
        return self
