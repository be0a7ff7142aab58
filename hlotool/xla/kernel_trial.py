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
from hlotool.kernels.description import Access, Fourier, Kernel, Sweep
from hlotool.target import Target
from hlotool.xla import profiler
from hlotool.xla.compiler import ModuleCompiler, new_context
from hlotool.xla.executable import Executable
from hlotool.xla.hlo import parser

TIMED_BYTES = 256 << 20  # of XLA's FFT at most, and of a burst of calls. It is more than any cache holds

_SAMPLED_POINTS = 1 << 20
_SHORTEST_BURST, _LONGEST_BURST = 3, 20
_TOLERANCES = {"f32": 1e-4, "f64": 1e-11}  # of a row, in the 2-norm
_COMPARISONS = frozenset({"EQ", "NE", "LT", "LE", "GT", "GE"})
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
        self._rows = prod(kernel.batch)

    def finding(self) -> Finding:
        library_speed, executable = self._library_speed(), self._compiler.compile(_calling(self._kernel))
        for values in (_USUAL_RANGE, _NARROW_RANGE):
            if found := self._on_noise(executable, library_speed, values):
                return found
        raise Declined(f"the kernel for {self._kernel} gives mostly NaN on noise, which proves nothing")

    def _on_noise(self, executable: Executable, library_speed: float, values: _Range) -> Finding | None:
        kernel, store = self._kernel, self._kernel.store
        operands = [
            self._noise((x.buffer_size,), reference.dtype_of(x), i, values) for x in kernel.loads for i in x.buffers
        ]

        def read(load: int, offsets: np.ndarray) -> np.ndarray:
            return self._taken([operands[buffer] for buffer in kernel.loads[load].buffers], offsets)

        def call() -> list[jax.Array]:
            results = [result for (result,) in executable(*operands)][: len(store.buffers)]
            if kernel.overwritten is not None:
                operands[kernel.overwritten] = results[0]
            return results

        rows = self._sampled_rows()
        offsets, wanted = reference.offsets(kernel, store, rows, read), reference.stored(kernel, rows, read, self._fft)
        if np.isfinite(wanted).mean() < 0.5:
            return None
        errors = _row_errors(wanted, self._taken(call(), offsets))
        compares = any(map(_compares_results, kernel.sweeps))
        is_right = np.mean(errors > _TOLERANCES[min(kernel.precision, store.element)]) <= _FLIPPED_ROWS * compares
        moved = sum(map(kernel.touched_bytes, kernel.accesses))
        seconds = _seconds(call, executable, moved)
        return Finding(bool(is_right), float(errors.max()), seconds, library_speed * seconds / moved)

    def _sampled_rows(self) -> np.ndarray:
        """Some of the first and the last, and others from anywhere."""
        count = _SAMPLED_POINTS * self._rows // self._kernel.points
        if count >= self._rows:
            return np.arange(self._rows)
        ends = np.arange(-(count // 4), count // 4) % self._rows
        return np.concatenate([ends, np.random.default_rng(0).integers(self._rows, size=count // 2)])

    def _library_speed(self) -> float:
        """In bytes read and written each second, for a forward transform, which needs no pass to scale it."""
        kind, length = max(self._kernel.transforms, key=lambda fourier: fourier.length)
        dtype = np.dtype(self._kernel.precision.replace("f", "float"))
        dtype = dtype if "R" in kind else np.result_type(dtype, np.complex64)
        rows = self._noise((min(self._rows, TIMED_BYTES // (length * dtype.itemsize)), length), dtype, 0)
        transform = self._compiled(_transform(kind.removeprefix("I"), length), rows)
        return 2 * rows.nbytes / _seconds(partial(transform, rows), transform, 2 * rows.nbytes)

    def _fft(self, fourier: Fourier, rows: np.ndarray) -> np.ndarray:
        kind, length = fourier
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
            if dtype.kind in "bi":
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


def _calling(kernel: Kernel) -> ir.Module:
    def buffers(access: Access) -> list[ir.Type]:
        element = mlir.dtype_to_ir_type(reference.dtype_of(access))
        return [ir.RankedTensorType.get((access.buffer_size,), element)] * len(access.buffers)

    with new_context(), ir.Location.unknown():
        module, store = ir.Module.create(), kernel.store
        module.operation.attributes["sym_name"] = ir.StringAttr.get(kernel.name)
        spare = ir.RankedTensorType.get((store.buffer_size * store.item_bytes,), ir.IntegerType.get_unsigned(8))
        operands = [buffer for load in kernel.loads for buffer in buffers(load)]
        results = buffers(store) + [spare] * kernel.spares
        main = func.FuncOp("main", (operands, results), ip=ir.InsertionPoint(module.body))
        donation = {"tf.aliasing_output": ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 0)}
        main.arg_attrs = [ir.DictAttr.get(donation if i == kernel.overwritten else {}) for i in range(len(operands))]
        with ir.InsertionPoint(main.add_entry_block()):
            func.ReturnOp(calls.write(kernel, 1, main.arguments, results).results)
        calls.declare(module, [kernel])
    return module


def _compares_results(sweep: Sweep) -> bool:
    """Whether a comparison depends on a transform's rounding."""
    depends: list[bool] = []
    for step in sweep.steps:
        depends.append(step.op == "transformed" or any(depends[operand] for operand in step.operands))
    return any(does and step.op in _COMPARISONS for does, step in zip(depends, sweep.steps, strict=True))


def _row_errors(wanted: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Relative to the row, or to a usual one if that is larger. What should not be finite may be any such value."""
    is_finite = np.isfinite(wanted)
    with np.errstate(all="ignore"):
        differences = np.where(is_finite, found - wanted, np.where(np.isfinite(found), np.inf, 0))
        errors, sizes = (
            np.linalg.norm(x.astype(complex), axis=1) for x in (differences, np.where(is_finite, wanted, 0))
        )
        return np.nan_to_num(errors / np.maximum(sizes, np.median(sizes) or 1e-300), nan=np.inf, posinf=np.inf)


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
