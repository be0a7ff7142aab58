"""Moves exchanges to where the data is smallest, and cancels those that meet their inverse on the way."""

from collections.abc import Iterable

from hlotool.ir import Builder, Graph, Kind, New, Node, forward, rebuild
from hlotool.layout import Digit
from hlotool.rewrite.collectives.transport import Route, Router, Way, send
from hlotool.rewrite.common import Context, is_own_kernel, of_kind, peer_digit, rewrite

EARLIER = "exchange before growing"
LATER = "exchange after shrinking"
_MOVES = {EARLIER: "Sends data before the op that enlarges it", LATER: "Sends data after the op that shrinks it"}


@rewrite("cancel exchanges", exact=True, needs=[Kind.EXCHANGE], also_reports=_MOVES)
def move_exchanges(graph: Graph, context: Context) -> Graph:
    """Removes two exchanges that undo each other."""
    earlier = _Mover(graph, context).earlier()
    return earlier if earlier is not graph else _Mover(graph, context).later()


class _Mover:
    def __init__(self, graph: Graph, context: Context) -> None:
        self._graph, self._context = graph, context
        self._router = Router(graph)
        self._users = graph.users()
        self._replaced: set[Node] = set()  # moves that overlap wait for the next sweep

    def earlier(self) -> Graph:
        def move(build: Builder, node: Node, new: New) -> Node | None:
            if node.groups.peers == 1:
                self._context.fire("an exchange in a group of one", node)
                return new(node.operands[0])
            route = self._gaining_route(node.operands[0], peer_digit(node), node, node, node.type.bytes)
            if route is None:
                return None
            if route.nodes(Way.CANCEL):
                self._context.fire("it undoes an earlier exchange", node)
            else:
                self._context.fire(f"only {route.sent / node.type.bytes:.0%} of the bytes are sent", node, EARLIER)
            return route.build(build, new)

        return rebuild(self._graph, move, of_kind(self._graph, Kind.EXCHANGE))

    def later(self) -> Graph:
        arrived: dict[Node, tuple[Node, Digit]] = {}  # from which exchange, and where its peers digit is now

        def move(build: Builder, node: Node, new: New) -> Node | None:
            if node.kind is Kind.EXCHANGE:
                arrived[node] = node, peer_digit(node)
                return None
            ports = [port for port, operand in enumerate(node.operands) if operand in arrived]
            if not ports:
                return None
            exchange, digit = arrived[node.operands[ports[0]]]
            if (reached := forward(node, ports[0], digit)) is None:
                return None
            arrived[node] = exchange, reached
            joins = len({arrived[node.operands[port]][0] for port in ports}) > 1
            if not joins and node.type.bytes >= exchange.type.bytes:
                return None
            if (route := self._gaining_route(node, reached, exchange, node, -node.type.bytes)) is None:
                return None
            first = "its operands are combined" if joins else f"the {node.kind} that shrinks its data runs"
            self._context.fire(f"{first} before it is sent", node, LATER)
            return send(build, route.build(build, new), reached, exchange.groups)

        return rebuild(self._graph, move)

    def _gaining_route(self, value: Node, digit: Digit, exchange: Node, root: Node, gain: int) -> Route | None:
        for fused_only in (False, True):
            route = self._router.route(value, digit, exchange, fused_only)
            if self._replaced.intersection([root, *route.nodes(*Way)]):
                return None
            unused = self._unused(root, reversed(route.nodes(Way.CANCEL, Way.THROUGH)))
            if any(is_own_kernel(node) and node not in unused for node in route.nodes(Way.THROUGH)):
                continue
            if gain + sum(node.type.bytes for node in unused.intersection(route.nodes(Way.CANCEL))) <= route.sent:
                return None
            self._replaced |= unused
            return route
        return None

    def _unused(self, root: Node, users_first: Iterable[Node]) -> set[Node]:
        unused = {root}
        for node in users_first:
            if unused.issuperset(self._users[node]):
                unused.add(node)
        return unused
