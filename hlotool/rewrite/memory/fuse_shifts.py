"""Lets the CPU make one kernel of shifts and reflections along several axes.

Each is a concatenation of slices of one array. XLA does not fuse a producer that several slices read, so every axis
would cost a pass over memory. A gather reads its operand once, so XLA fuses the producer into it.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlotool.ir import Builder, Graph, Kind, New, Node, Spans, rebuild
from hlotool.layout.piecewise import Piecewise
from hlotool.rewrite.common import Context, chain_before, rewrite
from hlotool.rewrite.indexing.selection import layers_of

_LONGEST_AXIS = 1 << 16  # its indices become a constant


class _Selection(NamedTuple):
    source: Node
    indices: np.ndarray  # along the node's one axis
    ops: frozenset[Node]


@rewrite("fuse shifts", exact=True, needs=(Kind.ROLL, Kind.CONCATENATE), suits="has_cache")
def gather_shifts(graph: Graph, context: Context) -> Graph:
    """Shifts or reflects several axes in one pass over memory."""
    cache_bytes = context.target.cache_bytes or 0
    large = (node for node in graph.nodes if node.type.bytes > cache_bytes)  # smaller ones are faster as copies
    selections = {node: selection for node in large if (selection := _as_selection(node))}
    if len(selections) < 2:
        return graph
    spans, users = Spans(graph), graph.users()
    whole = {node: found for node, found in selections.items() if all(spans.together(op, node) for op in found.ops)}
    following = {
        node
        for node, (source, _, ops) in whole.items()
        if source in whole and ops.issuperset(users[source]) and spans.together(source, node)
    }
    leading = {whole[node].source for node in following}

    def gather(build: Builder, node: Node, new: New) -> Node:
        if node not in leading:
            context.fire("shifts or reflections along several axes take one pass", node)
        return _taken(build, new(whole[node].source), whole[node].indices, node)

    return rebuild(graph, gather, following | leading)


def _as_selection(node: Node) -> _Selection | None:
    if node.kind not in (Kind.ROLL, Kind.CONCATENATE):
        return None
    (axis,) = node.axes
    chains = (
        [_chain(operand, axis) for operand in node.operands] if node.kind is Kind.CONCATENATE else [_chain(node, axis)]
    )
    source = chains[0][0]
    if any(other is not source for other, _ in chains) or max(source.shape[axis], node.shape[axis]) > _LONGEST_AXIS:
        return None
    indices = np.concatenate([_indices(ops, source.shape[axis]) for _, ops in chains])
    return _Selection(source, indices, frozenset([node, *(op for _, ops in chains for op in ops)]))


def _chain(node: Node, axis: int) -> tuple[Node, list[Node]]:
    """An array, and the slices, reversals and rolls along the axis that make the node of it."""
    return chain_before(node, lambda op: op.kind in (Kind.SLICE, Kind.REVERSE, Kind.ROLL) and op.axes == (axis,))


def _indices(ops: list[Node], length: int) -> np.ndarray:
    maps = (layer.along(op.axes[0]) for op in ops[::-1] for layer in layers_of(op) or ())
    return reduce(Piecewise.then, [*maps, Piecewise.taking(range(length))]).table().astype(np.int32)


def _taken(build: Builder, x: Node, indices: np.ndarray, like: Node) -> Node:
    (axis,) = like.axes
    numbers = stablehlo.GatherDimensionNumbers.get(
        offset_dims=[other for other in range(len(x.shape)) if other != axis],
        collapsed_slice_dims=[axis],
        operand_batching_dims=[],
        start_indices_batching_dims=[],
        start_index_map=[axis],
        index_vector_dim=1,
    )
    sizes = ir.DenseI64ArrayAttr.get([*x.shape[:axis], 1, *x.shape[axis + 1 :]])
    attributes = (("dimension_numbers", numbers), ("slice_sizes", sizes))
    operands = (x, build.integers(indices.reshape(-1, 1)))
    return build.add(Node(Kind.OPAQUE, operands, like.type, name="stablehlo.gather", attributes=attributes))
