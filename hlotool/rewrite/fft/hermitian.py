"""Follows the symmetry X[-k] = conj(X[k]) of a real array's spectrum through FFTs, views and exchanges."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from hlotool.ir import Builder, Graph, Groups, Kind, Node, Transform, Variation
from hlotool.layout import Digit, digits
from hlotool.rewrite.common import as_scaled, chain_before, is_op, is_zero, replayed

Frequency = tuple[Digit | Groups, ...]
"""The parts of one index k, major first. Groups stand for the device's place among them."""

Symmetry = frozenset[Frequency]
"""The indices that are negated together. With none, the array is real."""


@dataclass(frozen=True, slots=True)
class SymmetricInverse(Transform):
    """An IRFFT that may join the inverse FFTs before it, which cuFFT defines only for a symmetric spectrum.

    It equals no plain IRFFT, so no rewrite sends another spectrum through it.
    """


def symmetries(graph: Graph) -> dict[Node, Symmetry]:
    """Of each complex value that is proved to have one."""
    variation = Variation(graph)
    found: dict[Node, Symmetry] = {}
    for node in graph.nodes:
        if not node.type.is_complex:
            continue
        if _real_source(node):
            found[node] = frozenset()
        elif (source := linear_operand(node)) in found:
            if (symmetry := across(node, found[source], variation)) is not None:
                found[node] = symmetry
        elif is_op(node, "add", "subtract", "multiply"):
            left, right = map(found.get, node.operands)
            if left is not None and left == right:
                found[node] = left
    return found


def linear_operand(node: Node) -> Node | None:
    if scaled := as_scaled(node):
        return scaled[0]
    return node.operands[0] if node.is_view or node.kind in (Kind.FFT, Kind.EXCHANGE) else None


def across(node: Node, symmetry: Symmetry, variation: Variation, backward: bool = False) -> Symmetry | None:
    """The symmetry on the other side of an op that has a `linear_operand`."""
    if scaled := as_scaled(node):
        _, scale = scaled
        spread = {part for frequency in symmetry for part in frequency if isinstance(part, Groups)}
        is_even = all(variation.is_uniform(scale.scalar, groups) for groups in spread)
        return symmetry if is_even and scale.is_real else None
    if node.kind is Kind.FFT:
        own = (digits.whole_axis(node.shape, node.axes[0]),)
        touched = {f for f in symmetry if any(isinstance(part, Digit) and part.axis in node.axes for part in f)}
        is_plain = len(node.axes) == 1 and node.type == node.operands[0].type and node.shape[-1] > 1
        return symmetry ^ {own} if is_plain and touched <= {own} else None
    moved = {part: _moved(node, part, backward) or () for frequency in symmetry for part in frequency}
    if not all(moved.values()):
        return None
    return frozenset(joined(new for part in frequency for new in moved[part]) for frequency in symmetry)


def _moved(node: Node, part: Digit | Groups, backward: bool) -> Sequence[Digit | Groups] | None:
    if node.kind is Kind.EXCHANGE:
        if isinstance(part, Groups):
            return _received(part, node.groups)
        return [part] if part.axis else [_subgroups(node.groups, part.stride, part.size)]
    if isinstance(part, Groups):
        return [part]
    if node.kind is Kind.TRANSPOSE:
        return [part.on(node.axes[part.axis] if backward else node.axes.index(part.axis))]
    shapes = (node.operands[0].shape, node.shape)
    return digits.split_by_reshape(part, *(shapes[::-1] if backward else shapes))


def _subgroups(groups: Groups, stride: int, size: int) -> Groups:
    """The devices whose places differ only in one digit."""
    rows = np.reshape(groups.rows, (-1, size, stride)).transpose(0, 2, 1).reshape(-1, size)
    return Groups(tuple(sorted(map(tuple, rows.tolist()))), groups.across_partitions)


def _received(place: Groups, exchanged: Groups) -> list[Digit | Groups] | None:
    """What an exchange makes of a device's place. One over several mesh axes may take only part of it."""
    if place.times(exchanged):
        return [place]
    for stride in range(1, exchanged.peers):
        if exchanged.peers % (stride * place.peers) == 0 and _subgroups(exchanged, stride, place.peers) == place:
            return [Digit(0, stride, place.peers)]
    for size in (size for size in range(2, place.peers) if place.peers % size == 0):
        minor = _received(_subgroups(place, 1, size), exchanged)
        if minor and (major := _received(_subgroups(place, size, place.peers // size), exchanged)):
            return major + minor
    return None


def joined(parts: Iterable[Digit | Groups]) -> Frequency:
    whole: list[Digit | Groups] = []
    for part in parts:
        major = whole[-1] if whole else None
        if isinstance(major, Digit) and isinstance(part, Digit) and major[:2] == (part.axis, part.stride * part.size):
            whole[-1] = part._replace(size=major.size * part.size)
        elif isinstance(major, Groups) and isinstance(part, Groups) and (both := major.times(part)):
            whole[-1] = _subgroups(both, 1, both.peers)
        else:
            whole.append(part)
    return tuple(whole)


def _real_source(z: Node) -> Node | None:
    from_real = is_op(z, "convert") and not z.operands[0].type.is_complex
    return z.operands[0] if from_real or (is_op(z, "complex") and is_zero(z.operands[1])) else None


def real_part(build: Builder, z: Node) -> Node:
    """Takes it from before the array became complex, if only views and real factors came since."""
    element = z.type.real_element
    start, ops = chain_before(z, lambda node: node.is_view or ((scaled := as_scaled(node)) and scaled[1].is_real))
    x = _real_source(start) or build.real(start)
    x = x if x.type.element == element else build.pointwise("convert", x, element=element)
    return replayed(build, ops, x, lambda same: same)


def completed(build: Builder, half: Node, length: int, digit_axes: int = 1) -> Node:
    """The whole last axis from its indices up to the middle. The index k may span several last axes."""
    last = len(half.shape) - 1
    inner = build.slice(half, {last: (1, length - half.shape[last] + 1, 1)})
    upper = mirrored(build, build.reverse(inner, range(last + 1 - digit_axes, last + 1)))
    return build.concatenate([half, upper], last)


def mirrored(build: Builder, spectrum: Node) -> Node:
    """X[-k] from X[k]. A real X[k] keeps its zero's sign, which picks the branch of `angle`, `log` and `sqrt`."""
    imaginary = build.pointwise("imag", spectrum, element=spectrum.type.real_element)
    is_complex = build.is_less(build.full(0, imaginary.type), build.pointwise("abs", imaginary))
    imaginary = build.pointwise("select", is_complex, build.pointwise("negate", imaginary), imaginary)
    return build.pointwise("complex", build.real(spectrum), imaginary, element=spectrum.type.element)
