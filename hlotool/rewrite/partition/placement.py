"""Asks Shardy how it would shard each value of a graph of whole arrays.

The answers only guide a rewrite. A manual computation reshards whatever reaches it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy

from hlotool.ir import Graph, Kind, Node, names, query, walks
from hlotool.ir.emit import emit
from hlotool.ir.meshes import Mesh, Spec, meshes_of, propagate_shardings, read_sharding
from hlotool.rewrite.common import Context

_PROBE = "hlotool.probe."


@dataclass(frozen=True)
class Placement:
    mesh: Mesh
    spec: Spec

    def peers(self, axis: int) -> int:
        return self.mesh.count(self.spec[axis])

    @property
    def sharded_axes(self) -> list[int]:
        return [axis for axis, mesh_axes in enumerate(self.spec) if mesh_axes]

    def divides(self, node: Node) -> bool:
        return all(size % self.peers(axis) == 0 for axis, size in enumerate(node.shape))

    def along(self, axis: int, mesh_axes: tuple[str, ...]) -> "Placement":
        return replace(self, spec=(*self.spec[:axis], mesh_axes, *self.spec[axis + 1 :]))

    def whole(self, rank: int) -> "Placement":
        return replace(self, spec=((),) * rank)


Placements = dict[Node, Placement]


def is_global_control_flow(node: Node) -> bool:
    return node.name in names.CONTROL_FLOW and "mhlo.frontend_attributes" not in dict(node.attributes)


def global_nodes(graph: Graph) -> Iterator[Node]:
    """Of the entry block and its control flow, but of no manual computation."""
    for node in graph.nodes:
        yield node
        for region in node.regions if is_global_control_flow(node) else ():
            yield from global_nodes(region)


def in_global_blocks(graph: Graph, rewrite: Callable[[Graph], Graph]) -> Graph:
    """Applies a pass to each of those blocks, outermost first."""
    return walks.map_regions(
        rewrite(graph), lambda op, body: in_global_blocks(body, rewrite) if is_global_control_flow(op) else body
    )


def in_placed_blocks(graph: Graph, context: Context, rewrite: Callable[[Graph, Placements], Graph]) -> Graph:
    """Likewise, for a pass that is told the placements. It must keep the regions of the ops that it keeps."""
    assert context.module is not None
    if (key := (Placement, graph)) not in context.analyses:
        context.analyses[key] = _propagated(graph, context.module)
    return in_global_blocks(graph, lambda block: rewrite(block, context.analyses[key]))


def _propagated(graph: Graph, module: ir.Module) -> Placements:
    nodes = list(global_nodes(graph))
    probed = emit(_numbered(graph, {node: number for number, node in enumerate(nodes)}), module)
    propagate_shardings(probed)
    meshes, known = meshes_of(probed), meshes_of(module)
    devices, found = query.device_counts(module)[1], Placements()

    def note(node: Node, attribute: ir.Attribute) -> None:
        if (read := read_sharding(attribute, meshes)) and read[0].name in known and read[0].devices.size == devices:
            is_reduced = not len(sdy.TensorShardingAttr(attribute).unreduced_axes)
            if is_reduced and node.type.is_plain and len(read[1]) == len(node.shape):
                found[node] = Placement(known[read[0].name], read[1])

    main = query.entry_function(probed)
    assert main is not None
    for parameter, notes in zip(graph.parameters, query.attributes_of(main).get("arg_attrs", ()), strict=False):
        if "sdy.sharding" in notes:
            note(parameter, notes["sdy.sharding"])
    of_results = {}
    for operation in query.nested(main):
        location = operation.location
        if isinstance(location, ir.NameLoc) and location.name_str.startswith(_PROBE) and len(operation.results):
            of_results[nodes[int(location.name_str.removeprefix(_PROBE))]] = _result_shardings(operation)
    for node in nodes:
        op, index = (node.operands[0], node.index) if node.kind is Kind.RESULT else (node, 0)
        if node.result_types is None and index < len(of_results.get(op, ())):
            note(node, of_results[op][index])
        for region in node.regions if is_global_control_flow(node) else ():
            for parameter, attribute in zip(region.parameters, of_results.get(node, ()), strict=False):
                if node.name == "stablehlo.while":
                    note(parameter, attribute)
            captured = zip(region.parameters[::-1][: region.captures], node.operands[::-1], strict=False)
            found.update({inner: found[outer] for inner, outer in captured if outer in found})
    return found


def _result_shardings(operation: ir.OpView) -> list[ir.Attribute]:
    attributes = query.attributes_of(operation)
    if query.name_of(operation) in ("sdy.reshard", "sdy.sharding_constraint"):
        return [attributes["sharding"]]
    several = attributes.get("sdy.sharding", attributes.get("out_shardings"))
    return [] if several is None else list(sdy.TensorShardingPerValueAttr(several).shardings)


def _numbered(graph: Graph, numbers: dict[Node, int]) -> Graph:
    """Propagation keeps an op's location, so that says which node it was."""
    new = {parameter: parameter for parameter in graph.parameters}
    for node in graph.nodes:
        regions = tuple(_numbered(x, numbers) for x in node.regions) if is_global_control_flow(node) else node.regions
        location = ir.Location.name(f"{_PROBE}{numbers[node]}")
        new[node] = replace(node, operands=tuple(new[x] for x in node.operands), regions=regions, location=location)
    return replace(graph, nodes=tuple(new[x] for x in graph.nodes), results=tuple(new[x] for x in graph.results))
