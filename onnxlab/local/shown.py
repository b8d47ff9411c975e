"""Documents that show themselves as their reports, at a prompt and in a notebook."""

from collections.abc import Iterator
from dataclasses import replace

from onnxlab.report.models.inspection import model_outline
from onnxlab.report.runs.kinds import outline
from onnxlab.report.sections import Part, Section
from onnxlab.report.writers.markdown import sections_to_markdown
from onnxlab.report.writers.notebook import sections_to_html, sections_to_plain
from onnxlab.schema.inspection import Inspection
from onnxlab.schema.runs import Run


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


class ShownInspection(_Shown, Inspection):
    def _sections(self) -> list[Section]:
        return model_outline(self)


class ShownRun(_Shown, Run):
    def _sections(self) -> list[Section]:
        """Leave out the commands that take the run's id, since no lab knows this run."""
        return [replace(each, parts=[*self._without_commands(each)]) for each in outline(self)]

    def _without_commands(self, section: Section) -> Iterator[Part]:
        for part in section.parts:
            if not isinstance(part, list):
                yield part
            elif lines := [line for line in part if self.id not in line.text]:
                yield lines
