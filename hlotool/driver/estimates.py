"""What can be told of a rewriting from its graphs alone, before XLA compiles it."""

from collections import Counter
from collections.abc import Hashable, Iterator
from math import inf, prod

from hlotool.ir import ANCHORS, Effect, Graph, Kind, Node, table
from hlotool.kernels import lengths
from hlotool.rewrite.arithmetic.transposed_convolutions import Transposed
from hlotool.rewrite.common import is_op
from hlotool.rewrite.common.ops import is_transcendental
from hlotool.rewrite.loops.trips import count_of
from hlotool.rewrite.stencils.convolutions import Convolution
from hlotool.target import Target

_PASSES_AROUND = 4  # over its arrays that an op which XLA cannot fuse may cause, with its packing and its scratch
# In passes over the op's largest array. Timed on the CPU.
_SHORT_SUM, _ROOT = 3, 2
_LONG_FFTS, _FEW_ROWS = (1 << 12, 1 << 15, 1 << 18), 8
_FEW_CHANNELS = 8  # times the cost of the arithmetic of a direct convolution
_CONVOLVED = 4  # times the cost, for a length with a large prime factor
_STORED = (Kind.FFT, Kind.EXCHANGE, Kind.PAD, Kind.CONCATENATE, Kind.ROLL, Kind.READ_WINDOW, Kind.WRITE_WINDOW)


def each_run(graph: Graph, unknown_trips: float = 1, repeats: float = 1) -> Iterator[tuple[Node, float]]:
    """Each op at any depth, with how often it runs."""
    for node in graph.nodes:
        yield node, repeats
        count = node.tiling or (count_of(node) if node.kind is Kind.WHILE else None)
        trips = count.trips if count else unknown_trips if node.name == "stablehlo.while" else 1
        for region in node.regions if trips else ():
            yield from each_run(region, unknown_trips, repeats * trips)


def flops(graph: Graph) -> float:
    """Of the ops that XLA cannot fuse. Fused arithmetic is taken to hide behind its kernel's memory traffic."""
    entries = ((table.entry_of(node), node, repeats) for node, repeats in each_run(graph))
    return sum(entry.flops(node) * repeats for entry, node, repeats in entries if entry.fusion is table.Fusion.NONE)


def hidden_work(graph: Graph, target: Target) -> float:
    """The cost that XLA's slow cases add to their bytes: some convolutions, and awkward FFTs."""

    def cost(node: Node) -> float:
        if node.kind is Kind.FFT:
            moved = node.type.bytes + node.operands[0].type.bytes
            return moved * sum(_extra_passes(node, length, target) for length in node.transform.lengths)
        if target.convolves_slowly and (direct := Convolution.of(node)):
            return target.costs.flop * _FEW_CHANNELS * direct.flops
        return target.costs.flop * found.flops if (found := Transposed.of(node)) else 0

    return sum(each * repeats for node, repeats in each_run(graph) if (each := cost(node)))


def _extra_passes(fft: Node, length: int, target: Target) -> float:
    costs, rows = target.costs, max(fft.type.size, fft.operands[0].type.size) // length
    passes = 1 + costs.long_fft * sum(length > bound for bound in _LONG_FFTS) + costs.lone_fft * (rows < _FEW_ROWS)
    return passes * (1 if lengths.is_smooth(length, lengths.PRIMES[-1]) else _CONVOLVED) - 1


def stalls(graph: Graph, target: Target) -> float:
    """The cost of the fused arithmetic that does not hide: roots, transcendental ops and short sums."""

    def stall(node: Node) -> float:
        if is_op(node, "sqrt") or is_transcendental(node) or (is_op(node, "abs") and node.operands[0].type.is_complex):
            return _ROOT * node.type.bytes
        is_short = node.kind is Kind.REDUCE and 1 < prod(node.operands[0].shape[min(node.axes, default=0) :]) <= longest
        return _SHORT_SUM * node.operands[0].type.bytes if is_short else 0

    longest = target.longest_short_axis or 0
    return sum(stall(node) * repeats for node, repeats in each_run(graph)) if longest else 0


def stored(graph: Graph, target: Target) -> float:
    """Roughly the cost of the arrays that must be written to memory and read back."""
    total = 0.0
    for node, repeats in each_run(graph):
        if node.kind is Kind.KERNEL:
            kernel = node.call.kernel
            stored = (x for x in kernel.touches() if x[0] >= len(kernel.operands))
            total += repeats * sum(size * target.cost_of_byte(kernel.arrays[array].bytes) for array, size in stored)
        elif node.kind in _STORED:
            size = (node.operands[1] if node.kind is Kind.WRITE_WINDOW else node).type.bytes
            total += repeats * size * target.cost_of_byte(max(x.type.bytes for x in (node, node.operands[0])))
    return total


def most_saved(before: Graph, after: Graph, target: Target) -> float:
    """A bound: as if each op that is gone, or has other neighbours, had been a kernel of its own."""
    remaining, costs = Counter(_signature(*run) for run in each_run(after, inf)), target.costs
    total = 0.0
    for node, repeats in each_run(before, inf):
        remaining[key := _signature(node, repeats)] -= 1
        if remaining[key] < 0 and (fusion := table.entry_of(node).fusion) is not table.Fusion.FREE:
            is_sent = node.effect in (Effect.EXCHANGE, Effect.COLLECTIVE)
            passes = _PASSES_AROUND if node.kind in ANCHORS or fusion >= table.Fusion.REDUCTION else 1
            moved = passes * sum(x.type.bytes for x in (node, *node.operands) if x.kind is not Kind.BROADCAST)
            total += repeats * (costs.collective + moved * costs.wire_byte if is_sent else costs.kernel + moved or 1)
    return total


def _signature(node: Node, repeats: float) -> Hashable:
    return repeats, node.kind, node.name, node.type, node.axes, tuple((x.kind, x.name) for x in node.operands)
