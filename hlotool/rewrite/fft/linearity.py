"""L(a) ± L(b) becomes L(a ± b), where L is an FFT or an exchange with the views and scalar factors after it."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from hlotool.ir import ANCHORS, Builder, Graph, Kind, New, Node, Spans, Variation, rebuild
from hlotool.rewrite.common import Context, Product, Scale, as_scaled, noun, products, replayed, rewrite
from hlotool.rewrite.common.multipliers import Multiplier
from hlotool.rewrite.common.ops import generated_values, is_linear, is_op, is_wide, is_zero, signature
from hlotool.rewrite.fft.backgrounds import Backgrounds

Signed = tuple[bool, Node]  # whether it is subtracted, and a term


@dataclass(frozen=True)
class _Term:
    negative: bool
    scales: tuple[Scale, ...]
    multipliers: tuple[Multiplier, ...]
    ops: tuple[Node, ...]  # the anchor first
    whole: Signed


@rewrite("linearity", needs=ANCHORS)
def merge_linear_terms(graph: Graph, context: Context) -> Graph:
    """Adds arrays first, so that one FFT or exchange serves them all."""
    return rebuild(graph, _Merger(graph, context).merge, filter(_is_sum, graph.nodes))


class _Merger:
    def __init__(self, graph: Graph, context: Context) -> None:
        self._context = context
        self._spans, self._users, self._variation = Spans(graph), graph.users(), Variation(graph)
        self._generated, self._backgrounds = generated_values(graph), Backgrounds(graph)

    def merge(self, build: Builder, root: Node, new: New) -> Node | None:
        if not is_wide(root):
            return None
        (user, *others) = self._users[root]
        if not others and user is not None and _is_sum(user) and self._spans.together(root, user):
            return None  # part of a larger sum

        alike: defaultdict[Hashable, list[_Term]] = defaultdict(list)
        rest: list[Signed] = []
        for signed in self._terms_of(root):
            if term := self._as_linear(signed, root):
                alike[signature(term.ops), None if self._scales_may_enter(term) else term.scales].append(term)
            elif not is_zero(signed[1]):
                rest.append(signed)
        merged: list[Signed] = []
        for terms in alike.values():
            if len(terms) > 1 and self._keeps_small_terms(terms, root):
                merged.append((False, self._merged(build, terms, new)))
            else:
                rest += [term.whole for term in terms]
        return _total(build, [*merged, *((negative, new(node)) for negative, node in rest)]) if merged else None

    def _keeps_small_terms(self, terms: list[_Term], root: Node) -> bool:
        anchor, *after = terms[0].ops
        anchors = [term.ops[0] for term in terms]
        if anchor.kind is Kind.EXCHANGE or self._backgrounds.may_add_first(anchors, after, root):
            return True
        self._context.decline("a sum before this FFT could lose a small field beside a large one", anchor)
        return False

    def _merged(self, build: Builder, terms: list[_Term], new: New) -> Node:
        first = terms[0]
        shared = first.scales if all(term.scales == first.scales for term in terms) else ()
        inputs = []
        for term in terms:
            x = replayed(build, () if shared else term.scales, new(term.ops[0].operands[0]), new)
            for multiplier in term.multipliers:
                x = multiplier.apply(build, x, new)
            inputs.append((term.negative, x))
        self._context.fire(f"one {noun(first.ops[0])} of a sum in place of {len(terms)}", first.ops[0])
        return replayed(build, (*first.ops, *shared), _total(build, inputs), new)

    def _is_only_for(self, node: Node, root: Node) -> bool:
        return len(self._users[node]) == 1 and self._spans.together(node, root)

    def _terms_of(self, root: Node) -> list[Signed]:
        terms, pending = [], [(False, root)]
        while pending:
            negative, node = pending.pop()
            if node is root or (_is_sum(node) and self._is_only_for(node, root)):
                left, right = node.operands
                pending += [(negative != is_op(node, "subtract"), right), (negative, left)]
            else:
                terms.append((negative, node))
        return terms

    def _as_linear(self, signed: Signed, root: Node) -> _Term | None:
        negative, node = signed
        scales: list[Scale] = []
        ops: list[Node] = []
        arrays: list[tuple[Product, int]] = []  # each with how many of `ops` come after it
        while self._is_only_for(node, root):
            if scaled := as_scaled(node):
                node, scale = scaled
                scales.insert(0, scale)
            elif product := next((way for way in products(node) if way.factor in self._generated), None):
                arrays.insert(0, (product, len(ops)))
                node = product.value
            elif is_op(node, "negate"):
                negative, node = not negative, node.operands[0]
            elif is_linear(node):
                ops.insert(0, node)
                if node.kind in ANCHORS:
                    multipliers = tuple(Multiplier(way, tuple(ops[1 : len(ops) - later])) for way, later in arrays)
                    may_enter = all(multiplier.may_precede(node) for multiplier in multipliers)
                    may_enter &= not (multipliers and any(scale.is_extreme for scale in scales))  # they change places
                    return _Term(negative, tuple(scales), multipliers, tuple(ops), signed) if may_enter else None
                node = node.operands[0]
            else:
                break
        return None

    def _scales_may_enter(self, term: _Term) -> bool:
        anchor = term.ops[0]
        return all(
            scale.fits(anchor.operands[0].type)
            and (anchor.kind is Kind.FFT or self._variation.is_uniform(scale.scalar, anchor.groups))
            for scale in term.scales
        )


def _is_sum(node: Node) -> bool:
    return is_op(node, "add", "subtract")


def _total(build: Builder, terms: list[Signed]) -> Node:
    (negative, total), *rest = terms
    if negative:
        total = build.pointwise("negate", total)
    for negative, term in rest:
        total = build.pointwise("subtract" if negative else "add", total, term)
    return total
