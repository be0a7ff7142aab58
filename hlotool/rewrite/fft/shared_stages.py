"""Shares an FFT or exchange among consumers that differ only in a multiplier, as the parts of a gradient do.

L(m·x) becomes m'·L(x) if m is a broadcast that is constant along the axes that L transforms.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from hlotool.ir import ANCHORS, Builder, Graph, Kind, New, Node, rebuild
from hlotool.layout import View, digits, view as views
from hlotool.rewrite.collectives.transport import Route, Router
from hlotool.rewrite.common import Context, Product, Scale, noun, of_kind, products, rewrite, step_of
from hlotool.rewrite.common.chains import chain_before, digits_before, is_view_or_scale, replayed, scales_in
from hlotool.rewrite.common.multipliers import is_constant_along
from hlotool.rewrite.common.ops import generated_values, is_wide, peer_digit, signature

_SMALL_SHARE = 4  # an exchanged multiplier must be this many times smaller than the array


@dataclass(frozen=True)
class _Consumer:
    source: Node
    view: View  # of the source, as the anchor reads it
    product: Product | None
    scales: tuple[Scale, ...]
    ops: tuple[Node, ...]  # views, then the anchor
    route: Route | None = None  # of the multiplier, through an exchange


@rewrite("shared stages", needs=ANCHORS)
def share_stages(graph: Graph, context: Context) -> Graph:
    """Transforms or sends an array once for consumers that differ in a multiplier."""
    if len(anchors := of_kind(graph, *ANCHORS)) < 2:
        return graph
    finder = _Finder(graph)
    families: defaultdict[Hashable, dict[Node, _Consumer]] = defaultdict(dict)
    for anchor in anchors:
        for consumer in finder.readings(anchor):
            families[consumer.source, consumer.scales, consumer.view, signature((anchor,))][anchor] = consumer
    shared: dict[Node, _Consumer] = {}
    for family in families.values():
        first = next(iter(family))
        members = {a: s for a, s in family.items() if a not in shared and finder.router.spans.together(a, first)}
        if len(members) > 1:
            shared.update(members)
            context.fire(f"one {noun(first)} in place of {len(members)} of the same array", first)

    def share(build: Builder, node: Node, new: New) -> Node:
        consumer = shared[node]
        x = replayed(build, consumer.scales, new(consumer.source), new)
        x = build.copy(node, [build.view(x, consumer.view)])
        if consumer.product is None:
            return x
        multiplier = consumer.route.build(build, new) if consumer.route else new(consumer.product.factor)
        return build.product(consumer.product.op, x, replayed(build, consumer.ops[:-1], multiplier, new))

    return rebuild(graph, share, shared)


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self.router = Router(graph)
        self._generated = generated_values(graph)

    def readings(self, anchor: Node) -> list[_Consumer]:
        """The anchor's operand as a plain array, and as a product whose multiplier could wait."""
        if anchor.type != anchor.operands[0].type:
            return []  # a real transform
        spans = self.router.spans
        node, chain = chain_before(anchor.operands[0], lambda op: is_view_or_scale(op) and spans.together(op, anchor))
        ops, scales = [*(op for op in chain if op.is_view), anchor], scales_in(chain)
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
            _Consumer(*seen, product, scales, tuple(ops), route)
            for value, product, route in readings
            if (seen := self._as_view(value, ops))
        ]

    def _as_view(self, value: Node, ops: list[Node]) -> tuple[Node, View] | None:
        """Consumers may spell one view differently, or have parts of it on either side of their products."""
        source, earlier = chain_before(value, lambda op: op.is_view and self.router.spans.together(op, ops[-1]))
        view = views.apply(views.dense(source.shape), [step_of(view) for view in (*earlier, *ops[:-1])])
        return None if view is None else (source, view)
