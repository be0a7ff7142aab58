"""Sends less where a gather is only reduced or sliced, or a sum over devices is only sliced."""

from dataclasses import replace

import numpy as np

from hlotool.ir import Builder, Effect, Graph, Groups, Kind, New, Node, Variation, collectives, rebuild
from hlotool.rewrite.common import Context, is_wide, rewrite
from hlotool.rewrite.common.ops import combiner_over_devices, scalar_of

_COMBINERS = ("add", "multiply", "maximum", "minimum")


@rewrite("shrink before sending", suits="smallest_respelled_bytes")
def shrink_gathers(graph: Graph, context: Context) -> Graph:
    """Reduces or slices an array before it is sent, where that was done after a gather or a sum."""
    large = (
        x for x in graph.nodes if x.effect is Effect.COLLECTIVE and context.target.is_worth_respelling(x.type.bytes)
    )
    if not (sent := {op: groups for op in large if (groups := _groups_of(op))}):
        return graph
    users, variation = graph.users(), Variation(graph)
    ends: dict[Node, tuple[Node, list[Node]]] = {}  # by the last op: the collective, and the pointwise ops between
    for op, groups in sent.items():
        chain = [op]
        while (user := _only_user(users[chain[-1]])) and _is_blockwise(user, chain[-1], variation, groups):
            chain.append(user)
        if user and user.operands[0] is chain[-1] and _shrinks(op, user, groups, variation):
            ends[user] = op, chain[1:]
    replaced = {op: end for end, (op, _) in ends.items()}
    made: dict[Node, Node] = {}

    def shrink(build: Builder, node: Node, new: New) -> Node:
        if node in ends:
            return _finished(build, node, *ends[node], made[node], sent[ends[node][0]], new)
        end, x, groups = replaced[node], new(node.operands[0]), sent[node]
        context.fire(f"what this {node.name.partition('.')[2]} gives is only partly needed", node)
        if node.gathered_from is None:
            x = collectives.reduce_scatter(build, x, groups, combiner_over_devices(node) or "", end.axes[0])
        elif end.kind is Kind.READ_WINDOW:
            x = build.permute(x, groups, np.argsort(_blocks(end, groups, variation)).tolist())
        made[end] = x
        return build.full(0, node.type)  # nothing reads it any more

    return rebuild(graph, shrink, {*ends, *replaced})


def _groups_of(op: Node) -> Groups | None:
    attributes = dict(op.attributes)
    if not op.type.is_plain or len(op.operands) != 1 or any("." in key for key in attributes):
        return None
    return op.reduced_over if combiner_over_devices(op) in _COMBINERS else op.gathered_from


def _only_user(users: list[Node | None]) -> Node | None:
    return users[0] if len(set(users)) == 1 else None


def _is_blockwise(op: Node, x: Node, variation: Variation, groups: Groups) -> bool:
    """Whether any peer can apply it to any block."""
    scalars = (scalar_of(other) for other in op.operands if other is not x)
    return op.kind is Kind.POINTWISE and all(scalar and variation.is_uniform(scalar, groups) for scalar in scalars)


def _blocks(window: Node, groups: Groups, variation: Variation) -> list[int]:
    """The block that each peer takes, if they take one each. Else empty."""
    (axis, *others), whole = window.axes, window.operands[0]
    starts, length = variation.by_device(window.operands[1], groups), window.shape[axis]
    if others or starts is None or length * groups.peers != whole.shape[axis]:
        return []
    blocks, rest = np.divmod(starts.clip(0, whole.shape[axis] - length), length)
    is_regular = not rest.any() and (blocks == blocks[0]).all() and len(set(blocks[0])) == groups.peers
    return blocks[0].tolist() if is_regular else []


def _shrinks(op: Node, end: Node, groups: Groups, variation: Variation) -> bool:
    if op.gathered_from is None:
        return end.kind is Kind.READ_WINDOW and _blocks(end, groups, variation) == list(range(groups.peers))
    axis = dict(op.attributes)["all_gather_dim"].value
    if end.kind is Kind.READ_WINDOW:
        return end.axes == (axis,) and bool(_blocks(end, groups, variation))
    is_summable = end.name.removeprefix("stablehlo.") in _COMBINERS and (is_wide(end) or end.type.element == "i32")
    is_alike = end.kind is Kind.REDUCE and variation.is_uniform(end.operands[1], groups)
    # A sum over devices may drop a NaN where it takes a maximum.
    return is_alike and is_summable and axis in end.axes and (end.name == "stablehlo.add" or not end.type.is_inexact)


def _finished(build: Builder, end: Node, op: Node, between: list[Node], x: Node, groups: Groups, new: New) -> Node:
    for before, step in zip([op, *between], between, strict=False):
        operands = (
            x if each is before else build.broadcast(new(scalar_of(each) or each), x.shape, ())
            for each in step.operands
        )
        x = build.add(replace(step, operands=tuple(operands), type=step.type.reshaped(x.shape)))
    if end.kind is Kind.READ_WINDOW:
        return x
    own = build.add(replace(end, operands=(x, new(end.operands[1]))))
    return collectives.all_reduce(build, own, groups, end.name.removeprefix("stablehlo."))
