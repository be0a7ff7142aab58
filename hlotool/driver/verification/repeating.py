"""Whether a program may be run more often than its caller asked, as the race, tuning and `verify=True` do."""

import re
import threading

from jaxlib.mlir import ir

from hlotool.driver.cost import Candidate
from hlotool.ir import query
from hlotool.target import Target

_TALKS_TO_OTHERS = ("infeed", "outfeed", "send", "recv")
# Of the calls that XLA and JAX themselves make into libraries of arithmetic.
_PURE_CALLS = re.compile(
    r"(lapack|blas|cusolver|cusparse|cublas|cu|cudnn)_|__(cublas|cudnn|onednn|cub)|xla\.gpu\.ext\.cub|TopK|__gpu\$TopK|AllocateBuffer"
)


def obstacle(original: Candidate, trusts_callbacks: bool = False) -> str | None:
    if side_effect(original, trusts_callbacks):
        return "running it again would repeat its side effects"
    return None if original.runs else "XLA cannot run the original, to check results against"


def side_effect(original: Candidate, trusts_callbacks: bool = False) -> ir.OpView | None:
    """The first op with one. Nothing checks that a pure callback is pure, so it counts unless it is trusted."""
    return next((op for op in query.nested(original.module.operation) if _has_side_effect(op, trusts_callbacks)), None)


def may_launch(target: Target) -> bool:
    """Devices deadlock if threads start their collectives in different orders."""
    return len(target.devices) == 1 or threading.current_thread() is threading.main_thread()


def unknown_call(original: Candidate) -> str | None:
    """A user may ask for such a program to be repeated, but hlotool does not do so by itself."""
    ops = (op for body in original.hlo.computations.values() for op in body.values() if op.opcode == "custom-call")
    targets = (op.find(r'custom_call_target="([^"]*)') or "" for op in ops)
    unknown = next((target for target in targets if not _PURE_CALLS.match(target)), None)
    return None if unknown is None else f"running it again would repeat its call of {unknown}"


def _has_side_effect(operation: ir.OpView, trusts_callbacks: bool) -> bool:
    if (target := query.call_target(operation)) is None:
        return query.name_of(operation).partition(".")[2] in _TALKS_TO_OTHERS
    return query.declares_side_effect(operation) or ("callback" in target and not trusts_callbacks)
