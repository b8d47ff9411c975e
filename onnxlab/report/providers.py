"""What a report says about how providers were set up, and what they used of the hardware."""

from collections.abc import Iterator, Mapping

from onnxlab.providers.names import provider_named
from onnxlab.schema.results import CpuUsage, GpuUsage, Result
from onnxlab.schema.wording import figure


def options_text(options: Mapping[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in options.items())


def title_suffix(result: Result) -> str:
    suffix = f", variant {result.variant}" if result.variant else ""
    suffix += ", without host copies" if result.copies == "excluded" else ""
    return f"{suffix}, EMULATED" if result.emulated else suffix


def columns(result: Result) -> dict[str, str]:
    gpu, cpu = result.gpu or GpuUsage(), result.cpu or CpuUsage()
    return {
        "build ms": figure(result.build.ms if result.build else None),
        "GPU MiB": figure(gpu.memory_mb),
        "W": figure(gpu.power_w),
        "mJ each": figure(gpu.energy_mj),
        "°C": figure(gpu.temperature_c),
        "CPU W": figure(cpu.power_w),
        "CPU mJ each": figure(cpu.energy_mj),
        "CPU °C": figure(cpu.temperature_c),
    }


def _set_up(result: Result) -> str:
    provider = provider_named(result.provider)
    said_elsewhere = (provider.threads_option, provider.device_option)
    options = {k: v for k, v in result.provider_options.items() if k not in said_elsewhere}
    parts = [f"on {result.device}"] if result.device else []
    if result.runtime.name != "default":
        parts.append(f"in the runtime {result.runtime.name} (onnxruntime {result.runtime.version})")
    parts += [f"with {options_text(options)}"] if options else []
    return f"{result.provider} ran {' '.join(parts)}." if parts else ""


def legend(measured: list[Result]) -> Iterator[str]:
    yield from filter(None, dict.fromkeys(map(_set_up, measured)))
    for options in filter(None, dict.fromkeys(options_text(r.session_options) for r in measured)):
        yield f"Session options: {options}."
    if any(result.copies == "excluded" for result in measured):
        yield "Inputs and outputs stayed on the device, which was synchronized after each run."
    if builds := [result.build for result in measured if result.build]:
        when = ", in an earlier run for some" if any(build.reused for build in builds) else ""
        yield f"build is compiling the model with an empty cache{when}; load is from that cache."
