"""Takes one device's program out of XLA, just after its partitioner has run."""

import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax.extend
import numpy as np
from jaxlib.mlir import ir

from hlotool.errors import Declined
from hlotool.ir.manual import Tiling
from hlotool.target import Target
from hlotool.xla.compiling import compiler
from hlotool.xla.compiling.compiler import ModuleCompiler
from hlotool.xla.compiling.executable import hlo_sharding
from hlotool.xla.hlo import parser, protobuf, replica_groups
from hlotool.xla.hlo.importing import COMPUTATIONS, MODULE
from hlotool.xla.hlo.protobuf import Field
from hlotool.xla.hlo.replica_groups import Rows

# Field numbers in xla/service/hlo.proto and xla/xla_data.proto.
_INSTRUCTIONS, _NAME, _REPLICA_IDS = 2, 1, 1
_LISTED_GROUPS = 49
_ANY_GROUPS = (_LISTED_GROUPS, 87, 92, 93)

_LEAST_FREE_BYTES = 64 << 10
_LOST_ON_IMPORT = {
    "control-predecessors=": "control dependencies",
    **dict.fromkeys(["annotate_device_placement", '"MoveToHost"', '"MoveToDevice"'], "memory placement"),
    **dict.fromkeys(["_xla_compute_type", "DEVICE_TYPE_HOST"], "compute placement"),
}


@dataclass(frozen=True)
class Partitioned:
    module: ir.Module  # `main` is one device's program
    groups: frozenset[tuple[str, Rows]]  # of each kind of collective, as XLA's own text has them
    arguments: tuple[Tiling, ...]
    results: tuple[Tiling, ...]


def partition(module: ir.Module, target: Target, options: Mapping[str, Any]) -> Partitioned:
    """Calls XLA directly, because a hit in JAX's compilation cache would dump nothing."""
    if not compiler.SEAM.works():
        raise Declined(f"jax {jax.__version__} does not give hlotool the partitioned program")
    with tempfile.TemporaryDirectory(prefix="hlotool-") as folder:
        dumping = {
            "xla_dump_to": folder,
            "xla_dump_hlo_module_re": ".*",
            "xla_dump_hlo_pass_re": "spmd-partitioning",
            "xla_dump_hlo_as_proto": True,
            "xla_dump_hlo_as_text": True,
            "xla_dump_compress_protos": False,
            # The executable is thrown away.
            "xla_backend_optimization_level": 0,
            "xla_gpu_autotune_level": 0,
            **(_with_whole_exchanges(options) if target.platform == "cpu" else {}),
        }
        executable = ModuleCompiler(target, options={**options, **dumping}).compile(module).xla
        text, proto = (_dump(Path(folder), suffix) for suffix in ("txt", "pb"))

    for mark, feature in _LOST_ON_IMPORT.items():
        if mark.encode() in text:
            raise Declined(f"its {feature} would not survive the import")
    groups, kinds = _groups_by_instruction(parser.parse(text.decode(errors="replace")))
    listed = _with_listed_groups(protobuf.first(proto, MODULE), groups)
    count = len(target.devices)
    return Partitioned(
        ir.Module.parse(jax.extend.mlir.hlo_to_stablehlo(listed), module.context),
        kinds,
        tuple(_tiling(sharding, count) for sharding in executable.get_parameter_shardings() or ()),
        tuple(_tiling(sharding, count) for sharding in executable.get_output_shardings() or ()),
    )


def _with_whole_exchanges(options: Mapping[str, Any]) -> dict[str, str]:
    """Skips the pass that splits each exchange into a kernel for every peer. It runs after the partitioner."""
    name = "xla_disable_hlo_passes"
    by_flags = getattr(jax.extend.backend.get_compile_options(1, 1).executable_build_options.debug_options, name)
    return {name: ",".join(filter(None, [options.get(name, by_flags), "all_to_all_decomposer"]))}


def _dump(folder: Path, suffix: str) -> bytes:
    if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:  # XLA only logs that, and leaves its files cut short
        raise OSError(f"the temporary folder {folder.parent} is full. Free some space, or set TMPDIR")
    found = list(folder.rglob(f"*.after_spmd-partitioning.*.{suffix}"))
    if len(found) != 1:
        raise Declined(f"XLA dumped {len(found)} partitioned programs, not one")
    return found[0].read_bytes()


def _groups_by_instruction(module: parser.Module) -> tuple[dict[tuple[str, str], Rows], frozenset[tuple[str, Rows]]]:
    groups, kinds = {}, set()
    for computation, body in module.computations.items():
        for op in body.values():
            if "replica_groups=" in op.attributes and op.opcode != "custom-call":
                if (rows := replica_groups.read(op.attributes)) is None:
                    raise Declined(f"the replica groups of {op.name} are spelled in an unknown way")
                groups[computation, op.name] = rows
                kinds.add((op.opcode, rows))
    return groups, frozenset(kinds)


def _with_listed_groups(module: bytes, groups: dict[tuple[str, str], Rows]) -> bytes:
    """Some importers drop the device order of groups that are given by mesh axes. None can misread a list."""

    def instruction(message: bytes, computation: str) -> bytes:
        rows = groups.get((computation, protobuf.first(message, _NAME).decode()))
        if rows is None:
            return message
        kept = [field for field in protobuf.split(message) if field.number not in _ANY_GROUPS]
        listed = (protobuf.join([Field(_REPLICA_IDS, b"".join(map(protobuf.varint, row)))]) for row in rows)
        return protobuf.join([*kept, *(Field(_LISTED_GROUPS, row) for row in listed)])

    def computation(message: bytes) -> bytes:
        name = protobuf.first(message, _NAME).decode()
        return protobuf.join(
            Field(field.number, instruction(field.payload, name)) if field.number == _INSTRUCTIONS else field
            for field in protobuf.split(message)
        )

    return protobuf.join(
        Field(field.number, computation(field.payload)) if field.number == COMPUTATIONS else field
        for field in protobuf.split(module)
    )


def _tiling(proto: Any, devices: int) -> Tiling:
    sharding = hlo_sharding(proto)
    if sharding.is_replicated():
        return Tiling(np.zeros((devices, 0), int), str(sharding))
    if not sharding.is_tiled() or sharding.subgroup_types():
        raise Declined(f"the sharding {sharding} is not a plain tiling")
    grid = sharding.tile_assignment_dimensions()
    tiles = np.stack(np.unravel_index(np.argsort(sharding.tile_assignment_devices()), grid), -1)
    return Tiling(tiles[:, :-1] if sharding.replicate_on_last_tile_dim() else tiles, str(sharding))
