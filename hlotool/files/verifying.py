"""`hlotool verify`: runs two modules from files on seeded random inputs."""

import re
from dataclasses import dataclass
from math import prod

import jax.numpy as jnp
import numpy as np
from jaxlib.mlir import ir

from hlotool.driver.verification import deviation, memory
from hlotool.driver.verification.deviation import Deviation
from hlotool.errors import HlotoolError, first_line
from hlotool.files import compiling
from hlotool.files.loading import Loaded
from hlotool.ir import ValueType, query, types
from hlotool.target import Target
from hlotool.xla.compiling.compiler import ModuleCompiler
from hlotool.xla.compiling.executable import Executable
from hlotool.xla.devices import gpus
from hlotool.xla.execution import running

_INTEGERS_BELOW = 8  # they may be indices or trip counts


@dataclass(frozen=True)
class Result:
    type: ValueType
    deviation: Deviation
    tolerance: float

    @property
    def agrees(self) -> bool:
        return self.deviation.relative <= self.tolerance


def verify(before: Loaded, after: Loaded, target_name: str | None, seed: int, tolerance: float | None) -> list[Result]:
    if target_name not in (None, "cpu", "gpu"):
        problem = "only compiles" if target_name in gpus.GPUS else "is unknown"
        raise HlotoolError(f"target {target_name} {problem}. To run the programs, use --target cpu or gpu.")
    inputs, outputs = _signature(before)
    replicas = query.device_counts(before.module)[0]
    if _signature(after) != (inputs, outputs) or query.device_counts(after.module)[0] != replicas:
        raise HlotoolError(
            f"{before.name} and {after.name} differ in their arguments, results or replicas, so they cannot be "
            "compared. `hlotool diff` shows how."
        )
    on_host = replicas * (sum(t.bytes for t in inputs) + 2 * sum(t.bytes for t in outputs))
    programs = []
    for source, compiler in zip((before, after), compiling.compilers_for([before, after], target_name), strict=True):
        # XLA can crash on compiling sizes that no machine holds, so the signature alone is checked first.
        signature = replicas * sum(t.bytes for t in (*inputs, *outputs))
        _check_fits(source.name, compiler.target, signature // len(compiler.target.devices), on_host)
        executable = _compiled(source, compiler)
        _check_fits(source.name, compiler.target, memory.of_one_call(executable), on_host)
        programs.append((source.name, executable, compiler))

    generator = np.random.default_rng(seed)
    arguments = [_random(generator, (replicas, *t.shape), _dtype(t, before)) for t in inputs]
    results = []
    for name, executable, compiler in programs:
        try:
            results.append(running.run(executable, compiler, arguments, [t.shape for t in outputs]))
        except (RuntimeError, ValueError) as error:
            raise HlotoolError(f"{name} failed to run: {first_line(error)}") from None
    return [
        Result(
            output,
            deviation.between(*(array if replicas > 1 else array[0, ...] for array in pair)),
            deviation.usual_tolerance(pair[0].dtype) if tolerance is None or not output.is_inexact else tolerance,
        )
        for output, *pair in zip(outputs, *results, strict=True)
    ]


def _signature(source: Loaded) -> tuple[list[ValueType], list[ValueType]]:
    main = query.entry_function(source.module)
    assert main is not None
    function = main.attributes["function_type"].value

    def plain(mlir_type: ir.Type) -> ValueType:
        if not (found := types.from_mlir(mlir_type)).element:
            raise HlotoolError(
                f"{source.name} takes or returns {mlir_type}. Only arrays of static shape can be verified."
            )
        return found

    return [plain(t) for t in function.inputs], [plain(t) for t in function.results]


def _compiled(source: Loaded, compiler: ModuleCompiler) -> Executable:
    targets = (query.call_target(op) or "" for op in query.nested(source.module.operation))
    if any(re.match(r"xla_(ffi_)?(partitioned_)?python_\w+_callback", target) for target in targets):
        raise HlotoolError(
            f"{source.name} calls back into the Python process that saved it, so it cannot run from a file. "
            "In that program, use hlotool.jit(f, verify=True)."
        )
    original = compiling.compile_original(source, compiler)
    if isinstance(original, compiling.Uncompiled):
        raise HlotoolError(f"{source.name} cannot be run: {original.reason}.")
    return original.executable


def _check_fits(name: str, target: Target, per_device: int, on_host: int) -> None:
    if lack := memory.shortfall(target, per_device, on_host):
        raise HlotoolError(f"verifying {name} {lack}. Save the program at a smaller size, and verify that.")


def _dtype(value_type: ValueType, source: Loaded) -> np.dtype:
    with source.module.context, ir.Location.unknown():
        if (dtype := running.dtype_of(types.to_mlir(value_type))) is None:
            raise HlotoolError(f"arrays of {value_type.element} cannot be verified")
    return dtype


def _random(generator: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    if not jnp.issubdtype(dtype, jnp.inexact):
        return generator.integers(2 if dtype.kind == "b" else _INTEGERS_BELOW, size=shape, dtype=np.uint8).astype(dtype)
    parts = 2 if dtype.kind == "c" else 1
    values = generator.standard_normal(parts * prod(shape), np.float64 if dtype.itemsize == 8 * parts else np.float32)
    return (values.view(dtype) if parts == 2 else values.astype(dtype, copy=False)).reshape(shape)
