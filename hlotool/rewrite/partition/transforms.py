"""Transforms and convolves along a sharded axis that cannot be traded for another, or need not be."""

from dataclasses import replace
from functools import partial
from math import pi

from hlotool.ir import Builder, Groups, Kind, Node, Transform
from hlotool.layout.piecewise import Piecewise
from hlotool.rewrite.common import is_op, is_wide, is_zero
from hlotool.rewrite.fft.fast_lengths import fast_length
from hlotool.rewrite.indexing.selection import Selection, layers_of
from hlotool.rewrite.partition.per_block import first_index, groups_along, per_block, rows_of_peer
from hlotool.rewrite.partition.placement import Placement
from hlotool.rewrite.partition.site import Site


def two_stages(site: Site) -> list[Node] | None:
    """A short transform across the devices, and then a long one on each."""
    node, at = site.node, site.at
    if site.is_exact or len(node.shape) != 1 or node.type != site.x.type or not is_wide(node):
        return None
    groups, length, kind = groups_along(at, 0), node.shape[0], node.transform.type
    peers, element = groups.peers, node.type.real_element
    if length % peers**2 or length >= 1 << 31:
        return None

    def body(build: Builder, x: Node) -> list[Node]:
        shape = (peers, length // peers**2)
        exchanged = partial(_exchanged, build, groups, shape)
        across = build.fft_along(exchanged(x), (0,), Transform(kind, (peers,)))
        row, column = (build.broadcast(build.iota(size, "i32"), shape, (axis,)) for axis, size in enumerate(shape))
        column = build.pointwise("add", column, build.broadcast(first_index(build, groups, shape[1]), shape, ()))
        turns = build.pointwise("convert", build.pointwise("multiply", row, column), element=element)
        angle = build.pointwise("multiply", turns, build.full((2 if kind == "IFFT" else -2) * pi / length, turns.type))
        roots = (build.pointwise(part, angle) for part in ("cosine", "sine"))
        turned = build.pointwise("multiply", across, build.pointwise("complex", *roots, element=node.type.element))
        strided = build.fft(build.reshape(exchanged(turned), x.shape), Transform(kind, x.shape))
        return [build.reshape(build.transpose(exchanged(strided), (1, 0)), x.shape)]

    return per_block(site.build, [(site.new(site.x), at)], [at], body)


def _exchanged(build: Builder, groups: Groups, shape: tuple[int, int], x: Node) -> Node:
    return build.exchange(build.reshape(x, shape), groups)


def overlapped(site: Site) -> list[Node] | None:
    """Each device convolves its block and a halo."""
    if site.is_exact or (found := _convolution(site.node)) is None:
        return None
    inverse, image, weights, window = found
    at = site.placements.get(image.source)
    if (
        at is None
        or len(at.sharded_axes) != 1
        or not at.divides(image.source)
        or at.sharded_axes[0] not in inverse.axes
    ):
        return None
    (axis,), lengths = at.sharded_axes, dict(zip(inverse.axes, inverse.transform.lengths, strict=True))
    rows, reach, total = image.source.shape[axis], weights.source.shape[axis] - 1, lengths[axis]
    high = window.along(axis).pieces[0].start or 0
    is_plain = all(x.along(axis) == Piecewise.placing(x.source.shape[axis], 0, total) for x in (image, weights))
    is_same = window.along(axis) == Piecewise.taking(range(high, high + rows))
    if not (is_plain and is_same and high <= reach <= rows // at.peers(axis) and rows + reach <= total):
        return None

    def body(build: Builder, x: Node, w: Node) -> list[Node]:
        own, zero = x.shape[axis], build.scalar(0, x.type.element)
        halos = (_beside(build, x, at, axis, range(*rows)) for rows in ((high - reach, 0), (own, own + high)))
        wide = build.concatenate([part for part in (next(halos), x, next(halos)) if part], axis)
        length = fast_length(own + reach)  # what wraps around lands in the halo
        transform = replace(inverse.transform, lengths=tuple({**lengths, axis: length}.values()))
        forward = replace(transform, type=transform.type[1:])
        padded = (
            Selection.of(y, {**like.maps, axis: Piecewise.placing(y.shape[axis], 0, length)}, zero)
            for y, like in ((wide, image), (w, weights))
        )
        product = build.pointwise("multiply", *(build.fft(y.written(build), forward) for y in padded))
        kept = {**window.maps, axis: Piecewise.taking(range(reach, reach + own))}
        return [Selection.of(build.fft(product, transform), kept).written(build)]

    operands = [(site.new(image.source), at), (site.new(weights.source), at.whole(len(weights.shape)))]
    return per_block(site.build, operands, [at], body)


def _convolution(node: Node) -> tuple[Node, Selection, Selection, Selection] | None:
    """For a window of ifft(fft(a) * fft(b)): the inverse, the larger and the smaller padded array, and the window."""
    inverse, windows = node.operands[0], layers_of(node)
    if not (windows and inverse.kind is Kind.FFT and inverse.transform.is_inverse and is_wide(inverse)):
        return None
    forward, padded = replace(inverse.transform, type=inverse.transform.type[1:]), list[Selection]()
    for spectrum in inverse.operands[0].operands if is_op(inverse.operands[0], "multiply") else ():
        if spectrum.kind is Kind.FFT and spectrum.transform == forward and spectrum.operands[0].kind is Kind.PAD:
            padded += [x for x in layers_of(spectrum.operands[0]) or () if x.fill and is_zero(x.fill)]
    if len(padded) != 2:
        return None
    weights, image = sorted(padded, key=lambda x: x.source.type.size)
    return inverse, image, weights, windows[0]


def _beside(build: Builder, x: Node, at: Placement, axis: int, rows: range) -> Node | None:
    """Like `rows_of_peer`, but beyond the array they are zero."""
    if (received := rows_of_peer(build, x, at, axis, rows)) is None:
        return None
    groups, hops = groups_along(at, axis), rows.start // x.shape[axis]
    exists = build.by_place(groups, [0 <= place + hops < groups.peers for place in range(groups.peers)])
    is_inside = build.broadcast(build.is_less(build.full(0, exists.type), exists), received.shape, ())
    return build.pointwise("select", is_inside, received, build.full(0, received.type))
