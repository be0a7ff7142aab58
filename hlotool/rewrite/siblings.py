"""Transforms one array once where siblings transform it under different multipliers, as the parts of a gradient do.

L(m·x) becomes m'·L(x) if m is a broadcast that is constant along the axes that L transforms.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from hlotool.ir.builder import Builder, rebuild
from hlotool.ir.graph import Graph, Kind, Node
from hlotool.layout import digits
from hlotool.layout import view as views
from hlotool.layout.view import View
from hlotool.rewrite.log import Log
from hlotool.rewrite.multipliers import digits_before, is_constant_along
from hlotool.rewrite.ops import ANCHORS, generated_values, is_wide, peer_digit, signature
from hlotool.rewrite.scaling import Product, Scale, as_scaled, products
from hlotool.rewrite.transport import Route, Router
from hlotool.rewrite.views import step_of

NAME = "shared stages"
_SMALL_SHARE = 4  # an exchanged multiplier must be this many times smaller than the array


@dataclass(frozen=True)
class _Sibling:
    source: Node
    view: View  # of the source, as the anchor reads it
    product: Product | None
    scales: tuple[Scale, ...]
    ops: tuple[Node, ...]  # views, then the anchor
    route: Route | None = None  # of the multiplier, through an exchange


def share_stages(graph: Graph, log: Log) -> Graph:
    anchors = [node for node in graph.nodes if node.kind in ANCHORS]
    if len(anchors) < 2:
        return graph
    finder = _Finder(graph)
    families: defaultdict[Hashable, dict[Node, _Sibling]] = defaultdict(dict)
    for anchor in anchors:
        for sibling in finder.readings(anchor):
            families[sibling.source, sibling.scales, sibling.view, signature((anchor,))][anchor] = sibling
    shared: dict[Node, _Sibling] = {}
    for family in families.values():
        first = next(iter(family))
        members = {a: s for a, s in family.items() if a not in shared and finder.router.spans.together(a, first)}
        if len(members) > 1:
            shared.update(members)
            log.fire(NAME, f"one {first.kind} serves {len(members)} siblings", first)

    def share(build: Builder, node: Node, new: Callable[[Node], Node]) -> Node | None:
        if (sibling := shared.get(node)) is None:
            return None
        x = new(sibling.source)
        for scale in sibling.scales:
            x = scale.apply(build, x, new)
        x = build.copy(node, [build.view(x, sibling.view)])
        if sibling.product is None:
            return x
        multiplier = sibling.route.build(build, new) if sibling.route else new(sibling.product.factor)
        for view in sibling.ops[:-1]:
            multiplier = build.copy(view, [multiplier])
        return build.product(sibling.product.op, x, multiplier)

    return rebuild(graph, share)


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self.router = Router(graph)
        self._generated = generated_values(graph)

    def readings(self, anchor: Node) -> list[_Sibling]:
        """The anchor's operand as a plain array, and as a product whose multiplier could wait."""
        if anchor.type != anchor.operands[0].type:
            return []  # a real transform
        ops, scales, node = [anchor], list[Scale](), anchor.operands[0]
        while self.router.spans.together(node, anchor):
            if node.is_view:
                ops.insert(0, node)
                node = node.operands[0]
            elif scaled := as_scaled(node):
                node, scale = scaled
                scales.insert(0, scale)
            else:
                break
        readings: list[tuple[Node, Product | None, Route | None]] = [(node, None, None)]
        acted = [digits.whole_axis(anchor.shape, axis) for axis in anchor.axes]
        # The multiplier would come after the scales, and no longer keep the values in range for them.
        may_wait = not scales or (is_wide(anchor) and not any(scale.is_extreme for scale in scales))
        for product in products(node) if may_wait and self.router.spans.together(node, anchor) else ():
            if product.factor not in self._generated:
                continue
            if anchor.kind is Kind.FFT:
                parts = digits_before(ops[:-1], acted)
                if parts and all(is_constant_along(product.factor, part) for part in parts):
                    readings.append((product.value, product, None))
            elif len(parts := digits_before(ops[:-1], [peer_digit(anchor)]) or []) == 1:
                route = self.router.route(product.factor, parts[0], anchor, fused_only=True)
                if route.sent * _SMALL_SHARE <= anchor.type.bytes:
                    readings.append((product.value, product, route))
        return [
            _Sibling(*seen, product, tuple(scales), tuple(ops), route)
            for value, product, route in readings
            if (seen := self._as_view(value, ops))
        ]

    def _as_view(self, value: Node, ops: list[Node]) -> tuple[Node, View] | None:
        """Siblings may spell one view differently, or have parts of it on either side of their products."""
        steps = [step_of(view) for view in ops[:-1]]
        while value.is_view and self.router.spans.together(value, ops[-1]):
            steps.insert(0, step_of(value))
            value = value.operands[0]
        view = views.apply(views.dense(value.shape), steps)
        return None if view is None else (value, view)
