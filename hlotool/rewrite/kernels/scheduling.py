"""Gives each large kernel a site, whose tactic is its schedule. `none` is the back end's own choice."""

from contextlib import suppress
from dataclasses import replace

from hlotool.errors import TacticError
from hlotool.ir import Builder, Graph, Kind, New, Node, in_every_block, rebuild
from hlotool.kernels.backends import backend_of
from hlotool.kernels.description import Kernel
from hlotool.rewrite.common import Context, helper
from hlotool.settings import LEAVE, SCHEDULE

_LARGE_BYTES = 1 << 20  # that a kernel moves


def site_name(kernel: Kernel) -> str:
    """Its key is a hash of this, so a pin holds only for the very kernel that it was chosen for."""
    return f"{kernel}, kernel {kernel.name[-8:]}"


@helper("schedule kernels", exact=False, whole=True, needs=[Kind.KERNEL])
def schedule_kernels(graph: Graph, context: Context) -> Graph:
    """Applies the pinned schedules."""
    backend, log, scheduled = backend_of(context.target), context.log, dict[Kernel, Kernel]()

    def with_knobs(node: Node) -> Kernel:
        kernel = node.call.kernel
        tactics, pin = backend.offers(kernel), log.pins.get(log.next_key(SCHEDULE, site_name(kernel)), LEAVE)
        with suppress(*[TacticError] * (not log.binding)):
            if pin != LEAVE and next(backend.candidates(kernel.with_knobs(pin))):
                tactics = list(dict.fromkeys([*tactics, pin]))
        tactic = log.choose(SCHEDULE, site_name(kernel), node, tactics, LEAVE)
        return kernel if tactic == LEAVE else kernel.with_knobs(tactic)

    def schedule(build: Builder, node: Node, new: New) -> Node | None:
        if node.kind is not Kind.KERNEL or not _is_large(kernel := node.call.kernel):
            return None
        if kernel not in scheduled:
            scheduled[kernel] = with_knobs(node)
        call = replace(node.call, kernel=scheduled[kernel])
        return (
            build.add(replace(node, operands=tuple(map(new, node.operands)), payload=call))
            if call.kernel.knobs
            else None
        )

    return in_every_block(graph, lambda block: rebuild(block, schedule))


def _is_large(kernel: Kernel) -> bool:
    return kernel.computes and sum(size for _, size in kernel.touches()) >= _LARGE_BYTES
