"""Asks Shardy how the operand and result of each unpartitioned FFT would be sharded, were the FFT no obstacle.

The answers only guide the plan. A manual computation reshards whatever reaches it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy

from hlotool.ir import Builder, Graph, Kind, New, Node, query, rebuild
from hlotool.ir.emit import emit
from hlotool.ir.meshes import Mesh, Spec, meshes_of, propagate_shardings, read_sharding
from hlotool.ir.readers import covers_its_axes, transform_of
from hlotool.rewrite.partition.placement import in_global_blocks, is_global_control_flow

_TAG = "hlotool.probe"


@dataclass(frozen=True)
class FftSharding:
    mesh: Mesh
    operand: Spec
    result: Spec


def is_global_fft(node: Node) -> bool:
    return (
        node.kind is Kind.OPAQUE
        and node.name == "stablehlo.fft"
        and node.unpartitioned
        and node.type.is_plain
        and covers_its_axes(transform_of(dict(node.attributes)), node.shape)
        and all("." not in name for name, _ in node.attributes)
    )


def global_ffts(graph: Graph) -> Iterator[Node]:
    """In the sequence in which `in_global_blocks` meets them."""
    yield from filter(is_global_fft, graph.nodes)
    for node in filter(is_global_control_flow, graph.nodes):
        for region in node.regions:
            yield from global_ffts(region)


def propagate(graph: Graph, module: ir.Module) -> list[FftSharding | None]:
    """One answer for each of `global_ffts`. None where the FFT is not sharded, or not in a known way."""
    tags = count()

    def tagged(build: Builder, value: Node) -> Node:
        tag = (_TAG, ir.IntegerAttr.get(ir.IntegerType.get_signless(64), next(tags)))
        return build.pointwise("negate", value, attributes=(tag,))

    def stand_in(build: Builder, node: Node, new: New) -> Node:
        value, last = tagged(build, new(node.operands[0])), len(node.shape) - 1
        value = build.pointwise("convert" if node.type.is_complex else "real", value, element=node.type.element)
        growth = node.shape[last] - value.shape[last]
        return tagged(build, build.pad(value, build.scalar(0, node.type.element), {last: (0, growth, 0)}))

    stand_ins = in_global_blocks(graph, lambda block: rebuild(block, stand_in, filter(is_global_fft, block.nodes)))
    probed = emit(stand_ins, module)
    propagate_shardings(probed)
    meshes, found = meshes_of(probed), {}
    for operation in query.nested(probed.operation):
        if _TAG in operation.attributes and "sdy.sharding" in operation.attributes:
            (sharding,) = sdy.TensorShardingPerValueAttr(operation.attributes["sdy.sharding"]).shardings
            found[operation.attributes[_TAG].value] = read_sharding(sharding, meshes)
    return [_joined(found.get(index), found.get(index + 1), meshes_of(module)) for index in range(0, next(tags), 2)]


def _joined(
    operand: tuple[Mesh, Spec] | None, result: tuple[Mesh, Spec] | None, meshes: dict[str, Mesh]
) -> FftSharding | None:
    if operand is None or operand[0].name not in meshes or not any(operand[1]):
        return None
    mesh, spec = operand
    reachable = result and result[0].name == mesh.name and sorted(sum(result[1], ())) == sorted(sum(spec, ()))
    return FftSharding(meshes[mesh.name], spec, result[1] if result and reachable else spec)
