"""Works on half the spectrum where the input is real and only the real part of the result is kept.

Re ifft(Y) = ifft((Y[k] + conj(Y[-k])) / 2), and that spectrum is symmetric whatever Y is. Y[-k] is found by
repeating Y's pointwise ops: a real array's spectrum gives its conjugate, and any other operand is reflected.
Each device keeps the lower half of its own block, which with its reflection covers every k.
`prune` then drops the unread half from the forward transform.
"""

from dataclasses import dataclass, replace
from functools import partial

from hlotool.ir import (
    ANCHORS,
    Builder,
    Graph,
    Groups,
    Kind,
    New,
    Node,
    Spans,
    ValueType,
    Variation,
    rebuild,
    resized,
    walks,
)
from hlotool.layout import Digit, Shape, digits
from hlotool.rewrite.common import Context, as_scaled, is_op, products, rewrite
from hlotool.rewrite.common.chains import followed, replayed
from hlotool.rewrite.fft import hermitian
from hlotool.rewrite.fft.hermitian import Frequency, SymmetricInverse, Symmetry
from hlotool.rewrite.fft.reflection import Axis, Reflector
from hlotool.rewrite.memory.prune import MOST_KEPT

_MOST_OPS = 100


@dataclass(frozen=True)
class _Inverse:
    """Linear ops from a spectrum to the `real` that ends them."""

    spectrum: Node
    symmetry: Symmetry  # the part of the spectrum that lacks it does not reach the result
    ops: tuple[Node, ...]


@rewrite("real FFTs", needs=ANCHORS)
def halve_spectra(graph: Graph, context: Context) -> Graph:
    """Computes half the spectrum where the input and the result are real."""
    return _halve(graph, context, returned_only=False)


def _halve(graph: Graph, context: Context, returned_only: bool) -> Graph:
    if not any(is_op(node, "real") for node in graph.nodes):
        return graph
    spans, users, variation = Spans(graph), graph.users(), Variation(graph)
    symmetry_of = hermitian.symmetries(graph)

    def inverse_before(real: Node) -> _Inverse:
        node, ops = real.operands[0], list[Node]()
        symmetry: Symmetry = frozenset()
        while len(users[node]) == 1 and spans.together(node, real) and (source := hermitian.linear_operand(node)):
            earlier = hermitian.across(node, symmetry, variation, backward=True)
            if earlier is None or len(earlier) < len(symmetry):
                break
            ops.insert(0, node)
            node, symmetry = source, earlier
        return _Inverse(node, symmetry, tuple(ops))

    def is_long_factor(node: Node, symmetry: Symmetry) -> bool:
        """Reflecting it once costs less than repeating its ops and reflecting all that they read."""
        ops = list(walks.reachable(node, lambda op: op.operands if op.kind is Kind.POINTWISE else ()))
        is_long = sum(op.kind is Kind.POINTWISE for op in ops) > _MOST_OPS
        return is_long and not any(symmetry_of.get(op) == symmetry for op in ops)

    def expression(inverse: _Inverse, real: Node) -> tuple[set[Node], set[Node]]:
        opened, spectra, pending = set[Node](), set[Node](), [inverse.spectrum]
        while pending and len(opened) < _MOST_OPS:
            node = pending.pop(0)
            if symmetry_of.get(node) == inverse.symmetry:
                spectra.add(node)
            elif node not in opened and node.kind in (Kind.POINTWISE, Kind.BROADCAST) and spans.together(node, real):
                if is_long_factor(node, inverse.symmetry):
                    continue
                opened.add(node)
                pending += node.operands if node.kind is Kind.POINTWISE else ()
        return opened, spectra

    def halve(build: Builder, real: Node, new: New) -> Node | None:
        if not is_op(real, "real") or not (inverse := inverse_before(real)).symmetry:
            return None
        opened, spectra = expression(inverse, real)
        is_returned = next(op.kind for op in inverse.ops if op.kind in ANCHORS) is Kind.EXCHANGE
        if not spectra or (returned_only and not (is_returned and opened)):
            return None
        axes = [axis for frequency in inverse.symmetry if (axis := _as_axis(frequency, inverse.spectrum.shape))]
        axes.sort(key=lambda axis: axis.position or 0)
        long_enough = [axis for axis in axes if axis.length // 2 + 1 <= MOST_KEPT * axis.length]
        if len(axes) < len(inverse.symmetry) or not long_enough:
            if not returned_only:
                context.decline("the spectrum's axes are too short, or cut in a way that is not followed", real)
            return None
        halved = max(long_enough, key=lambda axis: _anchors_passed(inverse, _digit(axis)))
        kept = halved.length // 2 + 1
        wanted = tuple(replace(axis, kept=kept) if axis is halved else axis for axis in axes)
        reflector = Reflector(build, new, variation, opened, spectra)
        half = _symmetric_part(reflector, inverse.spectrum, wanted)
        context.fire(f"{kept} of {halved.length} frequencies are enough for a real result", real)
        return hermitian.real_part(build, _inverted(build, inverse, half, _digit(halved), new))

    return rebuild(graph, halve)


def _symmetric_part(reflector: Reflector, node: Node, axes: tuple[Axis, ...]) -> Node:
    """A symmetric factor stays outside, so that a kernel is one array if it has to be exchanged."""
    build = reflector.build
    if node in reflector.spectra:
        return reflector.half(node, axes, reflected=False)
    for way in products(node) if node in reflector.opened else ():
        if way.op != "divide" and way.value in reflector.spectra:
            factor = _symmetric_part(reflector, way.factor, axes)
            return build.product(way.op, reflector.half(way.value, axes, reflected=False), factor)
    mirrored = reflector.half(node, axes, reflected=True)
    mirrored = build.conjugate(mirrored) if node.type.is_complex else mirrored
    both = build.pointwise("add", reflector.half(node, axes, reflected=False), mirrored)
    return build.product("multiply", both, build.full(0.5, ValueType(both.shape, node.type.real_element)))


def _as_axis(frequency: Frequency, shape: Shape) -> Axis | None:
    *major, minor = frequency
    groups = [part for part in major if isinstance(part, Groups)]
    if not isinstance(minor, Digit) or minor.size != shape[minor.axis] or len(major) > min(len(groups), 1):
        return None
    return Axis(minor.axis, minor.size, minor.size, groups[0] if groups else None)


def _digit(axis: Axis) -> Digit:
    return Digit(axis.position or 0, 1, axis.length)


def _anchors_passed(inverse: _Inverse, digit: Digit) -> int:
    return sum(op.kind in ANCHORS for op in inverse.ops[: len(followed(inverse.ops, digit)) - 1])


def _inverted(build: Builder, inverse: _Inverse, x: Node, digit: Digit, new: New) -> Node:
    kept, origin = x.shape[digit.axis], object()
    places = followed(inverse.ops, digit)[1:]
    for op, place in zip(inverse.ops, places, strict=False):
        digit = place
        if scaled := as_scaled(op):
            x = scaled[1].apply(build, x, new)
        else:
            payload = replace(op.transform, origin=origin) if op.kind is Kind.FFT else op.payload
            x = build.add(replace(resized(op, (x,), digit, kept), payload=payload))

    first, *rest = inverse.ops[len(places) :]
    is_last_fft = first.kind is Kind.FFT and not any(op.kind is Kind.FFT for op in rest)
    if is_last_fft and first.transform.is_inverse and digit.stride == 1:
        real = build.fft(_lower_half(build, x, digit), SymmetricInverse("IRFFT", first.transform.lengths, origin))
        x = build.pointwise("convert", real, element=first.type.element)
    else:
        x, rest = _weighted(build, x, digit), [first, *rest]
    return replayed(build, rest, x, new)


def _lower_half(build: Builder, x: Node, digit: Digit) -> Node:
    """Frequencies up to the middle of the last axis, from the lower half of each of its blocks."""
    *batch, length = x.shape
    blocks = length // (digit.size // 2 + 1)
    if blocks == 1:
        return x
    whole = hermitian.completed(build, build.reshape(x, (*batch, blocks, -1)), digit.size, digit_axes=2)
    return build.slice(build.reshape(whole, (*batch, -1)), {len(batch): (0, blocks * digit.size // 2 + 1, 1)})


def _weighted(build: Builder, x: Node, digit: Digit) -> Node:
    """A whole spectrum with the same real result: frequencies whose mirror image is left out count twice."""
    kept = digit.size // 2 + 1
    rows = build.digit_first(x, digit._replace(size=kept))
    weight = ValueType((digit.size - kept,), x.type.real_element)
    margins = {0: (1, 2 * kept - digit.size - 1, 0)}
    weights = build.pad(build.full(2, weight), build.scalar(1, weight.element), margins)
    rows = build.product("multiply", rows, build.broadcast(weights, rows.shape, (0,)))
    rows = build.pad(rows, build.scalar(0, x.type.element), {0: (0, digit.size - kept, 0)})
    return build.digit_back(rows, digits.resized(x.shape, digit._replace(size=kept), digit.size), digit)


# Halves a product between two exchanges before they cancel, which would spread one frequency over several axes.
halve_returned_spectra = replace(halve_spectra, rewrite=partial(_halve, returned_only=True), needs=(Kind.EXCHANGE,))
