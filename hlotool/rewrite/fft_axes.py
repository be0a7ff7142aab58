"""Takes FFTs apart into one for each axis, for other rewrites to work on, and joins them where that costs less."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations
from math import prod

from hlotool.ir import table
from hlotool.ir.builder import Builder, rebuild
from hlotool.ir.effects import Spans
from hlotool.ir.graph import Graph, Kind, Node, Transform, in_every_block
from hlotool.layout import digits
from hlotool.layout import view as views
from hlotool.layout.digits import Digit
from hlotool.layout.view import Transpose, View
from hlotool.rewrite.hermitian import SymmetricInverse
from hlotool.rewrite.log import LEAVE, Log
from hlotool.rewrite.scaling import as_scaled
from hlotool.rewrite.views import collapse_views, seen_through, step_of, views_after

MERGE = "merge FFTs"
SPLIT = "split FFT"
_MOST_AXES = 3  # of one StableHLO op
_LONGEST = 32  # ops in a chain
_MAY_FOLLOW = {("FFT", "FFT"), ("RFFT", "FFT"), ("IFFT", "IFFT"), ("IFFT", "IRFFT")}

_MayJoin = Callable[[Transform, Transform], bool]


def split_ffts(graph: Graph) -> Graph:
    """The last axis goes first in a forward transform and last in an inverse one, as real transforms need."""

    def split(build: Builder, node: Node, new: Callable[[Node], Node]) -> Node | None:
        if node.kind is not Kind.FFT or len(node.axes) == 1:
            return None
        whole, x = node.detail, new(node.operands[0])
        for axis, length in list(zip(node.axes, whole.lengths, strict=True))[:: 1 if whole.is_inverse else -1]:
            kind = whole.type if axis == node.axes[-1] else whole.type.replace("RFFT", "FFT")
            part = (SymmetricInverse if kind == "IRFFT" else Transform)(kind, (length,), whole.origin)
            x = build.fft_along(x, (axis,), part)
        return x

    return collapse_views(in_every_block(graph, lambda block: rebuild(block, split)))


def merge_ffts(graph: Graph, log: Log, separate_origins: bool) -> Graph:
    """Joins the parts of one transform again, or with `separate_origins` also FFTs that were written apart."""
    return _merge(graph, log, lambda first, second: separate_origins or first.origin is second.origin)


def merge_uncovered_ffts(graph: Graph, log: Log, earlier: Graph) -> Graph:
    """Joins FFTs that rewrites have brought together. Those that met in the `earlier` graph have been decided."""
    met: set[tuple[object, object]] = set()

    def note_meetings(block: Graph) -> Graph:
        for chain in _chains(block, block.users(), lambda first, second: True).values():
            met.update(permutations((fft.detail.origin for fft in chain.ffts), 2))
        return block

    def is_new(first: Transform, second: Transform) -> bool:
        # A spectrum is known to be symmetric only along the axes of its own transform.
        is_foreign = first.origin is not second.origin and not isinstance(second, SymmetricInverse)
        return is_foreign and (first.origin, second.origin) not in met

    in_every_block(earlier, note_meetings)
    return _merge(graph, log, is_new)


def _merge(graph: Graph, log: Log, may_join: _MayJoin) -> Graph:
    return collapse_views(in_every_block(graph, lambda block: _merge_in_block(block, log, may_join)))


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
        return len({fft.detail.origin for fft in self.ffts}) == 1

    def takes(self, fft: Node) -> bool:
        shape = fft.operands[0].shape
        whole = {digits.whole_axis(shape, axis) for axis in range(len(shape) - 1)}
        last = self.ffts[-1].detail
        is_defined = fft.detail.type != "IRFFT" or isinstance(fft.detail, SymmetricInverse)
        fits = len(self.axes) < _MOST_AXES and whole.issuperset(self.axes)
        fits &= all(scaled[1].fits(fft.type) for scaled in map(as_scaled, self.ops) if scaled)
        return fits and is_defined and (last.type, fft.detail.type) in _MAY_FOLLOW


def _merge_in_block(graph: Graph, log: Log, may_join: _MayJoin) -> Graph:
    if sum(node.kind is Kind.FFT for node in graph.nodes) < 2:
        return graph
    users = graph.users()
    chains = _chains(graph, users, may_join)

    def merge(build: Builder, node: Node, new: Callable[[Node], Node]) -> Node | None:
        if (chain := chains.get(node)) is None:
            return None
        ffts, x = chain.ffts, _untransformed(build, chain, new)
        after = views_after(node, users)
        copies, axes = min((_merged_copies(x, node, axes, after), axes) for axes in _sequences(chain))
        is_cheaper = copies <= _separate_copies(ffts, after)
        what = f"FFTs of lengths {sorted(fft.detail.lengths[0] for fft in ffts)}"
        origin = node.detail.origin if chain.has_one_origin else _Merged()
        if chain.has_one_origin:
            has_site = not isinstance(origin, _Merged)  # the site that merged it has decided
            if has_site and log.choose(SPLIT, what, node, ["split"], LEAVE if is_cheaper else "split") != LEAVE:
                log.fire(SPLIT, f"{len(ffts)} FFTs in place of one", node)
                return None
        elif log.choose(MERGE, what, node, ["merge"], "merge" if is_cheaper else LEAVE) == LEAVE:
            return None
        else:
            log.fire(MERGE, f"one FFT in place of {len(ffts)}", node)
        length_of = {digit.axis: fft.detail.lengths[0] for digit, fft in zip(chain.axes, ffts, strict=True)}
        kind = "RFFT" if ffts[0].detail.type == "RFFT" else node.detail.type
        x = build.fft_along(x, axes, Transform(kind, tuple(length_of[axis] for axis in axes), origin))
        for op in chain.ops:
            if scaled := as_scaled(op):
                x = scaled[1].apply(build, x, new)
        return x

    return rebuild(graph, merge)


def _chains(graph: Graph, users: dict[Node, list[Node | None]], may_join: _MayJoin) -> dict[Node, _Chain]:
    """By their last FFT."""
    spans = Spans(graph)
    reaching: dict[Node, _Chain] = {}
    complete: dict[Node, _Chain] = {}
    for node in graph.nodes:
        scaled = as_scaled(node)
        operand = scaled[0] if scaled else node.operands[0] if node.operands else node
        chain = reaching.get(operand) if len(users[operand]) == 1 and spans.together(operand, node) else None
        if node.kind is Kind.FFT and len(node.axes) == 1:
            own = digits.whole_axis(node.shape, node.axes[0])
            if chain and chain.takes(node) and all(may_join(fft.detail, node.detail) for fft in chain.ffts):
                complete.pop(chain.ffts[-1], None)
                reaching[node] = complete[node] = _Chain((*chain.ops, node), (*chain.axes, own))
            elif own.size > 1:
                reaching[node] = _Chain((node,), (own,))
        elif chain and len(chain.ops) < _LONGEST and (node.is_view or (scaled and scaled[1].is_moderate)):
            moved = [digit for old in chain.axes if (digit := table.forward(node, 0, old) if node.is_view else old)]
            if len(moved) == len(chain.axes):
                reaching[node] = _Chain((*chain.ops, node), tuple(moved))
    return complete


def _untransformed(build: Builder, chain: _Chain, new: Callable[[Node], Node]) -> Node:
    """The first FFT's operand, through the chain's views. A real one is longer than what they saw."""
    first = chain.ops[0]
    x, digit = new(first.operands[0]), digits.whole_axis(first.shape, first.axes[0])
    for view in (op for op in chain.ops if op.is_view):
        moved = table.forward(view, 0, digit)
        assert moved is not None
        digit, shape = moved, digits.resized(view.shape, moved, first.operands[0].shape[-1])
        x = build.reshape(x, shape) if view.kind is Kind.RESHAPE else build.transpose(x, view.axes)
    return x


def _sequences(chain: _Chain) -> list[tuple[int, ...]]:
    real = [digit.axis for digit, fft in zip(chain.axes, chain.ffts, strict=True) if "R" in fft.detail.type]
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
    between = (len(ffts) - 1) * (2 if ffts[0].detail.is_inverse else 1)  # each inverse has a scaling pass
    return _is_copy(seen_through(first)[1], first.shape[-1]) + between + _is_copy(taken, ffts[-1].shape[-1])


def _is_copy(view: View | None, transformed: int) -> bool:
    """The batch can be stored in any order, so only the minor elements must stay in place."""
    if view is None:
        return True
    shape, permutation = views.as_transpose(view)
    return bool(shape) and (permutation[-1] != len(shape) - 1 or shape[-1] % transformed != 0)
