"""Runs chains of FFTs, exchanges, views and pointwise ops tile by tile, so that their passes stay in cache."""

from collections import Counter

from hlotool.ir.graph import Graph, Kind, Node, in_every_block
from hlotool.layout import digits
from hlotool.layout.assignment import short_run_penalty
from hlotool.rewrite.log import Log
from hlotool.rewrite.runs import Run, RunFinder
from hlotool.rewrite.tile_loop import replace_run
from hlotool.rewrite.views import collapse_views

_ANCHORS = (Kind.FFT, Kind.EXCHANGE)
_TILES_IN_CACHE = 2  # a kernel's operand and its result
_FEWEST_TILES = 4
_LARGEST_TILE = 64  # times the cache. A tile that overflows it still spares whole arrays of scratch

# Passes over memory that an op makes when it is not tiled.
_PASSES = {Kind.FFT: 1.0, Kind.EXCHANGE: 3.0, Kind.TRANSPOSE: 0.5, Kind.RESHAPE: 0.0, Kind.BROADCAST: 0.0}
_FUSED_PASS = 0.25


def tile(graph: Graph, log: Log, cache_bytes: int) -> Graph:
    return in_every_block(graph, lambda block: _tile_block(block, log, cache_bytes))


def tile_length(extent: int, bytes_per_index: int, cache_bytes: int) -> int:
    """As many indices as fit. A slightly smaller divisor is preferred, since it repeats no work."""
    fitting = max(1, min(cache_bytes // (_TILES_IN_CACHE * bytes_per_index), extent // 2))
    return next(
        (length for length in range(fitting, (fitting - 1) // 2, -1) if extent % length == 0), fitting
    )


def _tile_block(graph: Graph, log: Log, cache_bytes: int) -> Graph:
    smallest = _FEWEST_TILES * cache_bytes // _TILES_IN_CACHE
    seeds = [node for node in _anchors_by_stage(graph) if node.type.bytes >= smallest]
    finder = None
    while seeds:
        seed, finder = seeds.pop(0), finder or RunFinder(graph)
        if (run := _best_run(finder, seed, cache_bytes)) is None:
            log.decline("tiling", f"no axis of this {seed.kind} gives tiles that save a pass", seed)
            continue
        length = tile_length(run.extent, run.bytes_per_index, cache_bytes)
        log.fire("tiling", _describe(run, length), seed)
        graph, new = replace_run(graph, run, length)
        seeds, finder = [new[node] for node in seeds if node not in run.members], None
    return collapse_views(graph)


def _anchors_by_stage(graph: Graph) -> list[Node]:
    """First stages first. A run seeded later would reach back into its siblings, and leave them scraps."""
    stage = dict.fromkeys(graph.parameters, 0)
    for node in graph.nodes:
        stage[node] = max((stage[operand] for operand in node.operands), default=0) + (node.kind in _ANCHORS)
    return sorted((node for node in graph.nodes if node.kind in _ANCHORS), key=stage.__getitem__)


def _best_run(finder: RunFinder, seed: Node, cache_bytes: int) -> Run | None:
    axes = (axis for axis, size in enumerate(seed.shape) if size > 1)
    runs = filter(None, (finder.grow(seed, digits.whole_axis(seed.shape, axis)) for axis in axes))
    saving, best = max(
        ((_saving(run, cache_bytes), run) for run in runs), key=lambda pair: pair[0], default=(0, None)
    )
    return best if saving > 0 else None


def _saving(run: Run, cache_bytes: int) -> float:
    """Bytes that no longer go to memory and back, less what cutting and joining the tiles costs."""
    length = tile_length(run.extent, run.bytes_per_index, cache_bytes)
    overflow = length * run.bytes_per_index / cache_bytes
    kinds = Counter(node.kind for node in run.members)
    lone_exchange = not kinds[Kind.FFT] and kinds[Kind.EXCHANGE] < 2  # timed: the rendezvous eat the gain
    if overflow > _LARGEST_TILE or lone_exchange or not run.outputs:
        return 0
    untiled = sum(_PASSES.get(node.kind, _FUSED_PASS) * node.type.bytes for node in run.members)
    edges = (*run.inputs, *((node, run.members[node]) for node in run.outputs))
    tiled = 0.0
    for node, digit in edges:
        contiguous = digits.flat_stride(node.shape, digit) * length * node.type.element_bytes
        order_is_free = node.kind is Kind.RESULT and node.operands[0].kind is Kind.WHILE
        tiled += node.type.bytes * (0.5 + (0 if order_is_free else short_run_penalty(contiguous)))
    return (untiled - tiled) / max(1.0, overflow)


def _describe(run: Run, length: int) -> str:
    counts = Counter(node.kind for node in run.members)
    parts = [
        f"{counts[kind]} {name}{'s' * (counts[kind] > 1)}"
        for kind, name in ((Kind.FFT, "FFT"), (Kind.EXCHANGE, "exchange"))
        if counts[kind]
    ]
    kibibytes = -(-length * run.bytes_per_index // 1024)
    return f"{' and '.join(parts)} in {-(-run.extent // length)} tiles of {kibibytes} KiB"
