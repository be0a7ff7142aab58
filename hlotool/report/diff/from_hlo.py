"""The structure of optimized HLO."""

import json
import re
from typing import Any

from hlotool.kernels.description import PREFIX
from hlotool.report.diff.from_kernels import Kernels
from hlotool.report.diff.structure import Body, Op
from hlotool.xla.hlo import parser, replica_groups
from hlotool.xla.hlo.parser import STRING
from hlotool.xla.hlo.sources import Sources

_BRACED = rf'\{{(?:{STRING}|[^"{{}}]|\{{(?:{STRING}|[^"{{}}]|\{{[^{{}}]*+\}})*+\}})*+\}}'
_NO_MEANING = re.compile(
    rf"({STRING})|, (?:metadata|statistics|origin)={_BRACED}"
    rf"|, (?:{'|'.join(parser.CALLING_ROLES)}|control-predecessors)=(?:{parser.CALLEES})"
)
_INDEX_COMMENT = re.compile(r"/\*index=\d+\*/")
_HEADER_FACTS = re.compile(rf"\b(?:input_output_alias|buffer_donor)={_BRACED}")  # a proto has no device counts
_UNSET = re.compile(r"0|(?:[A-Z_]+_)?(?:INVALID|UNSPECIFIED|DEFAULT)")
_POINT_TO_POINT = ("send", "recv")


def structure(module: parser.Module, sources: Sources, kernels: Kernels = lambda name: None) -> Body:
    bodies: dict[str, Body] = {}

    def body_of(name: str) -> Body:
        if name not in bodies:
            ops: dict[str, Op] = {}
            for op in module.computations[name].values():
                after = re.findall(r"[\w.\-]+", op.find(r"control-predecessors=\{([^}]*)") or "")
                target = op.find(rf"({PREFIX}\w+)") if op.opcode == "custom-call" else None
                kernel = kernels(target) if target else None
                ops[op.name] = Op(
                    "kernel" if kernel else op.opcode,
                    _INDEX_COMMENT.sub("", op.shape),
                    f"@{target}" if kernel else _attributes(op, len(after)),
                    tuple((ops[operand], None) for operand in (*op.operands, *after) if operand in ops),
                    (kernel,) if kernel else tuple(body_of(callee) for callee in op.callees()),
                    sources.of(op),
                    is_ordered="custom_call_has_side_effect=true" in op.attributes,
                )
            parameters = [op for op in ops.values() if op.opcode == "parameter"]
            parameters.sort(key=lambda op: int(re.match(r"\d*", op.attributes)[0] or 0))  # type: ignore[index]
            end = Op("return", operands=((ops[parser.root(module.computations[name]).name], None),))
            bodies[name] = Body([*ops.values(), end], parameters, end)
        return bodies[name]

    top = Op("module", attributes=", ".join(_HEADER_FACTS.findall(module.header)), bodies=(body_of(module.entry),))
    return Body([top], [], top)


def _attributes(op: parser.Instruction, predecessors: int) -> str:
    text = _NO_MEANING.sub(lambda match: match[1] or "", _with_terse_config(op.attributes))
    if not op.opcode.startswith(_POINT_TO_POINT):
        text = re.sub(r"\bchannel_id=\d+", "channel", text)  # only its presence has meaning
    text = op.literal + replica_groups.with_plain_shardings(replica_groups.with_listed_groups(text))
    return (f"{text}, control-predecessors={predecessors}" if predecessors else text).strip(", ")


def _with_terse_config(attributes: str) -> str:
    """XLA prints every field of a backend config, and each release has other fields. Only those set are kept."""
    head, mark, tail = attributes.partition(", backend_config=")
    try:
        config, end = json.JSONDecoder().raw_decode(tail)
        config = _set_fields(config)
    except (ValueError, RecursionError):
        return attributes
    return head + (mark + json.dumps(config, separators=(",", ":"), sort_keys=True) if config else "") + tail[end:]


def _set_fields(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    fields = {name: _set_fields(value) for name, value in config.items()}
    return {
        name: value
        for name, value in fields.items()
        if value and not (isinstance(value, str) and _UNSET.fullmatch(value))
    }
