"""Turns drafts into calls, and settles the buffers that they take and give.

XLA's CPU exchange takes and gives one buffer for each peer. It drops the slices and the concatenation that it wraps
them in if it meets their opposites, so a kernel beside an exchange has such buffers too.
"""

from dataclasses import replace

from hlotool.ir import Builder, Graph, KernelCall, Kind, New, Node, Spans, ValueType, rebuild
from hlotool.kernels.description import Access, Kernel
from hlotool.rewrite.common import is_wide
from hlotool.rewrite.common.ops import generated_values, scalar_of
from hlotool.rewrite.kernels import windows
from hlotool.rewrite.kernels.storage import Drafts
from hlotool.rewrite.kernels.windows import Bound
from hlotool.target import Target


def called(graph: Graph, drafts: Drafts, target: Target) -> Graph:
    return rebuild(graph, _Caller(graph, drafts, target).rule)


def with_blank_tiles(graph: Graph, target: Target) -> Graph:
    """A tile loop overwrites all of each array that it writes, so those need memory but no fill."""

    def unfilled(build: Builder, loop: Node, new: New) -> Node | None:
        if loop.tiling is None or not loop.regions[1].has(Kind.KERNEL):
            return None
        operands = list(map(new, loop.operands))
        for port in range(1 + loop.tiling.reads, len(loop.result_types or ())):
            if is_wide(fill := loop.operands[port]) and (filler := scalar_of(fill)):
                # The filler stays as an operand, since XLA would merge equal calls.
                scalar, whole = (
                    Access(x.real_element, 1 + x.is_complex, (0,), x.size, (0,), ()) for x in (filler.type, fill.type)
                )
                kernel = Kernel(whole.element, (0,), (scalar,), (), (), whole)
                operands[port] = _call(build, kernel, target, [new(filler)], fill.type)
        return build.copy(loop, operands)

    return rebuild(graph, unfilled)


def _call(build: Builder, kernel: Kernel, target: Target, arrays: list[Node], result: ValueType) -> Node:
    """An array in one buffer keeps its shape, since XLA would copy a loop's whole carry to reshape it."""
    call, operands = KernelCall(kernel, max(len(target.local_devices), 1)), list[Node]()
    for array, load in zip(arrays, kernel.loads, strict=True):
        operands += _split(build, array, len(load.buffers)) if len(load.buffers) > 1 else [_as_given(array)]
    part = result if len(kernel.store.buffers) == 1 else ValueType((1, kernel.store.buffer_size), result.element)
    part = part if kernel.overwritten is None else operands[kernel.overwritten].type
    types = (part,) * len(kernel.store.buffers) + (ValueType((1, part.bytes), "ui8"),) * kernel.spares
    made = build.add(Node(Kind.KERNEL, tuple(operands), ValueType(), payload=call, result_types=types))
    return build.reshape(build.concatenate([build.result(made, i) for i in kernel.store.buffers], 0), result.shape)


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
        self._users, self._spans, self._generated = graph.users(), Spans(graph), generated_values(graph)

    def rule(self, build: Builder, node: Node, new: New) -> Node | None:
        if node.kind is Kind.EXCHANGE and any(x in self._drafts for x in (*node.operands, *self._users[node])):
            payload = build.reshape(_unshaped(new(node.operands[0])), (node.groups.peers, -1))
            return build.reshape(build.exchange(payload, node.groups), node.shape)
        if node in self._drafts:
            draft, operands = self._bound(node)
            kernel = draft.kernel()
            kernel = replace(kernel, overwritten=self._overwritten(node, kernel), spares=self._spares(node, kernel))
        elif found := self._writing(node):
            draft, operands = found
            kernel = draft.kernel()
            kernel = replace(kernel, overwritten=kernel.loads[-1].buffers[0])
        else:
            return None
        made = _call(build, kernel, self._target, list(map(new, operands)), self._last_type(node))
        return build.reshape(made, node.shape)

    def _last_type(self, node: Node) -> ValueType:
        """Of the last kernel that may take its buffer over. XLA uses scratch for a buffer that is reshaped later."""
        while len(self._users[node]) == 1 and (user := self._users[node][0]) in self._drafts:
            if (user.type.size, user.type.element) != (node.type.size, node.type.element):
                break
            node = user
        return node.type

    def _writing(self, node: Node) -> Bound | None:
        update = node.operands[1] if node.kind is Kind.WRITE_WINDOW else None
        if update not in self._drafts or self._users[update] != [node] or not self._spans.together(update, node):
            return None
        return windows.writing(self._bound(update), node)

    def _bound(self, node: Node) -> Bound:
        draft, (user, *others) = self._drafts[node], self._users[node]
        if user and self._is_by_peer(user) and not others:
            apart = replace(draft, store=replace(draft.store, buffers=user.groups.peers))
            draft = draft if apart.cuts is None else apart
        bound = draft, node.operands
        for port, operand in enumerate(node.operands):
            if self._is_by_peer(operand):
                loads = [*bound[0].loads]
                loads[port] = replace(loads[port], buffers=operand.groups.peers)
                apart = replace(bound[0], loads=tuple(loads))
                bound = bound if apart.cuts is None else (apart, bound[1])
            elif operand.kind is Kind.READ_WINDOW and self._spans.together(operand, node):
                is_stored = operand.operands[0] not in self._generated  # else XLA would have to store all of it
                bound = (windows.reading(bound, port) if is_stored else None) or bound
        return bound

    def _is_by_peer(self, node: Node) -> bool:
        return node.kind is Kind.EXCHANGE and not self._target.exchanges_one_buffer

    def _spares(self, node: Node, kernel: Kernel) -> int:
        """XLA gives their memory to the exchange next, which then finds huge pages there. Only the first kernel has
        them, and only if it reads no scratch, so that they never raise the peak."""
        reads_scratch = any(x.kind is not Kind.PARAMETER and x.type.size > node.type.size // 16 for x in node.operands)
        is_first = node is next(iter(self._drafts))
        return (
            len(kernel.store.buffers)
            if is_first and any(map(self._is_by_peer, self._graph.walk())) and not reads_scratch
            else 0
        )

    def _overwritten(self, node: Node, kernel: Kernel) -> int | None:
        """An operand that nothing else reads, if the result can take its place."""
        for number, operand in enumerate(node.operands):
            is_spent = len(self._users[operand]) == 1 and self._spans.may_overwrite(operand) and not operand.is_view
            # XLA fills the program's result with every other buffer of a chain, starting with the first. So kernels
            # and exchanges that take turns need one buffer of scratch, and two if one of them works in place.
            takes_turns = operand.kind is Kind.EXCHANGE and self._target.exchanges_one_buffer
            if is_spent and not takes_turns and kernel.may_overwrite(number):
                return kernel.loads[number].buffers[0]
        return None
