"""A host's survey, kept in its worker's folder and filled in one step at a time."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from onnxlab.jobs.calibration.calibration import calibrate
from onnxlab.jobs.calibration.suite import measure_workload
from onnxlab.jobs.calibration.workloads import WORKLOADS
from onnxlab.runtimes.installed import Host
from onnxlab.schema.calibration import SURVEY_VERSION, Survey
from onnxlab.timing.progress import Observer


class Step(NamedTuple):
    runtime: str
    provider: str
    workload: str | None = None
    """None for the calibration."""

    def __str__(self) -> str:
        doing = f"measuring {self.workload} on" if self.workload else "calibrating"
        return f"{doing} {self.provider} in the runtime {self.runtime}"


class Logbook:
    """The file is read anew each time, since `onnxlab doctor` writes it while a worker runs."""

    def __init__(self, host: Host, folder: Path) -> None:
        self._host, self._path = host, folder / "survey.json"
        # An emulator's peaks would say nothing, and take minutes.
        self._subjects = [
            (info.name, info.version, provider)
            for info in host.runtime_infos
            for provider in info.providers
            if not (info.emulated or host.profile.emulated)
        ]

    def read(self) -> Survey:
        """Only what holds for the host's present hardware and runtimes."""
        try:
            survey = Survey.model_validate_json(self._path.read_bytes())
        except (FileNotFoundError, ValidationError):
            survey = None
        if not survey or (survey.pool, survey.version) != (self._host.profile.pool, SURVEY_VERSION):
            return Survey(pool=self._host.profile.pool)
        survey.calibrations = [c for c in survey.calibrations if c.subject in self._subjects]
        survey.suite = [each for each in survey.suite if each.subject in self._subjects]
        return survey

    def steps(self) -> Iterator[Step]:
        """Calibrations come first."""
        for workload in (None, *WORKLOADS):
            yield from (Step(name, provider, workload) for name, _, provider in self._subjects)

    def missing(self) -> list[Step]:
        survey = self.read()
        done = {Step(each.runtime, each.provider) for each in survey.calibrations}
        done |= {Step(each.runtime, each.provider, each.workload) for each in survey.suite}
        return [step for step in self.steps() if step not in done]

    def take(self, step: Step, observer: Observer) -> None:
        runtime, provider, workload = step
        if workload:
            result = measure_workload(self._host, runtime, provider, workload, observer)
            survey, key = self.read(), (result.subject, workload)
            survey.suite = [*(r for r in survey.suite if (r.subject, r.workload) != key), result]
        else:
            new, survey = calibrate(self._host, runtime, provider, observer), self.read()
            survey.calibrations = [
                *(c for c in survey.calibrations if c.subject != new.subject),
                new,
            ]
        draft = self._path.with_suffix(f".{os.getpid()}")
        draft.write_text(survey.model_dump_json())
        draft.replace(self._path)
