"""The parts of a CPU that decide how fast it infers."""

from collections import defaultdict

from onnxlab.host.system_files import find, read, read_fields
from onnxlab.schema.host_profile import Cache

_INSTRUCTIONS = {
    "x86_64": {
        "avx": "AVX",
        "avx2": "AVX2",
        "fma": "FMA",
        "f16c": "F16C",
        "avx_vnni": "AVX-VNNI",
        "avx512f": "AVX-512",
        "avx512_vnni": "AVX-512 VNNI",
        "avx512_bf16": "AVX-512 BF16",
        "avx512_fp16": "AVX-512 FP16",
        "amx_int8": "AMX INT8",
        "amx_bf16": "AMX BF16",
        "amx_fp16": "AMX FP16",
    },
    "aarch64": {
        "asimd": "NEON",
        "asimddp": "dot product",
        "asimdhp": "FP16",
        "bf16": "BF16",
        "i8mm": "I8MM",
        "sve": "SVE",
        "sve2": "SVE2",
        "sme": "SME",
        "sme2": "SME2",
    },
}
_CPUS = "sys/devices/system/cpu/cpu[0-9]*"


def instruction_sets(arch: str) -> list[str]:
    """Those that the kernel lets programs use."""
    fields = read_fields("proc/cpuinfo", ":")
    flags = (fields.get("flags") or fields.get("Features") or "").split()
    return [name for flag, name in _INSTRUCTIONS.get(arch, {}).items() if flag in flags]


def caches() -> list[Cache]:
    """Those that hold data. A level comes twice where big and little cores differ in it."""
    sharers = defaultdict(set)
    for folder in find(f"{_CPUS}/cache/index*"):
        level, size = read(folder / "level"), (read(folder / "size") or "").removesuffix("K")
        if level and size.isdigit() and read(folder / "type") != "Instruction":
            sharers[int(level), int(size)].add(read(folder / "shared_cpu_list"))
    return [
        Cache(level=level, size_kb=size, count=len(groups))
        for (level, size), groups in sorted(sharers.items())
    ]
