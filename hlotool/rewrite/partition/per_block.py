"""Writes a manual computation: what each device does with its blocks of some whole arrays."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from hlotool.ir import Builder, Effect, Groups, Kind, Node, ValueType, parameter
from hlotool.rewrite.partition.placement import Placement

Body = Callable[..., Sequence[Node]]
"""Takes a builder and the blocks, and gives the blocks of the results."""


def per_block(
    build: Builder, operands: Sequence[tuple[Node, Placement]], results: Sequence[Placement], body: Body
) -> list[Node]:
    """The placements must divide their arrays."""
    inner = Builder(build.location)
    blocks = [parameter(_scaled(x.type, at, lambda size, peers: size // peers)) for x, at in operands]
    graph = replace(inner.finish(blocks, body(inner, *blocks)), terminator="sdy.return")
    types = tuple(_scaled(x.type, at, int.__mul__) for x, at in zip(graph.results, results, strict=True))
    attributes = results[0].mesh.manual_attributes([at.spec for _, at in operands], [at.spec for at in results])
    computation = Node(
        Kind.OPAQUE,
        tuple(x for x, _ in operands),
        ValueType(),
        name="sdy.manual_computation",
        attributes=tuple(attributes.items()),
        effect=Effect.EXCHANGE,
        regions=(graph,),
        result_types=types,
    )
    build.add(computation)
    return [build.result(computation, index) for index in range(len(types))]


def groups_along(at: Placement, axis: int) -> Groups:
    return Groups(at.mesh.groups(at.spec[axis]), across_partitions=True)


def first_index(build: Builder, groups: Groups, length: int, element: str = "i32") -> Node:
    """In the whole array, of this device's block of that length."""
    first = build.by_place(groups, range(0, groups.peers * length, length))
    return first if element == "i32" else build.pointwise("convert", first, element=element)


def rows_of_peer(build: Builder, x: Node, at: Placement, axis: int, rows: range) -> Node | None:
    """They are counted from the start of this device's block, wrap around, and all lie in one block."""
    if not rows:
        return None
    hops, start = divmod(rows.start, x.shape[axis])
    part, peers = build.slice(x, {axis: (start, start + len(rows), 1)}), at.peers(axis)
    places = [(place - hops) % peers for place in range(peers)]
    return build.permute(part, groups_along(at, axis), places) if peers > 1 else part


def _scaled(value_type: ValueType, at: Placement, scale: Callable[[int, int], int]) -> ValueType:
    return value_type.reshaped(tuple(scale(size, at.peers(axis)) for axis, size in enumerate(value_type.shape)))
