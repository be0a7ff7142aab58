"""Computes the exchange of a value, by exchanging what the value is made from.

An exchange swaps one digit of an array with the device's place in its group. So it commutes with every op
that leaves that digit alone, provided that operands without the digit are the same on all peers. And it undoes
an earlier exchange of the same digit.
"""

from dataclasses import dataclass, field
from enum import Enum, auto

from hlotool.ir import Builder, Graph, Groups, Kind, New, Node, Spans, Variation, backward
from hlotool.layout import Digit, digits
from hlotool.rewrite.common.ops import Cut, is_own_kernel, operand_cuts, peer_digit
from hlotool.rewrite.common.pushing import on_changed_operands

_MOST_OPS = 120  # looked at for one value
_PER_EXCHANGE = 1  # a byte of overhead, so that one exchange beats two of half the size


class Way(Enum):
    CANCEL = auto()  # it is the result of the same exchange: take that exchange's operand
    THROUGH = auto()  # repeat its op on exchanged operands
    SPREAD = auto()  # it broadcasts a small value along the digit: gather that from all peers
    PICK = auto()  # all peers have the same value: each takes its own part, and nothing is sent
    SEND = auto()


@dataclass
class Route:
    groups: Groups
    ways: dict[Cut, Way] = field(default_factory=dict)  # operands first; the value itself is last

    def nodes(self, *ways: Way) -> list[Node]:
        return [node for (node, _), way in self.ways.items() if way in ways]

    @property
    def sent(self) -> int:
        return sum(_sent(node, way, self.groups) for (node, _), way in self.ways.items())

    def build(self, build: Builder, new: New) -> Node:
        built: dict[Cut, Node] = {}
        for (node, digit), way in self.ways.items():
            if way is Way.CANCEL:
                value = new(node.operands[0])
            elif way is Way.THROUGH:
                value = on_changed_operands(build, (node, digit), lambda *cut: built[cut], new)
            elif way is Way.SPREAD:
                value = _spread(build, node, new(node.operands[0]), digit, self.groups)
            elif way is Way.PICK:
                value = _pick(build, new(node), digit, self.groups)
            else:
                value = send(build, new(node), digit, self.groups)
            built[node, digit] = value
        return value


class Router:
    def __init__(self, graph: Graph) -> None:
        self.spans = Spans(graph)
        self.variation = Variation(graph)

    def route(self, value: Node, digit: Digit, exchange: Node, fused_only: bool = False) -> Route:
        """The way that sends least. With `fused_only`, no op is repeated that is a kernel of its own."""
        groups = exchange.groups
        best: dict[Cut, tuple[int, Way]] = {}
        cancelling: set[Cut] = set()  # these win a tie, since the exchange that they undo may go too

        def choose(node: Node, digit: Digit) -> int:
            if (node, digit) not in best:
                own = self._own_way(node, digit, exchange)
                best[node, digit] = _sent(node, own, groups), own
                if own is Way.CANCEL:
                    cancelling.add((node, digit))
                elif len(best) < _MOST_OPS and self._commutes(node, digit, exchange, fused_only):
                    cuts = dict.fromkeys(operand_cuts(node, digit))
                    through = sum(choose(*cut) for cut in cuts)
                    cancels = not cancelling.isdisjoint(cuts)
                    if through < best[node, digit][0] + cancels or not cuts:
                        best[node, digit] = through, Way.THROUGH
                        if cancels:
                            cancelling.add((node, digit))
            return best[node, digit][0]

        def collect(cut: Cut) -> None:
            if cut not in route.ways:
                if best[cut][1] is Way.THROUGH:
                    for operand in operand_cuts(*cut):
                        collect(operand)
                route.ways[cut] = best[cut][1]

        route = Route(groups)
        choose(value, digit)
        collect((value, digit))
        return route

    def _own_way(self, node: Node, digit: Digit, exchange: Node) -> Way:
        if node.kind is Kind.EXCHANGE and node.groups == exchange.groups and digit == peer_digit(node):
            return Way.CANCEL if self.spans.together(node, exchange) else Way.SEND
        if self.variation.is_uniform(node, exchange.groups):
            return Way.PICK
        spreads = node.kind is Kind.BROADCAST and digit.axis not in node.axes and self.spans.together(node, exchange)
        return Way.SPREAD if spreads else Way.SEND

    def _commutes(self, node: Node, digit: Digit, exchange: Node, fused_only: bool) -> bool:
        if node.kind is Kind.EXCHANGE or (fused_only and is_own_kernel(node)):
            return False
        if (cuts := backward(node, digit)) is None or not self.spans.together(node, exchange):
            return False
        without_digit = (x for x, cut in zip(node.operands, cuts, strict=True) if not cut)
        return all(self.variation.is_uniform(x, exchange.groups) for x in without_digit)


def send(build: Builder, x: Node, digit: Digit, groups: Groups) -> Node:
    return build.digit_back(build.exchange(build.digit_first(x, digit), groups), x.shape, digit)


def _sent(node: Node, way: Way, groups: Groups) -> int:
    if way is Way.SPREAD:
        return node.operands[0].type.bytes * groups.peers + _PER_EXCHANGE
    return node.type.bytes + _PER_EXCHANGE if way is Way.SEND else 0


def _spread(build: Builder, broadcast: Node, small: Node, digit: Digit, groups: Groups) -> Node:
    copies = build.broadcast(small, (groups.peers, *small.shape), range(1, len(small.shape) + 1))
    split, axis = digits.isolated(broadcast.shape, digit)
    extra = len(split) - len(broadcast.shape)
    axes = [axis, *(other + extra * (other > digit.axis) for other in broadcast.axes)]
    return build.reshape(build.broadcast(build.exchange(copies, groups), split, axes), broadcast.shape)


def _pick(build: Builder, x: Node, digit: Digit, groups: Groups) -> Node:
    place = build.by_place(groups, range(groups.peers))
    parts = build.digit_first(x, digit)
    own = build.read_window(parts, {0: place}, (1, *parts.shape[1:]))
    return build.digit_back(build.broadcast(own, parts.shape, range(len(parts.shape))), x.shape, digit)
