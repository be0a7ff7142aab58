"""What a CPU's code and its schedules depend on."""

from dataclasses import dataclass
from functools import cache

from hlotool.kernels.cpu import libmvec
from hlotool.target import cores, l2_bytes

VECTOR_BITS = (128, 256, 512)  # LLVM splits vectors that are wider than the processor's


@dataclass(frozen=True)
class Machine:
    triple: str
    processor: str
    features: str
    vector_bytes: int
    vector_functions: tuple[str, ...] = ()  # that its code takes from libmvec. The rest come from libm
    cache_bytes: int = 1 << 20  # of a core's second level
    cores: int = 1


@cache
def host() -> Machine:
    import llvmlite.binding as llvm  # it is slow to load

    features = llvm.get_host_cpu_features()
    vector_bytes = 64 if features.get("avx512f") else 32 if features.get("avx") else 16
    names = llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten()
    return Machine(*names, vector_bytes, tuple(sorted(libmvec.functions())), l2_bytes(), cores())
