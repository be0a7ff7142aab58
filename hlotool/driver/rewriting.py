"""One plan applied to a program, and what that is worth before XLA compiles it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from hlotool.driver import estimates
from hlotool.driver.source import Source
from hlotool.ir import Graph, Kind
from hlotool.kernels.description import Kernel
from hlotool.rewrite.common.context import Plan
from hlotool.rewrite.common.log import Log
from hlotool.rewrite.passes import apply_plan

LEAST_GAIN = 0.05  # of the original's cost, that a candidate must be able to save to be compiled
_SIMPLER_UNLESS = 0.8  # of the simpler plan's stored bytes


@dataclass(frozen=True)
class Rewriting:
    start: Source
    plan: Plan
    graph: Graph
    log: Log

    @property
    def extra_flops(self) -> float:
        return max(0, estimates.flops(self.graph) - estimates.flops(self.start.graph))

    @property
    def spared_stalls(self) -> float:
        before, after = (estimates.stalls(graph, self.plan.target) for graph in (self.start.graph, self.graph))
        return max(0, before - after)

    @property
    def kernels(self) -> list[Kernel]:
        return [node.call.kernel for node in self.graph.walk() if node.kind is Kind.KERNEL]

    @cached_property
    def stored(self) -> float:
        return estimates.stored(self.graph, self.plan.target)

    def may_repay(self, original_cost: float) -> bool:
        """The graphs do not show what was saved before the program was partitioned."""
        if self.start.log.fired:
            return True
        return estimates.most_saved(self.start.graph, self.graph, self.plan.target) >= LEAST_GAIN * original_cost


def would_differ(log: Log, plan: Plan, following: Plan) -> bool:
    """Whether the following plan takes up a site that this one left alone."""
    return any(site.rewrite in plan.idle - following.idle for site in log.sites.values())


class Rewriter:
    """Keeps what it made ahead of time until that is asked for."""

    def __init__(self) -> None:
        self._ready: dict[Hashable, Rewriting] = {}

    def __call__(self, start: Source, plan: Plan, pins: Mapping[str, str], binding: bool = False) -> Rewriting:
        if ready := self._ready.pop((plan, *pins.items(), binding), None):
            return ready
        log = start.log.fork(pins, binding)
        return Rewriting(start, plan, apply_plan(start.graph, plan, log), log)

    def likeliest(self, start: Source, plans: Sequence[Plan], pins: Mapping[str, str]) -> Rewriting:
        """The one whose plan stores least. On one device, that decides between tiles and none."""
        best = self(start, plans[0], pins)
        for plan in plans[1:] if best.kernels else ():
            if would_differ(best.log, best.plan, plan):
                other = self(start, plan, pins)
                best = other if other.stored <= _SIMPLER_UNLESS * best.stored else best
        self._ready[(best.plan, *pins.items(), False)] = best
        return best
