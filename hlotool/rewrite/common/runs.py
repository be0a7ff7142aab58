"""Finds runs: connected ops that all leave one digit alone, so that they can work on part of it at a time."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass

from hlotool.ir import Builder, Graph, Kind, Node, Spans, backward, forward, table, walks
from hlotool.layout import Digit, digits
from hlotool.rewrite.common.ops import Cut, generated_values, is_view_or_pointwise, operand_cuts
from hlotool.rewrite.common.pushing import on_changed_operands
from hlotool.rewrite.common.replacements import Replacement

_MOVES = (Kind.EXCHANGE, Kind.TRANSPOSE)
_HORIZON = 400  # ops to look past the last member, which keeps the search linear


@dataclass(frozen=True)
class Run:
    members: dict[Node, Digit]  # in program order
    inputs: tuple[Cut, ...]  # operands from outside that have the digit
    outputs: tuple[Node, ...]  # members that something outside reads

    @property
    def extent(self) -> int:
        return next(iter(self.members.values())).size

    @property
    def bytes_per_index(self) -> int:
        return max(node.type.bytes for node in self.members) // self.extent

    @property
    def last(self) -> Node:
        return next(reversed(self.members))

    def untiled(self) -> list[Node]:
        """Operands from outside that lack the digit."""
        cuts = (zip(node.operands, backward(node, d) or (), strict=True) for node, d in self.members.items())
        return list(dict.fromkeys(operand for pairs in cuts for operand, cut in pairs if cut is None))

    def replaced_by(self, build: Callable[[Builder, dict[Node, Node]], list[Node]]) -> Replacement:
        return Replacement((*(node for node, _ in self.inputs), *self.untiled()), self.outputs, self.last, build)

    def on_part(self, build: Builder, windows: list[Node], untiled: dict[Node, Node], length: int) -> list[Node]:
        """The outputs for `length` indices of the digit. Both windows and outputs have it as axis 0."""
        parts: dict[Cut, Node] = {}
        for (node, digit), window in zip(self.inputs, windows, strict=True):
            shape = digits.resized(node.shape, digit, length)
            parts[node, digit] = build.digit_back(window, shape, digit._replace(size=length))
        for cut in self.members.items():
            parts[cut] = on_changed_operands(build, cut, lambda *inner: parts[inner], untiled.__getitem__, length)
        cuts_out = ((node, self.members[node]) for node in self.outputs)
        return [build.digit_first(parts[cut], cut[1]._replace(size=length)) for cut in cuts_out]


class RunFinder:
    def __init__(self, graph: Graph, through_sums: bool = False) -> None:
        self._through_sums = through_sums
        self._graph = graph
        self._spans = Spans(graph)
        self._users = graph.users()
        self._position = {node: index for index, node in enumerate(graph.nodes)}
        self._generated = generated_values(graph)
        self.taken: set[Node] = set()  # members of earlier runs. Later ones may only repeat those that cost nothing

    def may_overwrite(self, value: Node, run: Run) -> bool:
        return self._spans.may_overwrite(value) and all(user in run.members for user in self._users[value])

    def grow(self, seed: Node, digit: Digit) -> Run | None:
        """The largest run around `seed` that no other path leaves and enters again."""
        if backward(seed, digit) is None:
            return None
        members = self._downstream(seed, digit)
        self._leave_trailing_moves(members)
        if seed not in members:
            return None
        self._leave_split_chains(members)
        outputs = tuple(node for node in members if any(user not in members for user in self._users[node]))
        self._add_upstream(members, seed)
        ordered = {node: members[node] for node in sorted(members, key=self._position.__getitem__)}
        inputs = (cut for node in ordered for cut in operand_cuts(node, ordered[node]) if cut[0] not in members)
        return Run(ordered, tuple(dict.fromkeys(inputs)), outputs)

    def _may_join(self, node: Node, seed: Node) -> bool:
        if node.kind is Kind.WRITE_WINDOW:
            return False  # it updates an array in place, all of which a run would copy
        understood = node.is_view or not (table.is_wall(node) or (table.entry_of(node).sums and not self._through_sums))
        return understood and self._spans.together(node, seed)

    def _downstream(self, seed: Node, digit: Digit) -> dict[Node, Digit]:
        members = {seed: digit}
        after_run: set[Node] = set()
        unvisited = set(filter(None, self._users[seed]))
        position = latest = self._position[seed]
        while unvisited and position < latest + _HORIZON:
            node = self._graph.nodes[position := position + 1]
            unvisited.discard(node)
            ports = [port for port, operand in enumerate(node.operands) if operand in members]
            if not after_run.isdisjoint(node.operands):
                after_run.add(node)
            elif ports:
                is_free = node not in self.taken and self._may_join(node, seed)
                reached = is_free and forward(node, ports[0], members[node.operands[ports[0]]])
                wanted = reached and backward(node, reached)
                if reached and wanted and all(wanted[port] == members[node.operands[port]] for port in ports):
                    members[node], latest = reached, position
                    unvisited.update(filter(None, self._users[node]))
                else:
                    after_run.add(node)
        return members

    def _leave_trailing_moves(self, members: dict[Node, Digit]) -> None:
        """An exchange or transpose that prepares the next FFT belongs to that FFT's run.

        Here it would scatter each tile over the minor axis of the array that the FFT reads.
        """
        feeds_inner_fft: set[Node] = set()
        feeds_outer_fft: set[Node] = set()
        for node in reversed(members):
            for user in filter(None, self._users[node]):
                if user in feeds_inner_fft or (user in members and user.kind is Kind.FFT):
                    feeds_inner_fft.add(node)
                elif user in feeds_outer_fft or (user not in members and self._reaches_fft(user)):
                    feeds_outer_fft.add(node)
        trailing = (node for node in feeds_outer_fft - feeds_inner_fft if node.kind in _MOVES)
        for node in walks.dependents(members, trailing):
            del members[node]

    def _leave_split_chains(self, members: dict[Node, Digit]) -> None:
        """Drops a trailing pointwise chain that continues outside the run, if splitting it costs more than it saves.

        Each value that crosses the split is stored whole, where XLA would have fused it.
        """
        tail: set[Node] = set()
        for node in reversed(members):
            inner_users = (user for user in self._users[node] if user in members)
            if is_view_or_pointwise(node) and tail.issuperset(inner_users):
                tail.add(node)

        def goes_on(node: Node) -> bool:
            return any(user and user not in members and user.kind is Kind.POINTWISE for user in self._users[node])

        inputs = {operand for node in tail for operand in node.operands if operand in members and operand not in tail}
        if sum(node.type.bytes for node in tail if goes_on(node)) > sum(node.type.bytes for node in inputs):
            for node in tail:
                del members[node]

    def _reaches_fft(self, node: Node) -> bool:
        reached = walks.reachable(node, lambda op: filter(None, self._users[op]) if is_view_or_pointwise(op) else ())
        return any(op.kind is Kind.FFT for op in reached)

    def _add_upstream(self, members: dict[Node, Digit], seed: Node) -> None:
        wanted: dict[Node, set[Digit | None]] = {}
        shared: set[Node] = set()
        latest_first = sorted(-self._position[node] for node in members)
        while latest_first:
            node = self._graph.nodes[-heapq.heappop(latest_first)]
            if node not in members and len(wanted[node]) == 1 and self._may_join(node, seed):
                (digit,) = wanted[node]
                # A view or a generated value costs nothing to repeat, so it may have other consumers.
                repeatable = node in self._generated or (node.is_view and node not in self.taken)
                exclusive = node not in self.taken and all(
                    user in members and user not in shared for user in self._users[node]
                )
                if digit and (repeatable or exclusive) and backward(node, digit) is not None:
                    members[node] = digit
                    if not exclusive:
                        shared.add(node)
            if node in members:
                for operand, digit in zip(node.operands, backward(node, members[node]) or (), strict=True):
                    if operand not in wanted and operand not in members and operand in self._position:
                        heapq.heappush(latest_first, -self._position[operand])
                    wanted.setdefault(operand, set()).add(digit)
