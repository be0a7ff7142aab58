"""One plan applied to a program, and what that is worth before XLA compiles it."""

from dataclasses import dataclass
from functools import cached_property

from hlotool.driver import estimates
from hlotool.driver.recipe import Recipe
from hlotool.driver.source import Source
from hlotool.ir import Graph, Kind
from hlotool.kernels.description import Kernel
from hlotool.rewrite.common.context import Plan
from hlotool.rewrite.common.log import Log

LEAST_GAIN = 0.05  # of the original's cost, that a candidate must be able to save to be compiled


@dataclass(frozen=True)
class Rewriting:
    start: Source
    recipe: Recipe
    graph: Graph
    log: Log

    @property
    def extra_flops(self) -> float:
        return max(0, estimates.flops(self.graph) - estimates.flops(self.start.graph))

    @property
    def spared_stalls(self) -> float:
        before, after = (estimates.stalls(graph, self.recipe.plan.target) for graph in (self.start.graph, self.graph))
        return max(0, before - after)

    @cached_property
    def spared_work(self) -> float:
        before, after = (
            estimates.hidden_work(graph, self.recipe.plan.target) for graph in (self.start.graph, self.graph)
        )
        return max(0, before - after)

    @property
    def kernels(self) -> list[Kernel]:
        return [node.call.kernel for node in self.graph.walk() if node.kind is Kind.KERNEL]

    @cached_property
    def stored(self) -> float:
        return estimates.stored(self.graph, self.recipe.plan.target)

    def may_repay(self, original_cost: float) -> bool:
        """The graphs do not show what was saved before the program was partitioned."""
        if self.start.log.fired:
            return True
        saved = estimates.most_saved(self.start.graph, self.graph, self.recipe.plan.target)
        return saved + self.spared_work >= LEAST_GAIN * original_cost


def would_differ(log: Log, plan: Plan, following: Plan) -> bool:
    """Whether the following plan takes up a site that this one left alone."""
    return any(site.rewrite in plan.idle - following.idle for site in log.sites.values())
