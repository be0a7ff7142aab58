"""Small questions about MLIR operations."""

import re
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import TypeVar

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy, stablehlo

_T = TypeVar("_T")
_DONATION_MARKS = ("tf.aliasing_output", "jax.buffer_donor")
_INSTALLED = re.compile(r".*(?:site|dist)-packages[/\\]")
_JAX = re.compile(r"-packages[/\\]jax(?:lib)?[/\\]|[/\\]jax[/\\]_src[/\\]")
CALLEE_ROLES = {"func.call": "callee", "stablehlo.composite": "decomposition"}


def name_of(operation: ir.OpView) -> str:
    return operation.operation.name  # on a function, `.name` is its symbol


def attributes_of(operation: ir.OpView) -> dict[str, ir.Attribute]:
    """All but a constant's value: the bindings cannot hand a complex one to Python."""
    attributes = operation.attributes
    named = (attributes[index] for index in range(len(attributes)))
    return {entry.name: entry.attr for entry in named if entry.name != "value" or not is_constant(operation)}


def is_constant(operation: ir.OpView) -> bool:
    return name_of(operation).endswith(".constant")


def nested(operation: ir.OpView) -> Iterator[ir.OpView]:
    """Every op inside this one, at any depth."""
    for region in operation.regions:
        for block in region.blocks:
            for inner in block.operations:
                yield inner
                yield from nested(inner)


def symbols(module: ir.Module, op_name: str) -> dict[str, ir.OpView]:
    return {op.attributes["sym_name"].value: op for op in module.body.operations if name_of(op) == op_name}


def per_function(module: ir.Module, summarize: Callable[[ir.OpView], _T], if_recursive: _T) -> Callable[[str], _T]:
    """Gives a function's summary by its name, and computes each once. A recursive call finds `if_recursive`."""
    functions, known = symbols(module, "func.func"), dict[str, _T]()

    def summary(name: str) -> _T:
        if name not in known:
            known[name] = if_recursive
            known[name] = summarize(functions[name])
        return known[name]

    return summary


def module_name(module: ir.Module) -> str:
    name = attributes_of(module.operation).get("sym_name")
    return "module" if name is None else name.value


def entry_function(module: ir.Module) -> ir.OpView | None:
    return symbols(module, "func.func").get("main")


def call_target(operation: ir.OpView) -> str | None:
    is_custom = name_of(operation) == "stablehlo.custom_call"
    return operation.attributes["call_target_name"].value if is_custom else None


def declares_side_effect(operation: ir.OpView) -> bool:
    return "has_side_effect" in operation.attributes and operation.attributes["has_side_effect"].value


def device_counts(module: ir.Module) -> tuple[int, int]:
    """The module's replicas and partitions."""
    attributes = attributes_of(module.operation)
    replicas, partitions = (attributes.get(f"mhlo.num_{kind}") for kind in ("replicas", "partitions"))
    largest = max((prod(mesh_axes(mesh).values()) for mesh in symbols(module, "sdy.mesh").values()), default=1)
    return 1 if replicas is None else replicas.value, largest if partitions is None else partitions.value


def mesh_axes(mesh: ir.OpView) -> dict[str, int]:
    axes = (sdy.MeshAxisAttr(axis) for axis in sdy.MeshAttr(mesh.attributes["mesh"]).axes)
    return {axis.name: axis.size for axis in axes}


def source_line(location: ir.Location | None) -> str:
    """Where an op was written, as `source_of` words it."""
    frames = re.findall(r'"([^"]+)":(\d+):\d+', str(location or ""))
    source = source_of([f"{file}:{line}" for file, line in frames]).encode()
    if b"\\" in source:  # MLIR prints bytes outside ASCII as \XX
        source = re.sub(rb"\\(\\|[0-9A-F]{2})", lambda m: m[1] if m[1] == b"\\" else bytes([int(m[1], 16)]), source)
    return source.decode(errors="replace")


def source_of(frames: Sequence[str]) -> str:
    """From `file:line`s, innermost first: the user's nearest, and the innermost of a library that it called.

    Without a frame of the user's it is the library's alone, and JAX's only if there is no other.
    """
    others = [frame for frame in frames if not _JAX.search(frame)] or frames
    if not others:
        return ""
    caller = next((frame for frame in others if not _INSTALLED.match(frame)), others[0])
    return caller if caller == others[0] else f"{caller} → {_INSTALLED.sub('', others[0])}"


def donated_arguments(function: ir.OpView) -> frozenset[int]:
    signature = attributes_of(function).get("arg_attrs", ())
    return frozenset(index for index, notes in enumerate(signature) if any(mark in notes for mark in _DONATION_MARKS))


def replace_by_zeros(operation: ir.OpView) -> None:
    """For an op with one result, of any element type."""
    shaped = operation.results[0].type
    with operation.context, operation.location, ir.InsertionPoint(operation):
        byte = ir.IntegerType.get_signless(8)
        tensor, zero = ir.RankedTensorType.get(shaped.shape, byte), ir.IntegerAttr.get(byte, 0)
        converted = stablehlo.convert(shaped, stablehlo.constant(ir.DenseElementsAttr.get_splat(tensor, zero)))
    operation.results[0].replace_all_uses_with(converted)
    operation.operation.erase()


def emptied(module: ir.Module) -> ir.Module:
    """A module with the same attributes and no ops, at the current location."""
    empty = ir.Module.create()
    for name, attribute in attributes_of(module.operation).items():
        empty.operation.attributes[name] = attribute
    return empty


def copy_of(module: ir.Module) -> ir.Module:
    with module.context, module.operation.location:
        duplicate = emptied(module)
        with ir.InsertionPoint(duplicate.body):
            for operation in module.body.operations:
                operation.operation.clone()
    return duplicate
