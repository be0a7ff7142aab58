"""Compiles and optimizes modules from files, with no JAX program behind them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxlib.mlir import ir

from hlotool.building import outcome
from hlotool.building.program import Program
from hlotool.driver import partitioning
from hlotool.driver.cost import Candidate
from hlotool.driver.outcome import Outcome
from hlotool.errors import HlotoolError, first_line
from hlotool.files import content, limits, loading
from hlotool.files.loading import Loaded
from hlotool.ir import query
from hlotool.settings import Settings
from hlotool.target import Target
from hlotool.xla.compiling.compiler import ModuleCompiler
from hlotool.xla.devices import targets


@dataclass(frozen=True)
class Uncompiled:
    """A valid module that XLA cannot compile here. It passes through untouched."""

    reason: str


def open_file(path: Path, target_name: str | None, entry: str | None = None) -> tuple[Loaded, ModuleCompiler]:
    source = loading.load(path, entry)
    return source, compilers_for([source], target_name)[0]


def compilers_for(sources: Sequence[Loaded], target_name: str | None) -> list[ModuleCompiler]:
    """All on one platform. JAX fixes its number of CPU devices when it is first asked for any."""
    counts = [query.device_counts(source.module) for source in sources]
    for source, (replicas, partitions) in zip(sources, counts, strict=True):
        if partitioning.has_partitioning_callback(source.module):
            raise HlotoolError(
                f"{source.name} calls a partitioning rule written in Python (custom_partitioning, as jaxDecomp uses), "
                "which ended with the process that saved the file. In that program, save it already partitioned:\n"
                f"  {content.HOW_TO_SAVE}"
            )
        if min(replicas, partitions) < 1 or replicas * partitions > limits.DEVICES:
            raise HlotoolError(
                f"{source.name} asks for {replicas} × {partitions} devices. The limits are 1 and {limits.DEVICES}."
            )
    devices = targets.by_name(target_name, max(replicas * partitions for replicas, partitions in counts)).devices
    return [ModuleCompiler(Target.of(devices[: count[0] * count[1]]), count[0]) for count in counts]


def optimize(source: Loaded, compiler: ModuleCompiler, settings: Settings) -> Outcome | Uncompiled:
    try:
        return outcome.build(Program(source.module, compiler, settings))
    except RuntimeError as error:
        return _refused(source, compiler, error)


def compile_original(source: Loaded, compiler: ModuleCompiler) -> Candidate | Uncompiled:
    try:
        return Candidate(source.module, compiler.compile(source.module), compiler.target)
    except RuntimeError as error:
        return _refused(source, compiler, error)


def _refused(source: Loaded, compiler: ModuleCompiler, error: RuntimeError) -> Uncompiled:
    """Turns XLA's refusal into the reason to pass a module through, or else into an error."""
    if reason := _dynamic_shape(source.module) or _unknown_call(source.module, str(error)):
        return Uncompiled(reason)
    description = compiler.target.description
    raise HlotoolError(f"XLA cannot compile {source.name} for {description}: {first_line(error)}") from None


def _dynamic_shape(module: ir.Module) -> str | None:
    for op in query.nested(module.operation):
        arguments = (argument for region in op.regions for block in region for argument in block.arguments)
        for value in (*arguments, *op.results):
            if isinstance(value.type, ir.ShapedType) and not value.type.has_static_shape:
                return f"XLA cannot compile its dynamic shapes, such as {value.type}{_at(op)}"
    return None


def _unknown_call(module: ir.Module, message: str) -> str | None:
    if "registered" in message or "not found" in message.lower():
        for op in query.nested(module.operation):
            if (target := query.call_target(op)) and target in message:
                return f"XLA has no handler here for the custom call @{target}{_at(op)}"
    return None


def _at(op: ir.OpView) -> str:
    source = query.source_line(op.location)
    return f" at {source}" if source else ""
