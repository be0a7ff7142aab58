"""Runs all the ops from a pad of a sharded array to the slices or convolutions that undo it on each device's block."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from hlotool.ir import Builder, Graph, Kind, Node, effects
from hlotool.rewrite.common import Context, rewrite
from hlotool.rewrite.indexing.selection import KINDS
from hlotool.rewrite.partition.exchange_halos import with_windows
from hlotool.rewrite.partition.overlapping import Blocks, Local, local_op
from hlotool.rewrite.partition.per_block import per_block
from hlotool.rewrite.partition.placement import Placement, Placements, global_nodes, in_global_blocks, in_placed_blocks

_PADS = (Kind.PAD, Kind.CONCATENATE)


@rewrite("padded blocks", exact=True, whole=True, suits="smallest_respelled_bytes")
def pad_blocks(graph: Graph, context: Context) -> Graph:
    """Pads each device's block with a halo, and runs the stencil or convolution on that."""
    if not any(x.kind in _PADS and context.target.is_worth_respelling(x.type.bytes) for x in global_nodes(graph)):
        return graph
    before = len(context.log.fired)

    def in_block(block: Graph, placements: Placements) -> Graph:
        chosen = _chosen(block, _inferred(block, placements, context), placements, context)
        return _Writer(block, chosen).written() if chosen else block

    rewritten = in_placed_blocks(in_global_blocks(graph, with_windows), context, in_block)
    return rewritten if len(context.log.fired) > before else graph


def _inferred(graph: Graph, placements: Placements, context: Context) -> dict[Node, Local]:
    """Every op that could run on blocks, in program order."""
    known, found, from_large = dict[Node, Blocks](), dict[Node, Local](), set[Node]()

    def fits(x: Node, wanted: Blocks) -> bool:
        if x.kind is Kind.BROADCAST and (x not in found or known[x].is_plain(x)):
            return fits(x.operands[0], _before(x, wanted))
        if x in known:
            return (known[x].mesh, known[x].splits) == (wanted.mesh, wanted.splits)
        return x.type.is_plain and replace(wanted, ends={}).is_plain(x)

    def rank(x: Node) -> tuple[bool, bool, int]:
        """A padded array leads. Failing that, one that is stored."""
        is_padded = not replace(known[x], ends={}).is_plain(x)
        return is_padded and node.kind is Kind.POINTWISE, x.kind is not Kind.BROADCAST, x.type.size

    for node in (*graph.parameters, *graph.nodes):
        if context.target.is_worth_respelling(node.type.bytes) or not from_large.isdisjoint(node.operands):
            from_large.add(node)
        leads = [x for x in node.operands if x in known]
        if leads and node.type.is_plain and node.result_types is None:
            is_symmetric = node.kind in (Kind.POINTWISE, Kind.CONCATENATE)
            op = local_op(node, max(leads, key=rank) if is_symmetric else leads[0], known)
            if op and op.result.is_valid(node) and all(map(fits, node.operands, op.operands)):
                found[node], known[node] = op, op.result
                continue
        at = placements.get(node)
        if at and at.sharded_axes and at.divides(node) and node in from_large:
            known[node] = Blocks.of(node, at)
    return found


def _before(broadcast: Node, blocks: Blocks) -> Blocks:
    return blocks.moved({to: axis for axis, to in enumerate(broadcast.axes)})


def _chosen(graph: Graph, ops: Mapping[Node, Local], placements: Placements, context: Context) -> dict[Node, Local]:
    """Padded arrays and strips are taken in connected groups, and only if no other op reads them."""
    users, unusual = graph.users(), {node for node, op in ops.items() if not op.result.is_plain(node)}
    seen, taken = set[Node](), set[Node]()
    for start in (node for node in ops if node in unusual and node not in seen):
        group, pending = list[Node | None](), list[Node | None]([start])
        while pending:
            if (node := pending.pop()) is None or node not in ops:
                group.append(None)
            elif node not in seen:
                seen.add(node)
                group.append(node)
                pending += [*(x for x in node.operands if x in unusual), *(users[node] if node in unusual else ())]
        pads = [x for x in group if x and x.kind in _PADS and not ops[x].result.splits.keys().isdisjoint(x.axes)]
        if pads and None in group:
            context.decline("the padded array has a reader that needs more than a block of it", pads[0])
        elif pads:
            context.fire("each device pads its own block, and is sent only a halo", pads[0])
            taken.update(filter(None, group))
    return _with_followers(ops, taken, users, placements)


def _with_followers(
    ops: Mapping[Node, Local], padded: set[Node], users: Mapping[Node, list[Node | None]], placements: Placements
) -> dict[Node, Local]:
    """Ops on ordinary blocks join those before them, so that a whole step is one manual computation."""
    taken, read = set(padded), {x for node in padded for x in node.operands}
    for node, op in ops.items():
        is_plain = all(x not in ops or ops[x].result.is_plain(x) for x in (node, *node.operands))
        is_beside = node.kind is Kind.SLICE and node.operands[0] in read  # XLA reshards for a stride
        if is_plain and node.kind is not Kind.BROADCAST and (is_beside or not taken.isdisjoint(node.operands)):
            at = op.result.placement(len(node.shape))
            taken.update([node] if placements.get(node, at) == at else ())
    for node in reversed(list(ops)):
        is_part_of_pad = any(user and user.kind in KINDS and user not in taken for user in users[node])
        if node.kind in KINDS and node not in padded and is_part_of_pad:
            taken.discard(node)  # `halo exchange` must see all of it
    return {node: op for node, op in ops.items() if node in taken}


class _Writer:
    """Puts the chosen ops in as few manual computations as their other readers allow."""

    def __init__(self, graph: Graph, ops: Mapping[Node, Local]) -> None:
        self._graph, self._ops, self._users, self._build = graph, ops, graph.users(), Builder()
        self._new = {x: x for x in graph.parameters}
        self._held: dict[Node, Local] = {}

    def written(self) -> Graph:
        for node in self._graph.nodes:
            if op := self._ops.get(node):
                if self._held and next(iter(self._held.values())).result.mesh != op.result.mesh:
                    self._flush()
                self._held[node] = op
                continue
            if effects.is_fence(node) or not self._held.keys().isdisjoint(node.operands):
                self._flush()
            self._new[node] = self._build.keep(node, tuple(self._new[x] for x in node.operands))
        self._flush()
        return self._build.finish(self._graph.parameters, [self._new[x] for x in self._graph.results], self._graph)

    def _flush(self) -> None:
        held, self._held = self._held, {}
        if not (results := [node for node in held if any(user not in held for user in self._users[node])]):
            return
        sources = (
            self._source(*pair) for node, op in held.items() for pair in zip(node.operands, op.operands, strict=True)
        )
        inputs = {(x, at.spec): at for x, at in sources if x not in held and not _is_scalar_constant(x)}

        def body(build: Builder, *blocks: Node) -> Sequence[Node]:
            given, made = dict(zip(inputs, blocks, strict=True)), dict[Node, Node]()

            def block(x: Node, wanted: Blocks) -> Node:
                shape = wanted.local(x.shape)
                if x in made:
                    return made[x]
                if self._is_remade(x):
                    return build.broadcast(block(x.operands[0], _before(x, wanted)), shape, x.axes)
                if _is_scalar_constant(x):
                    return build.copy(x, ())
                return build.reshape(given[x, self._source(x, wanted)[1].spec], shape)

            for node, op in held.items():
                build.location = node.location
                made[node] = op.write(build, *map(block, node.operands, op.operands))
            return [build.reshape(made[x], (*[1] * len(held[x].result.ends), *made[x].shape)) for x in results]

        self._build.location = results[0].location
        operands = [(self._new[x], at) for (x, _), at in inputs.items()]
        made = per_block(self._build, operands, [self._between(x) for x in results], body)
        self._new.update(zip(results, made, strict=True))

    def _is_remade(self, x: Node) -> bool:
        return x.kind is Kind.BROADCAST and x not in self._ops

    def _source(self, x: Node, wanted: Blocks) -> tuple[Node, Placement]:
        if self._is_remade(x):
            return self._source(x.operands[0], _before(x, wanted))
        return x, self._between(x) if x in self._ops else wanted.placement(len(x.shape))

    def _between(self, x: Node) -> Placement:
        """Between computations, blocks lie side by side. A strip has an axis more for each end that it belongs to."""
        blocks = self._ops[x].result
        at = blocks.placement(len(x.shape))
        return replace(at, spec=(*(split.mesh_axes for split in blocks.ends), *at.spec))


def _is_scalar_constant(x: Node) -> bool:
    return x.value is not None
