"""Which buffers stencils write: in place where a point reads only its own old value, and never a carry in use."""

from dataclasses import replace

from hlotool.ir import Builder, Graph, Kind, New, Node, Spans, rebuild
from hlotool.kernels.stencils.description import Stencil
from hlotool.kernels.stencils.halos import may_overwrite


def stencils_in(block: Graph) -> dict[Node, Stencil]:
    return {x: kernel for x in block.nodes if x.kind is Kind.KERNEL and isinstance(kernel := x.call.kernel, Stencil)}


def in_place(block: Graph) -> Graph:
    if not (stencils := stencils_in(block)):
        return block
    users, spans, position = block.users(), Spans(block), {node: place for place, node in enumerate(block.nodes)}

    def is_last_reader(node: Node, operand: Node) -> bool:
        """XLA would order other ops as it likes, but kernels that this one follows are done."""
        others = [user for user in users[operand] if user is not node]
        is_done = all(x in stencils and position[x] < position[node] and _feeds(x, node) for x in others)
        return is_done and node.operands.count(operand) == 1 and spans.may_overwrite(operand) and not operand.is_view

    def overwrite(build: Builder, node: Node, new: New) -> Node | None:
        stencil, first = stencils[node], len(node.operands)
        aliases = dict(stencil.binding.aliases)
        for number, operand in enumerate(node.operands):
            free = (first + place for place, each in enumerate(node.result_types or ()) if each == operand.type)
            fitting = (x for x in free if x not in aliases and may_overwrite(stencil, x, number))
            if number not in aliases.values() and is_last_reader(node, operand) and (result := next(fitting, None)):
                aliases[result] = number
        if len(aliases) == len(stencil.binding.aliases):
            return None
        kernel = replace(stencil, binding=stencil.binding._replace(aliases=tuple(sorted(aliases.items()))))
        return build.add(
            replace(node, operands=tuple(map(new, node.operands)), payload=replace(node.call, kernel=kernel))
        )

    return rebuild(block, overwrite, stencils)


def _feeds(first: Node | None, second: Node) -> bool:
    return any(x.kind is Kind.RESULT and x.operands[0] is first for x in second.operands)


def would_copy(body: Graph) -> bool:
    """Whether XLA must copy a stencil's field at the end of a trip, since its place among the carries is taken."""
    body = in_place(body)
    position, users, stencils = {node: place for place, node in enumerate(body.nodes)}, body.users(), stencils_in(body)
    for old, new in zip(body.parameters, body.results, strict=False):
        readers = [x for user in users[old] for x in (users[user] if user and user.kind is Kind.RESHAPE else [user])]
        source = _owner(new, stencils)
        if source.kind is Kind.PARAMETER and source is not old and not stencils.keys().isdisjoint(users[source]):
            return True
        is_fresh = source.kind is Kind.RESULT and source.operands[0] in stencils
        if is_fresh and any(x is None or position[x] >= position[source.operands[0]] for x in readers):
            return True
    return False


def _owner(node: Node, stencils: dict[Node, Stencil]) -> Node:
    """The first value that had its buffer."""
    while True:
        if node.kind is Kind.RESHAPE:
            node = node.operands[0]
            continue
        stencil = stencils.get(node.operands[0]) if node.kind is Kind.RESULT else None
        if not stencil or (old := dict(stencil.binding.aliases).get(len(stencil.operands) + node.index)) is None:
            return node
        node = node.operands[0].operands[old]
