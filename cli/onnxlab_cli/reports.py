"""Writes a run's or a suite's report to standard output, and to the files that were asked for."""

import os
from collections.abc import Container, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from onnxlab.errors import InputError, choices_hint
from onnxlab_cli.flags.options import ReportFlags

if TYPE_CHECKING:
    from onnxlab.report.formats import ReportFormat
    from onnxlab.report.suites.formats import SuiteFormat
    from onnxlab.schema.runs import Run
    from onnxlab.schema.suites import Suite

_EXAMPLE = "For example: --report junit=onnxlab.xml"


def _format(text: str) -> "ReportFormat":
    from onnxlab.report.formats import FORMATS

    # Lists call their text a table.
    wanted = "text" if (word := text.strip().lower()) == "table" else word
    for form in FORMATS:
        if form == wanted:
            return form
    hint = choices_hint(wanted, FORMATS, "formats")
    raise InputError("invalid_flag", f"There is no format {text!r}.", hint)


def _suite_format(wanted: "ReportFormat") -> "SuiteFormat":
    from onnxlab.report.suites.formats import SUITE_FORMATS

    for form in SUITE_FORMATS:
        if form == wanted:
            return form
    hint = choices_hint("", SUITE_FORMATS, "formats")
    raise InputError("invalid_flag", f"A suite has no report in the format {wanted}.", hint)


def _rendered(subject: "Run | Suite", form: "ReportFormat") -> str:
    from onnxlab.report.formats import render
    from onnxlab.report.suites.formats import render_suite
    from onnxlab.schema.suites import Suite

    if isinstance(subject, Suite):
        return render_suite(subject, _suite_format(form))
    return render(subject, form)


def _obstacle(path: Path, taken: Container[str]) -> str | None:
    if os.path.realpath(path) in taken:
        return "the command already uses that file"
    if path.is_dir():
        return "it is a folder"
    if not path.parent.is_dir():
        return f"there is no folder {path.parent}"
    return None if os.access(path if path.exists() else path.parent, os.W_OK) else "no permission"


def require_writable(path: Path, name: str, hint: str, taken: Container[str] = ()) -> None:
    """Refuse a mistyped path, which the user calls `name`, before it has cost a measurement."""
    try:
        obstacle = _obstacle(path, taken)
    except OSError as error:
        obstacle = error.strerror
    if obstacle:
        raise InputError("unwritable_file", f"Cannot write {name}: {obstacle}.", hint)


class Reports:
    """The reports that a command is to write.

    It is made before measuring, so that a mistyped path does not cost a run. It refuses to write
    over the `sources` that the command reads.
    """

    def __init__(self, flags: ReportFlags, sources: Iterable[str | Path | None] = ()) -> None:
        self._form = _format(flags.form)
        self._files: dict[Path, ReportFormat] = {}
        taken: set[str] = set()
        for source in filter(None, sources):
            with suppress(OSError):  # The current folder is gone, which reading the source says.
                taken.add(os.path.realpath(source))
        for text in flags.report or []:
            form, _, name = text.partition("=")
            if not name:
                message = f"--report takes a format and a file, not {text!r}."
                raise InputError("invalid_flag", message, _EXAMPLE)
            path = Path(os.path.expanduser(name))  # noqa: PTH111 - pathlib's fails on ~nobody.
            require_writable(path, name, _EXAMPLE, taken)
            self._files[path] = _format(form)
            taken.add(os.path.realpath(path))

    def refuse_tuning_formats(self) -> None:
        """Refuse the formats that hold a recommendation, for a run that will make none."""
        from onnxlab.report.formats import require_tuning

        for form in (self._form, *self._files.values()):
            require_tuning(form, tuning=False)

    def require_suite_formats(self) -> None:
        """Refuse the formats that only a single run has."""
        for form in (self._form, *self._files.values()):
            _suite_format(form)

    def _print_suite(self, suite: "Suite") -> None:
        from onnxlab.report.suites import summary
        from onnxlab.report.suites.formats import write_suite
        from onnxlab_cli.terminal import print_note

        if self._form == "text":
            write_suite(suite)
            return
        print(_rendered(suite, self._form), end="")
        for text in (summary.headline(suite), *(e.text for e in summary.explanations(suite))):
            print_note(text)

    def _print(self, run: "Run | Suite") -> None:
        from onnxlab.report.formats import render
        from onnxlab.report.runs.verdict import headline
        from onnxlab.report.writers.terminal import write_run
        from onnxlab.schema.suites import Suite
        from onnxlab_cli.terminal import print_error, print_note

        if isinstance(run, Suite):
            self._print_suite(run)
            return
        if self._form == "text":
            write_run(run)
            return
        print(render(run, self._form), end="")
        # Standard output is probably going to a file, so whoever watches is told what went wrong.
        for warning in run.warnings:
            print_note(f"{warning.message} {warning.hint}")
        if run.gate:
            for text in (headline(run), *(reason.message for reason in run.gate.reasons)):
                print_note(text)
        loads = [result.load for result in run.results if result.load]
        if loads and self._form == "csv" and "load-csv" not in self._files.values():
            print_note(
                f"The load tests have their own CSV: onnxlab show {run.id} --format load-csv"
            )
        problems = [*(job.error for job in run.jobs), *(result.error for result in run.results)]
        problems += [error for load in loads for error in load.errors]
        for message, hint in dict.fromkeys((each.message, each.hint) for each in problems if each):
            print_error(message, hint)

    def _write(self, run: "Run | Suite", path: Path) -> None:
        try:
            with suppress(BrokenPipeError):  # As with /dev/stdout, whose reader may have left.
                path.write_text(_rendered(run, self._files[path]), encoding="utf-8", newline="")
        except OSError as error:
            message = f"Cannot write {path}: {error.strerror}."
            hint = f"The run is stored: onnxlab show {run.id} --format {self._files[path]}"
            raise InputError("unwritable_file", message, hint) from error

    def write_all(self, run: "Run | Suite") -> None:
        """Write every report, even if some of them fail.

        The files come first, since a reader of standard output can keep the command waiting.
        """
        with ExitStack() as last_first:
            last_first.callback(self._print, run)
            for path in reversed(self._files):
                last_first.callback(self._write, run, path)
