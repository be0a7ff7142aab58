"""Saves what it takes to see a fault of hlotool's again, away from the program that met it."""

import contextlib
import platform
import tempfile
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

from jaxlib.mlir import ir

import hlotool
from hlotool.driver.shrinking import shrunk
from hlotool.ir import Graph, query
from hlotool.ir.emit import emit
from hlotool.ir.lift import lift
from hlotool.rewrite.common.log import ON, slug
from hlotool.rewrite.passes import GENERATING
from hlotool.settings import Settings
from hlotool.target import Target
from hlotool.xla.devices import environment

_SHRINKING_SECONDS = 5.0
_LARGEST_CONSTANT, _LARGEST_INDICES = 16, 4096  # elements


@dataclass(frozen=True)
class Fault:
    reason: str
    module: ir.Module  # what the step that failed was given
    error: Exception | None = None
    pins: Mapping[str, str] = field(default_factory=dict)
    again: Callable[[ir.Module], object] | None = None  # repeats that step on another module, without compiling


def save(fault: Fault, target: Target, settings: Settings) -> Path | None:
    """Gives the folder, which only its owner can read. None if it cannot be written."""
    try:
        module = fault.module
        with contextlib.suppress(Exception):  # shrinking runs the code that has just failed
            module = _smallest(fault)
        text = _without_large_constants(module).operation.get_asm(enable_debug_info=False)
        folder = Path(tempfile.mkdtemp(prefix="hlotool-reproducer-"))
        (folder / "module.mlir").write_text(text, encoding="utf-8")
        (folder / "README.txt").write_text(_description(fault, target, settings), encoding="utf-8")
    except OSError:
        return None
    return folder


def _smallest(fault: Fault) -> ir.Module:
    def shows_fault(graph: Graph) -> bool:
        try:
            assert fault.again is not None
            fault.again(emit(graph, fault.module))
        except Exception as error:
            return _origin(error) == _origin(fault.error)
        return False

    with fault.module.context:
        graph = lift(fault.module) if fault.again else None
        if graph is None or not shows_fault(graph):
            return fault.module
        return emit(shrunk(graph, shows_fault, _SHRINKING_SECONDS), fault.module)


def _origin(error: Exception | None) -> object:
    frames = traceback.extract_tb(error.__traceback__) if error else []
    return type(error), [(frame.filename, frame.lineno) for frame in frames[-1:]]


def _without_large_constants(module: ir.Module) -> ir.Module:
    """Arrays that a function closes over are the user's own. They become zeros."""
    module = query.copy_of(module)
    for constant in list(filter(query.is_constant, query.nested(module.operation))):
        shaped = constant.results[0].type
        if isinstance(shaped, ir.RankedTensorType) and prod(shaped.shape) > _largest_kept(shaped):
            query.replace_by_zeros(constant)
    return module


def _largest_kept(shaped: ir.RankedTensorType) -> int:
    """Rewrites depend on tables of indices."""
    return _LARGEST_INDICES if isinstance(shaped.element_type, ir.IntegerType) else _LARGEST_CONSTANT


def _description(fault: Fault, target: Target, settings: Settings) -> str:
    flags = " --exact" * settings.exact + " --overlap" * settings.overlap
    flags += " --kernels" * (settings.kernels or any(fault.pins.get(slug(name)) == ON for name in GENERATING))
    flags += "".join(f" --only {slug(name)}" for name in sorted(settings.only or ()))
    lines = [
        fault.reason,
        "",
        f"To repeat it: HLOTOOL_STRICT=1 hlotool optimize module.mlir --target {target.platform}{flags}",
        "The module may have lost ops and large constants, so it computes something else than the program did.",
        "",
        f"hlotool {hlotool.__version__}, {environment.job_parts()['JAX']}, Python {platform.python_version()}",
        f"Devices: {target.description}. Cache for tiles: {target.cache_bytes}",
        *(f"Pinned: {site} = {tactic}" for site, tactic in fault.pins.items()),
        "",
        *(traceback.format_exception(fault.error) if fault.error else ()),
    ]
    return "\n".join(line.rstrip("\n") for line in lines)
