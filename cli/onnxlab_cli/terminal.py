"""Output for people. Reports go to standard output; progress, notes and errors to the other."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import table
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from onnxlab.report.lab.listings import job_progress, time_left
from onnxlab.schema.results import Progress
from onnxlab.schema.runs import Job, Run
from onnxlab.schema.wording import printable
from onnxlab.timing.progress import Observer

if TYPE_CHECKING:
    from onnxlab.remote.client import Client

errors = Console(stderr=True, highlight=False)
FOLLOW_EVERY_S = 3 if errors.is_terminal else 10


def print_note(text: str) -> None:
    errors.print(Text(printable(text), "dim"), soft_wrap=True)


def print_error(message: str, hint: str) -> None:
    errors.print(Text.assemble(("Error: ", "bold red"), printable(message)), soft_wrap=True)
    if hint:
        errors.print(Text(printable(hint)), soft_wrap=True)


class StageNotes(Observer):
    """Prints a line for each stage of what a command measures without a lab."""

    _stage = ""

    def progress(self, progress: Progress) -> None:
        if progress.stage != self._stage:
            self._stage = progress.stage
            print_note(progress.stage)


def _job_status(job: Job) -> tuple[float, str]:
    progress = job_progress(job)
    return progress.fraction, progress.stage + time_left(progress)


def _bars(statuses: list[tuple[float, str]]) -> table.Table:
    grid = table.Table.grid(padding=(0, 1))
    for fraction, text in statuses:
        grid.add_row(ProgressBar(1, fraction, width=24), f"{fraction:4.0%}", Text(printable(text)))
    return grid


@contextmanager
def progress_bars() -> Iterator[Callable[[Run], None]]:
    """Yield a function that shows a run's progress.

    The bars are redrawn only when there is news, since an animation would take CPU time from the
    measurement. Off a terminal, a line is printed whenever the status changes.
    """
    if not errors.is_terminal:
        said: set[str] = set()

        def say(run: Run) -> None:
            for text in {_job_status(job)[1] for job in run.jobs} - said:
                print_note(text)
                said.add(text)

        yield say
        return
    start = _bars([(0, "starting")])
    with Live(start, console=errors, auto_refresh=False, transient=True) as live:
        yield lambda run: live.update(_bars([*map(_job_status, run.jobs)]), refresh=True)


def follow_one_of(client: "Client", run: Run, runs_left: int) -> Run:
    """Follow one of the several runs that a command waits for."""
    print_note(f"Measuring {run.model.file_name}; runs left: {runs_left}")
    with progress_bars() as report:
        return client.follow(run, FOLLOW_EVERY_S, report)
