"""What a module's results are held to. Making these runs plain XLA."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxlib.mlir import ir

from checks.modules import self_checking
from checks.modules.comparisons import mismatch
from checks.modules.verdict import Skipped
from hlotool.driver.cost import Candidate
from hlotool.driver.verification import deviation
from hlotool.files import verifying
from hlotool.files.loading import Loaded
from hlotool.xla.compiling.compiler import ModuleCompiler
from hlotool.xla.execution import running


@dataclass(frozen=True)
class Reference:
    name: str
    module: ir.Module
    mismatch: Callable[[Candidate], str | None]
    note: str = ""


def references(loaded: Loaded, compiler: ModuleCompiler, seed: int) -> list[Reference]:
    if not (checks := self_checking.checks_in(loaded.module)):
        return [_on_seeded_inputs(loaded, seed)]
    written = self_checking.as_written(loaded.module)
    results = _run(written, compiler, [])
    expected, data = results[1 : 2 * len(checks) : 2], results[2 * len(checks) :]
    found = [_expecting("as written", written, compiler, [], checks, expected)]
    if fed := self_checking.with_arguments(loaded.module):
        found.append(_expecting("with its data as arguments", fed, compiler, data, checks, expected))
    return found


def _on_seeded_inputs(loaded: Loaded, seed: int) -> Reference:
    def against_plain(module: ir.Module) -> str | None:
        results = verifying.verify(loaded, replace(loaded, module=module), "cpu", seed, None)
        return _first([_too_far(result.deviation, result.tolerance) for result in results])

    if difference := against_plain(loaded.module):
        raise Skipped("plain XLA gives another result each time", difference)
    return Reference("on seeded inputs, against plain XLA", loaded.module, lambda x: against_plain(x.module))


def _expecting(
    form: str,
    module: ir.Module,
    compiler: ModuleCompiler,
    arguments: Sequence[np.ndarray],
    checks: Sequence[str],
    expected: Sequence[np.ndarray],
) -> Reference:
    def actual(module: ir.Module) -> list[np.ndarray]:
        return _run(module, compiler, arguments)[: 2 * len(checks) : 2]

    def against_expected(candidate: Candidate) -> str | None:
        return _first(list(map(mismatch, checks, actual(candidate.module), expected)))

    def against_plain(candidate: Candidate) -> str | None:
        pairs = zip(plain, actual(candidate.module), strict=True)
        return _first([_too_far(deviation.between(*pair), deviation.usual_tolerance(pair[0].dtype)) for pair in pairs])

    plain = actual(module)
    if missed := _first(list(map(mismatch, checks, plain, expected))):
        name = f"{form}, against plain XLA, which misses the expected value"
        return Reference(name, module, against_plain, f"{name}: {missed}")
    return Reference(f"{form}, against the expected value", module, against_expected)


def _run(module: ir.Module, compiler: ModuleCompiler, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
    return running.run(compiler.compile(module), compiler, arguments, self_checking.result_shapes(module))


def _too_far(found: deviation.Deviation, tolerance: float) -> str | None:
    return f"off by {found.largest:.3g} at {list(found.at)}" if found.relative > tolerance else None


def _first(differences: Sequence[str | None]) -> str | None:
    return next((f"result {index}: {text}" for index, text in enumerate(differences) if text), None)
