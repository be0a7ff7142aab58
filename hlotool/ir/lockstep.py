"""Keeps the permutations that passes add out of blocks that only some devices may run.

An exchange waits for its own group, but a `collective_permute` can wait for every device. So in a branch or loop
that is not proved to be the same for all, a permutation is written as an exchange.
"""

from collections.abc import Iterable

from hlotool.ir.builder import Builder, New, rebuild
from hlotool.ir.graph import Graph, Kind, Node, in_every_block, with_regions
from hlotool.ir.variation import is_function_of_operands
from hlotool.ir.walks import computed_from
from hlotool.layout.view import inverse_permutation


def without_partial_permutations(graph: Graph) -> Graph:
    return _checked(graph, (), is_global=True) if graph.has(Kind.PERMUTE) else graph


def _checked(graph: Graph, same_parameters: Iterable[Node], is_global: bool) -> Graph:
    """For a block that all devices run equally often. It `is_global` outside manual computations."""
    same, changed = _same_on_all_devices(graph, same_parameters), {}
    for node in graph.nodes:
        if not any(region.has(Kind.PERMUTE) for region in node.regions):
            continue
        if node.name == "sdy.manual_computation":
            changed[node] = tuple(_checked(region, (), False) for region in node.regions)
            continue
        ports = _same_ports(node, same)
        if (is_global and node.unpartitioned) or _has_same_predicate(node, ports):
            changed[node] = tuple(_checked(region, _at(node, region, ports), is_global) for region in node.regions)
        else:
            changed[node] = tuple(in_every_block(region, _with_exchanges) for region in node.regions)
    return with_regions(graph, changed)


def _same_on_all_devices(graph: Graph, parameters: Iterable[Node]) -> set[Node]:
    return computed_from(graph.nodes, parameters, is_function_of_operands)


def _same_ports(node: Node, same: set[Node]) -> set[int]:
    """The operands that are the same on all devices, and that stay so on every trip of a loop."""
    ports = {port for port, operand in enumerate(node.operands) if operand in same}
    while _is_loop(node):
        body = node.regions[1]
        inside = _same_on_all_devices(body, _at(node, body, ports))
        lost = ports.intersection(port for port, result in enumerate(body.results) if result not in inside)
        if not lost:
            break
        ports -= lost
    return ports


def _has_same_predicate(node: Node, ports: set[int]) -> bool:
    if not _is_loop(node):
        return 0 in ports
    condition = node.regions[0]
    return condition.results[0] in _same_on_all_devices(condition, _at(node, condition, ports))


def _is_loop(node: Node) -> bool:
    return node.name == "stablehlo.while"


def _at(node: Node, region: Graph, ports: set[int]) -> list[Node]:
    """A region's parameters stand for the last operands of its op."""
    first = len(node.operands) - len(region.parameters)
    return [parameter for port, parameter in enumerate(region.parameters, first) if port in ports]


def _with_exchanges(block: Graph) -> Graph:
    def as_exchange(build: Builder, node: Node, new: New) -> Node | None:
        if node.kind is not Kind.PERMUTE or len(node.permutation.groups.rows) == 1:
            return None
        groups, rank = node.permutation.groups, len(node.shape)
        copies = build.broadcast(new(node.operands[0]), (groups.peers, *node.shape), range(1, rank + 1))
        sender = build.by_place(groups, inverse_permutation(node.permutation.places))
        received = build.read_window(build.exchange(copies, groups), {0: sender}, (1, *node.shape))
        return build.reshape(received, node.shape)

    return rebuild(block, as_exchange)
