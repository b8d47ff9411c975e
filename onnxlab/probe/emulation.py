"""Whether this process runs under an emulator, where timings say nothing about real hardware."""

from pathlib import Path

_PROC = Path("/proc")


def emulated() -> bool:
    try:
        # qemu answers for /proc/self/exe with the program that it runs, but not for a thread's.
        program = (_PROC / "thread-self/exe").resolve()
        return program.name.startswith("qemu-") or "QEMU TCG" in _first_cpu()
    except OSError:
        return False


def _first_cpu() -> str:
    with (_PROC / "cpuinfo").open() as file:
        return file.read(1000)
