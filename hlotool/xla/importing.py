"""Turns the HLO in XLA's dumps into StableHLO."""

import re
from typing import Any

from jaxlib import _jax, xla_client

from hlotool.xla import spelling, wire

MODULE, COMPUTATIONS = 1, 3  # fields of HloProto and of HloModuleProto
_COMPILED = re.compile(r"is_scheduled=true| fusion\(|^ENTRY %?[\w.\-]*_spmd\b", re.MULTILINE)


def module_proto(data: bytes) -> Any:
    """An XLA module from an HloModuleProto, or from the HloProto or HloSnapshot that holds one."""
    try:
        for _ in range(3):
            fields = list(wire.split(data))
            if re.fullmatch(rb"[ -~]*", fields[0].payload) and any(f.number == COMPUTATIONS for f in fields):
                return xla_client.hlo.HloModule.from_serialized_hlo_module_proto(data)
            data = next((f.payload for f in reversed(fields) if f.number == MODULE), b"")
    except (IndexError, KeyError, RuntimeError):
        pass
    raise ValueError("it is truncated, from another version of XLA, or some other protobuf message")


def text_of(module: Any, with_constants: bool = False) -> str:
    options = xla_client.hlo.HloPrintOptions()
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
        listed = spelling.with_listed_groups(text if module is None else text_of(module, with_constants=True))
        if "replica_groups=mesh" in listed:
            raise ValueError("its replica groups are spelled in an unknown way")
        module = xla_client.hlo.hlo_module_from_text(listed)
    return _jax.mlir.hlo_to_stablehlo(module.as_serialized_hlo_module_proto())
