"""Whether a program may be run more often than its caller asked, as tuning and `verify=True` do."""

from jaxlib.mlir import ir

from hlotool.driver.cost import Candidate
from hlotool.ir import query

_TALKS_TO_OTHERS = ("infeed", "outfeed", "send", "recv")


def obstacle(original: Candidate) -> str | None:
    if any(map(_has_side_effect, query.nested(original.module.operation))):
        return "running it again would repeat its side effects"
    return None if original.runs else "XLA cannot run the original, to check results against"


def _has_side_effect(operation: ir.OpView) -> bool:
    """A pure callback counts too: nothing checks that it is pure."""
    if (target := query.call_target(operation)) is None:
        return query.name_of(operation).partition(".")[2] in _TALKS_TO_OTHERS
    return query.declares_side_effect(operation) or "callback" in target
