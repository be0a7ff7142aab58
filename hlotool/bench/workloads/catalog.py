"""Every workload, and how names on the command line select them."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from jax.sharding import PartitionSpec as P

from hlotool.bench.libraries.catalog import LIBRARIES
from hlotool.bench.workloads import pencils, programs
from hlotool.bench.workloads.ladder import LADDER
from hlotool.bench.workloads.pencils import COLUMNS, ROWS
from hlotool.bench.workloads.sharded import SHARDED
from hlotool.bench.workloads.stencils import STENCILS
from hlotool.bench.workloads.steps import STEPS
from hlotool.bench.workloads.workload import Argument, Workload
from hlotool.errors import HlotoolError

_PENCILS, _SLABS, _WHOLE = P(ROWS, COLUMNS), P(ROWS), P()
_BATCH, _SEQUENCE = P(None, ROWS, COLUMNS), P(None, ROWS)

Arguments = Callable[[int, str], list[Argument]]


def _cubes(spec: P, *dtypes: str) -> Arguments:
    return lambda edge, _: [Argument((edge,) * 3, dtype, spec) for dtype in dtypes]


def _box(*quarters: int) -> Arguments:
    return lambda edge, _: [Argument(tuple(edge * side // 4 for side in quarters), "complex64", _PENCILS)]


def _batch_of_cubes(edge: int, _: str) -> list[Argument]:
    return [Argument((3, edge, edge, edge), "complex64", _BATCH)]


def _images_and_weights(edge: int, _: str) -> list[Argument]:
    weights = (programs.KEPT_MODES, programs.KEPT_MODES, 32, 32)
    return [Argument((8, edge, edge, 32), "float32", _WHOLE), Argument(weights, "complex64", _WHOLE)]


def _attention_inputs(tokens: int, platform: str) -> list[Argument]:
    width, dtype = (512, "float32") if platform == "cpu" else (2048, "bfloat16")
    weights = [Argument((*stack, width, width), dtype, _WHOLE, width**-0.5) for stack in ((3,), ())]
    return [Argument((4, tokens, width), dtype, _SEQUENCE), *weights]


def _expert_inputs(tokens: int, platform: str) -> list[Argument]:
    width, dtype = (256, "float32") if platform == "cpu" else (2048, "bfloat16")
    weights = Argument((16, width, width), dtype, _SLABS, width**-0.5)
    return [Argument((16, tokens, width), dtype, _SEQUENCE), weights, weights]


def _on_pencils(name: str, summary: str, program: Callable, arguments: Arguments, **fields: Any) -> Workload:
    return Workload(name, summary, program, arguments, grid=(4, 2), output=_PENCILS, size_step=4, **fields)


def _on_slabs(name: str, summary: str, program: Callable, arguments: Arguments, **fields: Any) -> Workload:
    return Workload(name, summary, program, arguments, grid=(8, 1), size_step=8, **fields)


def _on_one_device(name: str, summary: str, program: Callable, *dtypes: str) -> Workload:
    return Workload(name, summary, program, _cubes(_WHOLE, *dtypes), gpu_size=512)


_COMPLEX, _REAL = _cubes(_PENCILS, "complex64"), _cubes(_PENCILS, "float32")
_THREE_COMPLEX, _COMPLEX_SLABS = _cubes(_PENCILS, *["complex64"] * 3), _cubes(_SLABS, "complex64")
_INVERSE = _on_pencils("pencil_ifft", "inverse 3-D FFT with two exchanges", pencils.inverse, _COMPLEX)
_FORCES = _on_pencils("jaxdecomp_forces", "Poisson solve and gradient with jaxDecomp", programs.jaxdecomp_forces, _REAL)
_LAYER = Workload("fourier_layer", "Fourier neural operator layer", programs.fourier_layer, _images_and_weights)
_ULYSSES = _on_slabs("ulysses", "sequence-parallel attention (size: tokens)", programs.ulysses, _attention_inputs)
_EXPERTS = _on_slabs("experts", "mixture-of-experts layer (size: tokens per expert)", programs.experts, _expert_inputs)

CORE = (
    replace(_INVERSE, gpu_size=2048),
    _on_pencils("pencil_fft", "forward 3-D FFT with two exchanges", pencils.forward, _COMPLEX, gpu_size=2048),
    _on_slabs("sharded_fftn", "jnp.fft.fftn of a sharded array", programs.sharded_fftn, _COMPLEX_SLABS),
    replace(_FORCES, output=None, needs="jaxdecomp"),
    _on_pencils("divergence", "sum of three spectral derivatives", pencils.divergence, _THREE_COMPLEX),
    _on_pencils("round_trip", "exchange, pointwise ops, exchange back", programs.round_trip, _REAL),
    _on_pencils("exchange_then_sum", "exchange, then a sum over another axis", programs.exchange_then_sum, _REAL),
    _on_one_device("ifft_by_axis", "three 1-D inverse FFTs", programs.ifft_by_axis, "complex64"),
    _on_one_device("real_filter", "real data through complex FFTs", programs.real_filter, "float32", "float32"),
    replace(_LAYER, gpu_size=256, least_size=2 * programs.KEPT_MODES),
    _on_one_device("newton_loop", "eight pointwise steps in fori_loop", programs.newton_loop, "float32"),
    replace(_ULYSSES, output=_SEQUENCE, cpu_size=512, gpu_size=4096),
    replace(_EXPERTS, output=_SEQUENCE, cpu_size=4096, gpu_size=16384),
)


def _spelling(suffix: str, summary: str, **changes: Any) -> Workload:
    return replace(_INVERSE, name=f"pencil_{suffix}", summary=f"pencil_ifft {summary}", **changes)


VARIANTS = (
    _on_slabs(
        "pencil_slabs",
        "pencil_ifft on slabs, with one exchange",
        pencils.inverse_of_slabs,
        _COMPLEX_SLABS,
        output=_SLABS,
    ),
    _spelling("3x2", "on a 3×2 grid", grid=(3, 2), cpu_size=240, gpu_size=960, size_step=6),
    _spelling("box", "of a box with sides 1:2:3", arguments=_box(2, 4, 6), size_step=8),
    _spelling("c128", "in complex128", arguments=_cubes(_PENCILS, "complex128"), cpu_size=192),
    _spelling("axis", "with axis= in place of transposes", program=pencils.inverse_without_transposes, output=_BATCH),
    _spelling(
        "axis_box",
        "with axis=, of a 3:4:5 box on a 3×2 grid",
        program=pencils.inverse_without_transposes,
        output=_BATCH,
        arguments=_box(3, 4, 5),
        grid=(3, 2),
        cpu_size=240,
        gpu_size=960,
        size_step=24,
    ),
    _spelling("batch", "with a batch axis of 3", arguments=_batch_of_cubes, output=_BATCH, cpu_size=192),
    _spelling(
        "scan", "inside scan", program=pencils.inverse_in_scan, arguments=_batch_of_cubes, output=_BATCH, cpu_size=192
    ),
    _spelling("grad", "under grad", program=pencils.gradient_of_power),
    _on_one_device("complex_sum", "sum over a complex pointwise chain", programs.complex_sum, "complex64", "float32"),
)

GROUPS: dict[str, Sequence[Workload]] = {
    "core": CORE,
    "variants": VARIANTS,
    "libraries": LIBRARIES,
    "sharded": SHARDED,
    "steps": STEPS,
    "stencils": STENCILS,
    "ladder": LADDER,
}
WORKLOADS = {workload.name: workload for group in GROUPS.values() for workload in group}
DEFAULT_GROUPS = ("core", "variants")
OVERHEADS = {
    "cost": "time and memory in hlotool's own passes, on a transformer's gradient",
    "calls": "the cost of one call, with one array and with a tree of 500",
    "warm_start": "time to the first result in a fresh process, with warm disk caches",
    "small_programs": "a script that compiles 300 small programs, under python and under hlotool run",
    "transforms": "FFTs on one core, beside FFTW, MKL and ducc0 if they are installed",
}


def uses_libraries(workloads: Sequence[Workload]) -> bool:
    return any(workload in LIBRARIES for workload in workloads)


def select(names: Sequence[str]) -> tuple[list[Workload], list[str]]:
    """The workloads and the overhead benchmarks that these names ask for. No names ask for the default groups."""
    workloads: dict[str, Workload] = {}
    for name in names or DEFAULT_GROUPS:
        if name in WORKLOADS or name in GROUPS:
            workloads |= {workload.name: workload for workload in GROUPS.get(name) or [WORKLOADS[name]]}
        elif name not in OVERHEADS:
            close = difflib.get_close_matches(name, [*WORKLOADS, *GROUPS, *OVERHEADS], n=1)
            guess = f" Did you mean {close[0]}?" if close else ""
            raise HlotoolError(f"unknown workload {name!r}.{guess} `hlotool bench --list` names them all.")
    return list(workloads.values()), [name for name in OVERHEADS if name in names]
