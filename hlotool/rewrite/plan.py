"""A plan is a choice of tactics. This applies one to a graph."""

from dataclasses import dataclass, replace

from hlotool.ir.graph import Graph
from hlotool.rewrite.axis_order import choose_axis_orders
from hlotool.rewrite.in_place import reuse_buffers
from hlotool.rewrite.log import Log
from hlotool.rewrite.merge_exchanges import merge_exchanges
from hlotool.rewrite.overlap import overlap_exchanges
from hlotool.rewrite.payload import flatten_payloads
from hlotool.rewrite.schedule import hoist_collectives
from hlotool.rewrite.simplify import simplify
from hlotool.rewrite.tiling import tile
from hlotool.rewrite.unscale import unscale_inverse_ffts
from hlotool.rewrite.views import collapse_views

# Up to these sizes, copying an exchange twice more costs less than launching it.
_MERGED_BYTES = {"cpu": 16 << 10, "gpu": 512 << 10}


@dataclass(frozen=True)
class Options:
    """What the user chose."""

    exact: bool = False
    overlap: bool = False


@dataclass(frozen=True)
class Plan:
    """Every plan is correct on every target. Targets differ in which ones are worth compiling."""

    exact: bool = False  # reorder no arithmetic
    simplify: bool = False
    merged_bytes: int = 0  # merge exchanges up to this size
    cache_bytes: int | None = None  # tile for a cache of this size
    overlap: bool = False
    unscale: bool = False
    flat_payloads: bool = False


def plans_for(platform: str, cache_bytes: int | None, options: Options) -> list[Plan]:
    """Simplest first."""
    if platform not in _MERGED_BYTES:
        return []
    on_gpu = platform == "gpu"
    base = Plan(options.exact, simplify=True, merged_bytes=_MERGED_BYTES[platform], flat_payloads=on_gpu)
    base = replace(base, overlap=options.overlap and on_gpu)
    tactic = replace(base, unscale=not options.exact) if on_gpu else replace(base, cache_bytes=cache_bytes)
    return list(dict.fromkeys([base, tactic]))


def apply_plan(graph: Graph, plan: Plan, log: Log) -> Graph:
    graph = collapse_views(hoist_collectives(graph))
    if plan.simplify:
        graph = simplify(graph, log, plan.exact)
    if plan.merged_bytes:
        graph = collapse_views(merge_exchanges(graph, log, plan.merged_bytes))
    if plan.overlap:
        graph = overlap_exchanges(graph, log, through_sums=not plan.exact)
    if plan.cache_bytes:
        graph = tile(graph, log, plan.cache_bytes)
    graph = reuse_buffers(choose_axis_orders(graph, log, reorder_sums=not plan.exact), log)
    if plan.unscale:
        graph = unscale_inverse_ffts(graph, log)
    return flatten_payloads(graph) if plan.flat_payloads else graph
