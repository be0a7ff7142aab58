"""Turns the HLO in XLA's dumps into StableHLO."""

import re
from typing import Any

import jax.extend

from hlotool.xla.hlo import protobuf, replica_groups
from hlotool.xla.internals import private
from hlotool.xla.internals.seams import Seam

MODULE, COMPUTATIONS = 1, 3  # fields of HloProto and of HloModuleProto
_COMPILED = re.compile(r"is_scheduled=true| fusion\(|^ENTRY %?[\w.\-]*_spmd\b", re.MULTILINE)

SEAM = Seam(
    "reading HLO",
    "Commands read StableHLO, but no unoptimized HLO and no HLO protos.",
    lambda: private.HLO_BINDINGS.get(),
)


def _bindings() -> Any:
    SEAM.require()
    return private.HLO_BINDINGS.get()


def module_proto(data: bytes) -> Any:
    """An XLA module from an HloModuleProto, or from the HloProto or HloSnapshot that holds one."""
    try:
        for _ in range(3):
            fields = list(protobuf.split(data))
            if re.fullmatch(rb"[ -~]*", fields[0].payload) and any(f.number == COMPUTATIONS for f in fields):
                return _bindings().HloModule.from_serialized_hlo_module_proto(data)
            data = next((f.payload for f in reversed(fields) if f.number == MODULE), b"")
    except (IndexError, RuntimeError):
        pass
    raise ValueError("it is truncated, from another version of XLA, or some other protobuf message")


def text_of(module: Any, with_constants: bool = False) -> str:
    options = _bindings().HloPrintOptions()
    options.print_large_constants = with_constants
    return module.to_string(options)


def is_compiled(text: str) -> bool:
    return _COMPILED.search(text) is not None


def device_counts(text: str) -> tuple[int, int]:
    header = re.search(r"HloModule .*", text)
    found = dict(re.findall(r"\b(replica_count|num_partitions)=(\d+)", header[0] if header else ""))
    return int(found.get("replica_count", 1)), int(found.get("num_partitions", 1))


def to_stablehlo(text: str, module: Any | None) -> bytes:
    """`module` is the same program as `text`, if it is already parsed."""
    # Some importers drop the device order of groups that are given by mesh axes. None can misread a list.
    if module is None or "replica_groups=mesh" in text:
        listed = replica_groups.with_listed_groups(text if module is None else text_of(module, with_constants=True))
        if "replica_groups=mesh" in listed:
            raise ValueError("its replica groups are spelled in an unknown way")
        module = _bindings().hlo_module_from_text(listed)
    return jax.extend.mlir.hlo_to_stablehlo(module.as_serialized_hlo_module_proto())
