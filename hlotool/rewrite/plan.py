"""A plan says which tactics a target has, and which of them its sites take unless they are pinned."""

from dataclasses import dataclass, replace
from functools import partial

from hlotool.ir.graph import Graph
from hlotool.rewrite import axis_order, overlap, tiling, unscale
from hlotool.rewrite.blocking import block_unpacks
from hlotool.rewrite.fuse_reductions import fuse_reductions
from hlotool.rewrite.gather_shifts import gather_shifts
from hlotool.rewrite.in_place import reuse_buffers
from hlotool.rewrite.log import Log
from hlotool.rewrite.merge_exchanges import merge_exchanges
from hlotool.rewrite.payload import flatten_payloads
from hlotool.rewrite.ranges import keep_factors_apart, note_written_folds
from hlotool.rewrite.real_edges import make_edges_real, written_transforms
from hlotool.rewrite.schedule import hoist_collectives
from hlotool.rewrite.shared_packs import share_pack_kernels
from hlotool.rewrite.simplify import simplify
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
    real_edges: bool = False  # the inverse real FFT may read imaginary parts that NumPy ignores
    fuse_sums: bool = False
    shared_packs: bool = False
    idle: frozenset[str] = frozenset()  # rewrites whose sites are left alone unless pinned


def plans_for(platform: str, cache_bytes: int | None, options: Options) -> list[Plan]:
    """Simplest first. All have the same sites."""
    if platform not in _MERGED_BYTES:
        return []
    plan = Plan(options.exact, simplify=True, merged_bytes=_MERGED_BYTES[platform])
    if platform == "gpu":
        idle = frozenset(() if options.overlap else [overlap.NAME])
        plan = replace(plan, overlap=True, unscale=not options.exact, flat_payloads=True, real_edges=True, idle=idle)
    else:
        plan = replace(plan, cache_bytes=cache_bytes, fuse_sums=not options.exact, shared_packs=True)
    return [replace(plan, idle=plan.idle | {tiling.NAME, unscale.NAME}), plan]


def apply_plan(graph: Graph, plan: Plan, log: Log) -> Graph:
    written = written_transforms(graph)
    graph = collapse_views(hoist_collectives(note_written_folds(graph)))
    if plan.simplify:
        graph = simplify(graph, log, plan.exact)
    if plan.merged_bytes:
        graph = collapse_views(merge_exchanges(graph, log, plan.merged_bytes))
    if plan.overlap:
        graph = overlap.overlap_exchanges(graph, log, not plan.exact, overlap.NAME not in plan.idle)
    if plan.cache_bytes:
        graph = tiling.tile(graph, log, plan.cache_bytes, tiling.NAME not in plan.idle)
    choose_orders = partial(axis_order.choose_axis_orders, reorder_sums=not plan.exact, cached=bool(plan.cache_bytes))
    graph = log.switched(choose_orders, graph)
    graph = reuse_buffers(graph, log)
    if plan.cache_bytes:
        graph = log.switched(partial(block_unpacks, cache_bytes=plan.cache_bytes), graph)
        graph = log.switched(partial(gather_shifts, cache_bytes=plan.cache_bytes), graph)
    if plan.unscale:
        graph = unscale.unscale_inverse_ffts(graph, log, unscale.NAME not in plan.idle)
    if plan.fuse_sums:
        graph = log.switched(fuse_reductions, graph)
    if plan.real_edges:
        graph = make_edges_real(graph, written)
    if plan.flat_payloads:
        graph = flatten_payloads(graph)
    graph = keep_factors_apart(graph)
    return share_pack_kernels(graph) if plan.shared_packs else graph
