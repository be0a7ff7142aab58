"""Turns drafts into calls, and settles the buffers that they take and give.

XLA's CPU exchange takes and gives one buffer for each peer. It drops the slices and the concatenation that it wraps
them in if it meets their opposites, so a kernel beside an exchange has such buffers too.
"""

from collections.abc import Sequence
from dataclasses import replace

from hlotool.ir import Builder, Graph, KernelCall, Kind, New, Node, Spans, ValueType, rebuild
from hlotool.kernels import calls
from hlotool.kernels.description import Array, Binding, Kernel
from hlotool.kernels.sweeps import may_overwrite
from hlotool.kernels.verifier import verify
from hlotool.rewrite.common import is_wide
from hlotool.rewrite.common.ops import scalar_of
from hlotool.rewrite.kernels import windows
from hlotool.rewrite.kernels.drafts import Draft
from hlotool.rewrite.kernels.ordering import Ordering
from hlotool.rewrite.kernels.storage import Drafts
from hlotool.target import Target


def called(graph: Graph, drafts: Drafts, target: Target) -> Graph:
    caller = _Caller(graph, drafts, target)
    return rebuild(caller.ordering.graph, caller.rule)


def with_blank_tiles(graph: Graph, target: Target) -> Graph:
    """A tile loop overwrites all of each array that it writes, so those need memory but no fill."""

    def unfilled(build: Builder, loop: Node, new: New) -> Node | None:
        if loop.tiling is None or not loop.regions[1].has(Kind.KERNEL):
            return None
        operands = list(map(new, loop.operands))
        for port in range(1 + loop.tiling.reads, len(loop.result_types or ())):
            if is_wide(fill := loop.operands[port]) and (filler := scalar_of(fill)):
                # The filler stays as an operand, since XLA would merge equal calls.
                scalar, whole = (Array(x.real_element, 1 + x.is_complex, x.size) for x in (filler.type, fill.type))
                kernel = Kernel(whole.element, (0,), (scalar,), (whole,), (), (), Binding((1, 1)))
                (operands[port],) = call(build, kernel, target, [new(filler)], [fill.type])
        return build.copy(loop, operands)

    return rebuild(graph, unfilled)


def call(
    build: Builder, kernel: Kernel, target: Target, arrays: Sequence[Node], results: Sequence[ValueType]
) -> list[Node]:
    """An array in one buffer keeps its shape, since XLA would copy a loop's whole carry to reshape it."""
    verify(kernel)
    counts, operands = kernel.binding.buffers, list[Node]()
    for array, count in zip(arrays, counts, strict=False):
        operands += _split(build, array, count) if count > 1 else [_as_given(array)]
    types = [ValueType((1, buffer.size), calls.element_of(buffer)) for buffer in calls.buffers(kernel)[1]]
    places = [kernel.buffers_of(number) for number in range(len(arrays), len(counts))]
    for own, result in zip(places, results, strict=True):
        types[own[0]] = result if len(own) == 1 else types[own[0]]
    for new, old in calls.aliased_buffers(kernel).items():
        types[new] = operands[old].type
    payload = KernelCall(kernel, max(len(target.local_devices), 1))
    made = build.add(Node(Kind.KERNEL, tuple(operands), ValueType(), payload=payload, result_types=tuple(types)))
    parts = ([build.result(made, place) for place in own] for own in places)
    joined = (build.concatenate(each, 0) if len(each) > 1 else each[0] for each in parts)
    return [build.reshape(array, result.shape) for array, result in zip(joined, results, strict=True)]


def _as_given(array: Node) -> Node:
    """By the kernel that made it, if one did."""
    given = _unshaped(array)
    return given if given.kind is Kind.RESULT and given.operands[0].kind is Kind.KERNEL else array


def _split(build: Builder, array: Node, peers: int) -> list[Node]:
    by_peer = build.reshape(_unshaped(array), (peers, -1))
    return [build.slice(by_peer, {0: (peer, peer + 1, 1)}) for peer in range(peers)]


def _unshaped(node: Node) -> Node:
    return _unshaped(node.operands[0]) if node.kind is Kind.RESHAPE else node


class _Caller:
    def __init__(self, graph: Graph, drafts: Drafts, target: Target) -> None:
        self._graph, self._drafts, self._target = graph, drafts, target
        self._users, self._spans, self.ordering = graph.users(), Spans(graph), Ordering(graph)
        self._bound = {node: self._with_writes(node, self._by_peer(node)) for node in drafts}
        self._made: dict[Node, Node] = {}

    def rule(self, build: Builder, node: Node, new: New) -> Node | None:
        if node.kind is Kind.EXCHANGE and (self._is_given(node.operands[0]) or self._drafts.keys() & self._users[node]):
            payload = build.reshape(_unshaped(new(node.operands[0])), (node.groups.peers, -1))
            return build.reshape(build.exchange(payload, node.groups), node.shape)
        if node in self._drafts:
            draft, operands, results = self._bound[node]
            kernel = self._in_place(node, draft.kernel, operands)
            kernel = replace(kernel, binding=kernel.binding._replace(spares=self._spares(node, kernel)))
            made = call(build, kernel, self._target, list(map(new, operands)), list(map(self._last_type, results)))
            self._made |= {old: build.reshape(array, old.shape) for old, array in zip(results, made, strict=True)}
            return made[0]  # a placeholder: only its results read it
        return self._made.get(node, build.scalar(0, node.type.element) if self._is_given(node) else None)

    def _is_given(self, node: Node) -> bool:
        return node.kind is Kind.RESULT and node.operands[0] in self._drafts

    def _results(self, node: Node) -> list[Node]:
        return sorted(filter(None, self._users[node]), key=lambda result: result.index)

    def _last_type(self, node: Node) -> ValueType:
        """Of the last kernel that may take its buffer over. XLA uses scratch for a buffer that is reshaped later."""
        while len(self._users[node]) == 1 and (user := self._users[node][0]) in self._drafts:
            alike = (
                x for x in self._results(user) if (x.type.size, x.type.element) == (node.type.size, node.type.element)
            )
            if (following := next(alike, None)) is None:
                break
            node = following
        return node.type

    def _by_peer(self, node: Node) -> Draft:
        draft = self._drafts[node]
        sent = [self._users[result][0] if len(self._users[result]) == 1 else None for result in self._results(node)]
        for array, exchange in reversed(list(enumerate([*node.operands, *sent]))):
            if exchange and self._is_by_peer(exchange) and not draft.accumulates(array):
                draft = draft.in_buffers(array, exchange.groups.peers)
        return draft

    def _is_by_peer(self, node: Node) -> bool:
        return node.kind is Kind.EXCHANGE and not self._target.exchanges_one_buffer

    def _with_writes(self, node: Node, draft: Draft) -> tuple[Draft, tuple[Node, ...], list[Node]]:
        """With its operands and the values that it gives. A result that only updates a slice is written there."""
        operands, results = node.operands, self._results(node)
        group = {node, *results}
        for number, result in enumerate(results):
            write, *others = self._users[result]
            is_update = write and write.kind is Kind.WRITE_WINDOW and write.operands[1] is result and not others
            if not (write and is_update and self._spans.together(node, write) and not self.ordering.is_grouped(write)):
                continue
            reads_kernel = not group.isdisjoint((write.operands[0], *write.operands[2:]))
            can_join = not reads_kernel and self.ordering.can_group(group | {write})
            if can_join and (found := windows.writing(draft, operands, draft.operands + number, write)):
                (draft, operands), results[number] = found, write
                group.add(write)
        self.ordering.group(group)
        return draft, operands, results

    def _spares(self, node: Node, kernel: Kernel) -> int:
        """XLA gives their memory to the exchange next, which then finds huge pages there. Only the first kernel has
        them, and only if it reads no scratch, so that they never raise the peak."""
        size, is_first = kernel.results[0].size, node is next(iter(self._drafts)) and not kernel.binding.aliases
        reads_scratch = any(x.kind is not Kind.PARAMETER and x.type.size > size // 16 for x in node.operands)
        has_exchange = is_first and any(map(self._is_by_peer, self._graph.walk()))
        return kernel.binding.buffers[len(kernel.operands)] if has_exchange and not reads_scratch else 0

    def _in_place(self, node: Node, kernel: Kernel, operands: Sequence[Node]) -> Kernel:
        """Each result takes the buffer of an operand that nothing else reads, if it can."""
        aliases = dict(kernel.binding.aliases)
        for number, operand in enumerate(node.operands):
            is_spent = len(self._users[operand]) == 1 and self._spans.may_overwrite(operand) and not operand.is_view
            # XLA fills the program's result with every other buffer of a chain, starting with the first. So kernels
            # and exchanges that take turns need one buffer of scratch, and two if one of them works in place.
            takes_turns = operand.kind is Kind.EXCHANGE and self._target.exchanges_one_buffer
            if is_spent and not takes_turns:
                results = (x for x in range(len(operands), len(kernel.arrays)) if x not in aliases)
                if (result := next((x for x in results if may_overwrite(kernel, x, number)), None)) is not None:
                    aliases[result] = number
        return replace(kernel, binding=kernel.binding._replace(aliases=tuple(sorted(aliases.items()))))
