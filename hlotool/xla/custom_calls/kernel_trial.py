"""Runs one generated kernel alone on a device, and XLA's own FFT beside it.

The kernel is the very one that the program calls, on buffers of full size. Only a sample of its rows comes to the host.
"""

import timeit
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

from hlotool.errors import Declined, HlotoolError
from hlotool.kernels import calls, reference
from hlotool.kernels.description import Array, Kernel
from hlotool.kernels.ops import Dft, Map, Op, Take
from hlotool.kernels.scalars import SCALARS
from hlotool.kernels.stencils.description import Stencil
from hlotool.target import Target
from hlotool.xla.compiling.compiler import ModuleCompiler, new_context
from hlotool.xla.compiling.executable import Executable
from hlotool.xla.execution import profiler
from hlotool.xla.hlo import parser

TIMED_BYTES = 256 << 20  # of XLA's FFT at most, and of a burst of calls. It is more than any cache holds

_SAMPLED_POINTS = 1 << 20
_SHORTEST_BURST, _LONGEST_BURST = 3, 20
_TOLERANCES = {"f64": 1e-11, "f32": 1e-4, "f16": 2e-3, "bf16": 2e-2}  # of a row, in the 2-norm
_FLIPPED_ROWS = 0.01  # rounding can flip a comparison


class _Range(NamedTuple):
    """Of the noise. Reals are positive, so that roots stay finite."""

    mean_real: float
    least_integer: int


_USUAL_RANGE = _Range(mean_real=1, least_integer=0)
_NARROW_RANGE = _Range(mean_real=0.25, least_integer=1)  # for what takes the root of 1 - x, or divides by an index


@dataclass(frozen=True)
class Finding:
    is_right: bool
    error: float  # of its worst row
    seconds: float
    cost: float  # its time for each byte that it moves, where XLA's FFT takes 1


@cache
def tried(kernel: Kernel, device: Any) -> Finding:
    with jax.core.eval_context(), jax.set_mesh(None), jax.transfer_guard("allow"), jax.enable_x64():
        return _Trial(kernel, device).finding()


class _Trial:
    def __init__(self, kernel: Kernel, device: Any) -> None:
        self._kernel, self._device, self._compiler = kernel, device, ModuleCompiler(Target.of([device]))
        self._rows = reference.independent_rows(kernel)

    def finding(self) -> Finding:
        library_speed, executable = self._library_speed(), self._compiler.compile(calling(self._kernel))
        for values in (_USUAL_RANGE, _NARROW_RANGE):
            if found := self._on_noise(executable, library_speed, values):
                return found
        raise Declined(f"the kernel for {self._kernel} gives mostly NaN on noise, which proves nothing")

    def _on_noise(self, executable: Executable, library_speed: float, values: _Range) -> Finding | None:
        kernel, aliases = self._kernel, calls.aliased_buffers(self._kernel)
        buffers = enumerate(calls.buffers(kernel)[0])
        operands = [self._noise((x.size,), reference.dtype_of(x), seed, values) for seed, x in buffers]

        def read(buffers: Sequence[jax.Array], array: int, offsets: np.ndarray) -> np.ndarray:
            return self._taken([buffers[place] for place in kernel.buffers_of(array)], offsets)

        def call() -> list[jax.Array]:
            results = [result for (result,) in executable(*operands)]
            for new, old in aliases.items():
                operands[old] = results[new]
            return results

        wanted = reference.written(kernel, self._sampled_rows(), partial(read, operands), self._fft)
        wanted = [each for each in wanted if each.values.size]  # a sample may miss a face
        if any(np.isfinite(each.values).mean() < 0.5 for each in wanted):
            return None
        results, flips = call(), _FLIPPED_ROWS * _may_flip(kernel)
        errors = [_row_errors(values, read(results, array, offsets)) for array, offsets, values in wanted]
        rounded = [element for op, element in zip(kernel.ops, kernel.elements, strict=True) if _is_from_library(op)]
        least = max(_TOLERANCES[element] for element in (kernel.precision, *rounded))
        allowed = [max(least, _TOLERANCES.get(kernel.arrays[x.array].element, 0)) for x in wanted]
        is_right = all(np.mean(found > most) <= flips for found, most in zip(errors, allowed, strict=True))
        moved = sum(size for _, size in kernel.touches())
        seconds = _seconds(call, executable, moved)
        return Finding(is_right, float(max(map(np.max, errors), default=0)), seconds, library_speed * seconds / moved)

    def _sampled_rows(self) -> np.ndarray:
        """Some of the first and the last, and others from anywhere."""
        count = max(_SAMPLED_POINTS * self._rows // self._kernel.points // len(self._kernel.accesses), 4)
        if count >= self._rows:
            return np.arange(self._rows)
        ends = np.arange(-(count // 4), count // 4) % self._rows
        return np.concatenate([ends, np.random.default_rng(0).integers(self._rows, size=count // 2)])

    def _library_speed(self) -> float:
        """In bytes read and written each second, for a forward transform, which needs no pass to scale it.

        A kernel with no transform is compared with a pointwise op.
        """
        if not self._kernel.transforms:
            x = self._noise(
                (min(sum(size for _, size in self._kernel.touches()) // 2, TIMED_BYTES) // 4,), np.dtype("f4"), 0
            )
            negate = self._compiled(lax.neg, x)
            return 2 * x.nbytes / _seconds(partial(negate, x), negate, 2 * x.nbytes)
        length, kind = max((dft.length, dft.type) for dft in self._kernel.transforms)
        dtype = np.dtype(self._kernel.precision.replace("f", "float"))
        dtype = dtype if "R" in kind else np.result_type(dtype, np.complex64)
        rows = self._noise((min(prod(self._kernel.batch), TIMED_BYTES // (length * dtype.itemsize)), length), dtype, 0)
        transform = self._compiled(_transform(kind.removeprefix("I"), length), rows)
        return 2 * rows.nbytes / _seconds(partial(transform, rows), transform, 2 * rows.nbytes)

    def _fft(self, dft: Dft, rows: np.ndarray) -> np.ndarray:
        kind, length = dft.type, dft.length
        if kind == "IRFFT":  # cuFFT may read these
            rows = np.where(2 * np.arange(rows.shape[1]) % length == 0, rows.real, rows)
        rows = rows if kind == "RFFT" else rows.astype(np.result_type(rows, np.complex64))
        return np.asarray(self._run(_transform(kind, length), rows)) * (length if kind.startswith("I") else 1)

    def _noise(self, shape: tuple[int, ...], dtype: np.dtype, seed: int, values: _Range = _USUAL_RANGE) -> jax.Array:
        """A hash of each index, which needs no scratch."""

        def make(seed: jax.Array) -> jax.Array:
            bits = lax.iota(np.uint64, prod(shape)).reshape(shape) + seed
            for _ in range(2):
                bits = (bits ^ bits >> 29) * np.uint64(0x9E3779B97F4A7C15)
            if dtype.kind in "biu":
                return ((bits >> 62) + (values.least_integer if dtype.kind == "i" else 0)).astype(dtype)
            real, imaginary = ((bits >> shift & 0xFFFFFF).astype(np.float32) / 2**24 for shift in (40, 16))
            positive = (real + 0.5) * values.mean_real
            return (lax.complex(real - 0.5, imaginary - 0.5) if dtype.kind == "c" else positive).astype(dtype)

        return self._run(make, np.uint64((seed + 1) << 44))

    def _taken(self, buffers: Sequence[jax.Array], offsets: np.ndarray) -> np.ndarray:
        """As if the buffers lay end to end."""
        owners, places = np.divmod(offsets, buffers[0].size)
        take = self._compiled(lambda array, places: array[places], buffers[0], places := self._placed(places))
        found = np.stack([np.asarray(take(buffer, places)[0][0]) for buffer in buffers])
        return np.take_along_axis(found, owners[None], 0)[0]

    def _run(self, function: Callable[..., jax.Array], argument: Any) -> jax.Array:
        return self._compiled(function, argument := self._placed(argument))(argument)[0][0]

    def _compiled(self, function: Callable[..., jax.Array], *arguments: jax.Array) -> Executable:
        """Past `enable()`, which would rewrite it."""
        return self._compiler.compile(jax.jit(function).lower(*arguments).compiler_ir())

    def _placed(self, array: Any) -> jax.Array:
        return jax.device_put(array, self._device)


def _transform(kind: str, length: int) -> Callable[[jax.Array], jax.Array]:
    return lambda rows: lax.fft(rows, getattr(lax.FftType, kind), (length,))


def calling(kernel: Kernel, devices: int = 1) -> ir.Module:
    """A module that does nothing else. `devices` share the cores."""

    def typed(buffers: list[Array]) -> list[ir.Type]:
        return [ir.RankedTensorType.get((x.size,), mlir.dtype_to_ir_type(reference.dtype_of(x))) for x in buffers]

    with new_context(), ir.Location.unknown():
        module, (operands, results) = ir.Module.create(), map(typed, calls.buffers(kernel))
        module.operation.attributes["sym_name"] = ir.StringAttr.get(kernel.name)
        main = func.FuncOp("main", (operands, results), ip=ir.InsertionPoint(module.body))
        donations = {
            old: {"tf.aliasing_output": ir.IntegerAttr.get(ir.IntegerType.get_signless(32), new)}
            for new, old in calls.aliased_buffers(kernel).items()
        }
        main.arg_attrs = [ir.DictAttr.get(donations.get(place, {})) for place in range(len(operands))]
        with ir.InsertionPoint(main.add_entry_block()):
            func.ReturnOp(calls.write(kernel, devices, main.arguments, results).results)
        calls.declare(module, [kernel])
    return module


def _is_from_library(op: Op) -> bool:
    return isinstance(op, Map) and bool(SCALARS[op.function].library)


def _may_flip(kernel: Kernel) -> bool:
    """Whether a comparison or an integer depends on how a transform or a library function rounds.

    A stencil's points are judged one by one, so a divisor that nearly cancels counts too.
    """
    rounds: list[bool] = []
    for op in kernel.ops:
        rounds.append(isinstance(op, Take) or _is_from_library(op) or any(rounds[operand] for operand in op.operands))
    divisors = (op.operands[1] for op in kernel.ops if isinstance(op, Map) and op.function == "divide")
    if isinstance(kernel, Stencil) and any(rounds[divisor] for divisor in divisors):
        return True
    return any(does and "i" in element for does, element in zip(rounds, kernel.elements, strict=True))


def _row_errors(wanted: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Relative to the row, or to a usual one if that is larger. What should not be finite may be any such value."""
    wanted, found = wanted.astype(complex), found.astype(complex)
    is_finite = np.isfinite(wanted)
    with np.errstate(all="ignore"):
        differences = np.where(is_finite, found - wanted, np.where(np.isfinite(found), np.inf, 0))
        errors, sizes = (np.linalg.norm(x, axis=1) for x in (differences, np.where(is_finite, wanted, 0)))
        usual = np.median(sizes[sizes > 0]) if sizes.any() else 1e-300  # a mask may clear most points of a stencil
        return np.nan_to_num(errors / np.maximum(sizes, usual), nan=np.inf, posinf=np.inf)


def _seconds(call: Callable[[], object], executable: Executable, moved_bytes: int) -> float:
    """Of one call, by the device's own clock. The host's would add the same dispatch to short and long calls."""
    burst = int(np.clip(TIMED_BYTES // moved_bytes, _SHORTEST_BURST, _LONGEST_BURST))

    def run() -> None:
        for _ in range(burst - 1):
            call()
        jax.block_until_ready(call())

    jax.block_until_ready(call())
    with suppress(HlotoolError):  # the user's own trace is running
        if spent := sum(profiler.seconds_by_instruction(run, parser.parse(executable.as_text())).values()):
            return spent / burst
    return timeit.timeit(run, number=1) / burst
