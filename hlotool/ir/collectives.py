"""Builds the collectives that passes add but do not look into."""

from dataclasses import replace

from jaxlib.mlir import ir

from hlotool.ir.builder import Builder, parameter
from hlotool.ir.graph import Effect, Kind, Node
from hlotool.ir.groups import Groups
from hlotool.layout import Shape


def all_gather(build: Builder, x: Node, groups: Groups, axis: int) -> Node:
    shape = _resized(x.shape, axis, x.shape[axis] * groups.peers)
    return build.add(replace(_op("all_gather", x, groups, shape, all_gather_dim=axis), gathered_from=groups))


def all_reduce(build: Builder, x: Node, groups: Groups, combiner: str) -> Node:
    return build.add(_combining(_op("all_reduce", x, groups, x.shape), combiner, build.location))


def reduce_scatter(build: Builder, x: Node, groups: Groups, combiner: str, axis: int) -> Node:
    op = _op(
        "reduce_scatter", x, groups, _resized(x.shape, axis, x.shape[axis] // groups.peers), scatter_dimension=axis
    )
    return build.add(_combining(op, combiner, build.location))


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _op(name: str, x: Node, groups: Groups, shape: Shape, **axes: int) -> Node:
    assert groups.across_partitions
    attributes = {
        "replica_groups": groups.attribute(),
        "use_global_device_ids": ir.UnitAttr.get(),
        **groups.channel(),
        **{key: ir.IntegerAttr.get(ir.IntegerType.get_signless(64), axis) for key, axis in axes.items()},
    }
    result, items = x.type.reshaped(shape), tuple(attributes.items())
    return Node(Kind.OPAQUE, (x,), result, name=f"stablehlo.{name}", attributes=items, effect=Effect.COLLECTIVE)


def _combining(op: Node, combiner: str, location: ir.Location | None) -> Node:
    body, scalars = Builder(location), [parameter(op.type.reshaped(())) for _ in range(2)]
    return replace(op, regions=(body.finish(scalars, [body.pointwise(combiner, *scalars)]),))
