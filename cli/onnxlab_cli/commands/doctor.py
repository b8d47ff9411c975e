from typing import Annotated

import typer

from onnxlab_cli.flags.options import Format, FormatOption


def doctor(
    calibrate: Annotated[
        bool, typer.Option(help="Measure the peaks again, in at most 20 s for each provider.")
    ] = True,
    suite: Annotated[bool, typer.Option("--suite", help="Run the reference suite too.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show what this machine is, what it can attain, and what would make it quieter.

    It waits for any measurement on this machine. A worker with the same ONNXLAB_HOME takes over
    the new figures.
    """
    from onnxlab.host.advice import steadiness_advice
    from onnxlab.jobs.calibration.store import CalibrationStore
    from onnxlab.report.lab import hardware
    from onnxlab.runtimes.measuring_host import this_host
    from onnxlab.schema.hosts import DoctorReport
    from onnxlab.timing.host_lock import host_lock
    from onnxlab.timing.progress import Observer
    from onnxlab_cli.output import print_document
    from onnxlab_cli.settings import load_settings
    from onnxlab_cli.terminal import StageNotes, print_note

    settings = load_settings()
    (folder := settings.home / "worker").mkdir(exist_ok=True)
    with host_lock(StageNotes()):
        host = this_host(settings.name, folder)
        store, found = CalibrationStore(host, folder), steadiness_advice(host.profile)
        for step in store.steps():
            if suite if step.workload else calibrate:
                print_note(f"{str(step)[0].upper()}{str(step)[1:]}.")
                store.take(step, Observer())
    runtimes, calibration = host.runtime_infos, store.read()
    checkup = DoctorReport(
        name=host.name, profile=host.profile, runtimes=runtimes, survey=calibration, tips=found
    )
    sections = [
        hardware.host_section(host.name, host.profile, runtimes),
        *[hardware.calibration_section([(host.name, calibration)])]
        * bool(calibration.calibrations),
        *[hardware.suite_section([(host.name, calibration)])] * bool(calibration.suite),
        hardware.tips_section(found),
    ]
    print_document(checkup, sections, form)
