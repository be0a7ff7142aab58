"""Runs chains of FFTs, exchanges, views and pointwise ops tile by tile, so that their passes stay in cache."""

from collections import Counter
from functools import partial

from hlotool.ir import ANCHORS, Builder, Graph, Kind, Node
from hlotool.layout import digits
from hlotool.layout.assignment import short_run_penalty
from hlotool.rewrite.common import Context, described, noun, rewrite
from hlotool.rewrite.common.replacements import replace_together
from hlotool.rewrite.common.runs import Run, RunFinder
from hlotool.rewrite.memory.tile_loop import tile_loop
from hlotool.settings import LEAVE

_TILES_IN_CACHE = 2  # a kernel's operand and its result
_FEWEST_TILES, _FEWEST_ROWS = 4, 4
_LARGEST_TILE = 64  # in caches. A tile that overflows the cache still saves scratch, since no whole array is stored

# Passes over memory that an op makes when it is not tiled.
_PASSES = {Kind.FFT: 1.0, Kind.EXCHANGE: 3.0, Kind.TRANSPOSE: 0.5, Kind.RESHAPE: 0.0, Kind.BROADCAST: 0.0}
_FUSED_PASS = 0.25


def tile_length(extent: int, bytes_per_index: int, cache_bytes: int) -> int:
    """As many indices as fit. A slightly smaller divisor is preferred, since it repeats no work."""
    fitting = max(1, min(cache_bytes // (_TILES_IN_CACHE * bytes_per_index), extent // 2))
    return next((length for length in range(fitting, (fitting - 1) // 2, -1) if extent % length == 0), fitting)


@rewrite("tiling", ["tile-N"], exact=True, needs=ANCHORS, suits="has_cache", adds_views=True)
def tile(graph: Graph, context: Context) -> Graph:
    """Runs FFTs and exchanges on tiles that fit the CPU's cache."""
    cache_bytes = context.target.cache_bytes or 0
    smallest = _FEWEST_TILES * cache_bytes // _TILES_IN_CACHE
    seeds = [node for node in graph.nodes if node.kind in ANCHORS and node.type.bytes >= smallest]
    if not seeds:
        return graph
    finder, replacements, blanks = RunFinder(graph), [], 0

    def tiled(run: Run, seed: Node, length: int, blanks: int, build: Builder, new: dict[Node, Node]) -> list[Node]:
        kibibytes = -(-length * run.bytes_per_index // 1024)
        context.fire(f"{_describe(run)} in {-(-run.extent // length)} tiles of {kibibytes} KiB", seed)
        return tile_loop(run, length, finder, blanks, build, new)

    # Seed runs in dependency order. A run grown from a later FFT would absorb producers that earlier runs need.
    for seed in sorted(seeds, key=graph.stages(*ANCHORS).__getitem__):
        if seed in finder.taken:
            continue
        if (run := _best_run(finder, seed, cache_bytes)) is None:
            context.decline(f"no axis of this {noun(seed)} gives tiles that save a pass", seed)
            continue
        finder.taken.update(run.members)
        lengths = {f"tile-{n}": n for n in _lengths(run, cache_bytes)}
        default = f"tile-{tile_length(run.extent, run.bytes_per_index, cache_bytes)}"
        what = f"{_describe(run)} from {described(seed)}"
        if (tactic := context.choose(what, seed, list(lengths), default)) != LEAVE:
            replacements.append(run.replaced_by(partial(tiled, run, seed, lengths[tactic], blanks)))
        blanks += len(run.outputs)
    return replace_together(graph, replacements)


def _lengths(run: Run, cache_bytes: int) -> list[int]:
    """Longest first, around the length that fits the cache."""
    caches = (4 * cache_bytes, 2 * cache_bytes, cache_bytes, cache_bytes // 2)
    return list(dict.fromkeys(tile_length(run.extent, run.bytes_per_index, cache) for cache in caches))


def _best_run(finder: RunFinder, seed: Node, cache_bytes: int) -> Run | None:
    axes = (axis for axis, size in enumerate(seed.shape) if size > 1)
    runs = filter(None, (finder.grow(seed, digits.whole_axis(seed.shape, axis)) for axis in axes))
    savings = [(_saving(finder, run, cache_bytes), run) for run in runs]
    saving, best = max(savings, key=lambda pair: pair[0], default=(0, None))
    return best if saving > 0 else None


def _saving(finder: RunFinder, run: Run, cache_bytes: int) -> float:
    """Bytes that no longer go to memory and back, less what cutting and joining the tiles costs."""
    length = tile_length(run.extent, run.bytes_per_index, cache_bytes)
    overflow = length * run.bytes_per_index / cache_bytes
    kinds = Counter(node.kind for node in run.members)
    lone_exchange = not kinds[Kind.FFT] and kinds[Kind.EXCHANGE] < 2  # its latency per tile outweighs the gain
    if overflow > _LARGEST_TILE or lone_exchange or not run.outputs or _starves_an_fft(run, length):
        return 0
    untiled = sum(_PASSES.get(node.kind, _FUSED_PASS) * node.type.bytes for node in run.members)
    edges = (*run.inputs, *((node, run.members[node]) for node in run.outputs))
    tiled = 0.0
    for node, digit in edges:
        contiguous = digits.flat_stride(node.shape, digit) * length * node.type.element_bytes
        order_is_free = node in finder.taken  # an earlier loop writes it
        tiled += node.type.bytes * (0.5 + (0 if order_is_free else short_run_penalty(contiguous)))
    return (untiled - tiled) / max(1.0, overflow)


def _starves_an_fft(run: Run, length: int) -> bool:
    """An FFT's vectors and threads run across its rows, so a lone row takes over twice as long as one among others."""
    ffts = (node for node in run.members if node.kind is Kind.FFT)
    rows = (fft.type.size // max(fft.shape[axis] for axis in fft.axes) for fft in ffts)
    return any(count * length < min(count, _FEWEST_ROWS) * run.extent for count in rows)


def _describe(run: Run) -> str:
    counts = Counter(node.kind for node in run.members)
    names = {Kind.FFT: "FFT", Kind.EXCHANGE: "exchange"}
    return " and ".join(f"{counts[kind]} {names[kind]}{'s' * (counts[kind] > 1)}" for kind in names if counts[kind])
