"""Takes FFTs apart into one for each axis, for other rewrites to work on, and joins them where that costs less."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from math import prod

from hlotool.ir import Builder, Graph, Kind, New, Node, Spans, Transform, forward, rebuild
from hlotool.layout import Digit, digits, view as views
from hlotool.layout.view import Transpose, View
from hlotool.rewrite.common import Context, as_scaled, helper, rewrite, seen_through, step_of
from hlotool.rewrite.common.chains import main_operand, replayed, scales_in, views_after
from hlotool.rewrite.fft.hermitian import SymmetricInverse
from hlotool.settings import LEAVE

_MOST_AXES = 3  # of one StableHLO op
_LONGEST = 32  # ops in a chain
_MAY_FOLLOW = {("FFT", "FFT"), ("RFFT", "FFT"), ("IFFT", "IFFT"), ("IFFT", "IRFFT")}

_MayJoin = Callable[[Transform, Transform], bool]


@helper("separate FFT axes", exact=False, needs=[Kind.FFT], adds_views=True)
def split_ffts(graph: Graph, context: Context) -> Graph:
    """Makes one FFT for each axis, for other passes to work on."""
    for chain in _chains(graph, graph.users(), lambda first, second: True).values():
        context.decided_ffts.update(permutations((fft.transform.origin for fft in chain.ffts), 2))

    def split(build: Builder, node: Node, new: New) -> Node | None:
        is_several = node.kind is Kind.FFT and len(node.axes) > 1
        return by_axis(build, new(node.operands[0]), node.transform) if is_several else None

    return rebuild(graph, split)


def by_axis(build: Builder, x: Node, whole: Transform, sequence: Sequence[int] = ()) -> Node:
    """By default the last axis is first in a forward transform and last in an inverse one, as real ones need."""
    rank = len(x.shape)
    lengths = dict(enumerate(whole.lengths, rank - len(whole.lengths)))
    for axis in sequence or list(lengths)[:: 1 if whole.is_inverse else -1]:
        kind = whole.type if axis == rank - 1 else whole.type.replace("RFFT", "FFT")
        x = build.fft_along(
            x, (axis,), (SymmetricInverse if kind == "IRFFT" else Transform)(kind, (lengths[axis],), whole.origin)
        )
    return x


@rewrite("merge FFTs", ["merge"], needs=[Kind.FFT], adds_views=True)
def merge_ffts(graph: Graph, context: Context) -> Graph:
    """Runs FFTs along different axes as one transform."""
    return _merge(graph, context, lambda first, second: True)


@rewrite("split FFT", ["split"], needs=[Kind.FFT], required=True, adds_views=True)
def rejoin_ffts(graph: Graph, context: Context) -> Graph:
    """Runs a transform one axis at a time, where that needs fewer copies."""
    return _merge(graph, context, lambda first, second: first.origin is second.origin)


def _merge_uncovered(graph: Graph, context: Context) -> Graph:
    """Joins FFTs that other rewrites have brought together."""

    def is_new(first: Transform, second: Transform) -> bool:
        # A spectrum is known to be symmetric only along the axes of its own transform.
        is_foreign = first.origin is not second.origin and not isinstance(second, SymmetricInverse)
        return is_foreign and (first.origin, second.origin) not in context.decided_ffts

    return _merge(graph, context, is_new)


class _Merged:
    """The origin of FFTs that were merged by choice. They are not split again unless that is chosen too."""


@dataclass(frozen=True)
class _Chain:
    """FFTs over different axes, with the views and scalar factors between them."""

    ops: tuple[Node, ...]
    axes: tuple[Digit, ...]  # of each FFT, in the last op's result

    @property
    def ffts(self) -> list[Node]:
        return [op for op in self.ops if op.kind is Kind.FFT]

    @property
    def has_one_origin(self) -> bool:
        return len({fft.transform.origin for fft in self.ffts}) == 1

    def takes(self, fft: Node) -> bool:
        shape = fft.operands[0].shape
        whole = {digits.whole_axis(shape, axis) for axis in range(len(shape) - 1)}
        last = self.ffts[-1].transform
        is_defined = fft.transform.type != "IRFFT" or isinstance(fft.transform, SymmetricInverse)
        fits = len(self.axes) < _MOST_AXES and whole.issuperset(self.axes)
        fits &= all(scale.fits(fft.type) for scale in scales_in(self.ops))
        return fits and is_defined and (last.type, fft.transform.type) in _MAY_FOLLOW


def _merge(graph: Graph, context: Context, may_join: _MayJoin) -> Graph:
    if sum(node.kind is Kind.FFT for node in graph.nodes) < 2:
        return graph
    users = graph.users()
    chains = _chains(graph, users, may_join)

    def merge(build: Builder, node: Node, new: New) -> Node | None:
        if (chain := chains.get(node)) is None:
            return None
        ffts, x = chain.ffts, _untransformed(build, chain, new)
        after = views_after(node, users)
        copies, axes = min((_merged_copies(x, node, axes, after), axes) for axes in _sequences(chain))
        is_cheaper = copies <= _separate_copies(ffts, after)
        what = f"FFTs of lengths {sorted(fft.transform.lengths[0] for fft in ffts)}"
        origin = node.transform.origin if chain.has_one_origin else _Merged()
        if chain.has_one_origin:
            has_site = not isinstance(origin, _Merged)  # the site that merged it has decided
            if has_site and context.choose(what, node, ["split"], LEAVE if is_cheaper else "split") != LEAVE:
                context.fire(f"{len(ffts)} FFTs in place of one", node)
                return None
        elif context.choose(what, node, ["merge"], "merge" if is_cheaper else LEAVE) == LEAVE:
            return None
        else:
            context.fire(f"one FFT in place of {len(ffts)}", node)
        length_of = {digit.axis: fft.transform.lengths[0] for digit, fft in zip(chain.axes, ffts, strict=True)}
        kind = "RFFT" if ffts[0].transform.type == "RFFT" else node.transform.type
        x = build.fft_along(x, axes, Transform(kind, tuple(length_of[axis] for axis in axes), origin))
        return replayed(build, scales_in(chain.ops), x, new)

    return rebuild(graph, merge)


def _chains(graph: Graph, users: dict[Node, list[Node | None]], may_join: _MayJoin) -> dict[Node, _Chain]:
    """By their last FFT."""
    spans = Spans(graph)
    reaching: dict[Node, _Chain] = {}
    complete: dict[Node, _Chain] = {}
    for node in graph.nodes:
        scaled = as_scaled(node)
        operand = main_operand(node) if node.operands else node
        chain = reaching.get(operand) if len(users[operand]) == 1 and spans.together(operand, node) else None
        if node.kind is Kind.FFT and len(node.axes) == 1:
            own = digits.whole_axis(node.shape, node.axes[0])
            if chain and chain.takes(node) and all(may_join(fft.transform, node.transform) for fft in chain.ffts):
                complete.pop(chain.ffts[-1], None)
                reaching[node] = complete[node] = _Chain((*chain.ops, node), (*chain.axes, own))
            elif own.size > 1:
                reaching[node] = _Chain((node,), (own,))
        elif chain and len(chain.ops) < _LONGEST and (node.is_view or (scaled and scaled[1].is_moderate)):
            moved = [digit for old in chain.axes if (digit := forward(node, 0, old) if node.is_view else old)]
            if len(moved) == len(chain.axes):
                reaching[node] = _Chain((*chain.ops, node), tuple(moved))
    return complete


def _untransformed(build: Builder, chain: _Chain, new: New) -> Node:
    """The first FFT's operand, through the chain's views. A real one is longer than what they saw."""
    first = chain.ops[0]
    x, digit = new(first.operands[0]), digits.whole_axis(first.shape, first.axes[0])
    for view in (op for op in chain.ops if op.is_view):
        moved = forward(view, 0, digit)
        assert moved is not None
        digit, shape = moved, digits.resized(view.shape, moved, first.operands[0].shape[-1])
        x = build.reshape(x, shape) if view.kind is Kind.RESHAPE else build.transpose(x, view.axes)
    return x


def _sequences(chain: _Chain) -> list[tuple[int, ...]]:
    real = [digit.axis for digit, fft in zip(chain.axes, chain.ffts, strict=True) if "R" in fft.transform.type]
    return [axes for axes in permutations(digit.axis for digit in chain.axes) if not real or axes[-1] == real[0]]


def _merged_copies(x: Node, last: Node, axes: tuple[int, ...], after: list[Node]) -> int:
    order = (*(axis for axis in range(len(x.shape)) if axis not in axes), *axes)
    given = views.transpose(seen_through(x)[1], order)
    back = [Transpose(views.inverse_permutation(order)), *map(step_of, after)]
    taken = views.apply(views.dense([last.shape[axis] for axis in order]), back)
    return _is_copy(given, prod(x.shape[a] for a in axes)) + _is_copy(taken, prod(last.shape[a] for a in axes))


def _separate_copies(ffts: list[Node], after: list[Node]) -> int:
    taken = views.apply(views.dense(ffts[-1].shape), map(step_of, after))
    first = ffts[0].operands[0]
    between = (len(ffts) - 1) * (2 if ffts[0].transform.is_inverse else 1)  # each inverse has a scaling pass
    return _is_copy(seen_through(first)[1], first.shape[-1]) + between + _is_copy(taken, ffts[-1].shape[-1])


def _is_copy(view: View | None, transformed: int) -> bool:
    """The batch can be stored in any order, so only the minor elements must stay in place."""
    if view is None:
        return True
    shape, permutation = views.as_transpose(view)
    return bool(shape) and (permutation[-1] != len(shape) - 1 or shape[-1] % transformed != 0)


merge_uncovered_ffts = replace(merge_ffts, rewrite=_merge_uncovered)
