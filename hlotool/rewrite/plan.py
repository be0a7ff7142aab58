"""A plan is a choice of tactics. This applies one to a graph."""

from dataclasses import dataclass

from hlotool.ir.graph import Graph
from hlotool.rewrite.axis_order import choose_axis_orders
from hlotool.rewrite.in_place import reuse_buffers
from hlotool.rewrite.log import Log
from hlotool.rewrite.payload import flatten_payloads
from hlotool.rewrite.tiling import tile
from hlotool.rewrite.unscale import unscale_inverse_ffts
from hlotool.rewrite.views import collapse_views


@dataclass(frozen=True)
class Plan:
    """Every plan is correct on every target. Targets differ in which ones are worth compiling."""

    cache_bytes: int | None = None  # tile for a cache of this size
    unscale: bool = False
    flat_payloads: bool = False

    @property
    def name(self) -> str:
        tactics = {"axis order": True, "tiling": self.cache_bytes, "unscaled inverse FFT": self.unscale}
        return " + ".join(name for name, used in tactics.items() if used)


def plans_for(platform: str, cache_bytes: int | None) -> list[Plan]:
    """Simplest first."""
    if platform == "gpu":
        return [Plan(flat_payloads=True), Plan(flat_payloads=True, unscale=True)]
    if platform == "cpu":
        return [Plan(), Plan(cache_bytes)] if cache_bytes else [Plan()]
    return []


def apply_plan(graph: Graph, plan: Plan, log: Log) -> Graph:
    graph = collapse_views(graph)
    if plan.cache_bytes:
        graph = tile(graph, log, plan.cache_bytes)
    graph = reuse_buffers(choose_axis_orders(graph, log), log)
    if plan.unscale:
        graph = unscale_inverse_ffts(graph, log)
    return flatten_payloads(graph) if plan.flat_payloads else graph
