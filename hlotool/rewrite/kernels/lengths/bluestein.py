"""Bluestein's algorithm: a transform of any length as a convolution with a chirp, at a length that is fast."""

from math import isqrt, log2

import numpy as np

from hlotool.ir import Builder, Graph, Kind, New, Node, Transform, rebuild
from hlotool.kernels import butterflies, lengths
from hlotool.rewrite.common import Context, rewrite
from hlotool.rewrite.kernels.by_axis import one_axis_each
from hlotool.rewrite.kernels.eligibility import may_get_kernels
from hlotool.rewrite.kernels.lengths import tables
from hlotool.rewrite.kernels.lengths.tables import Table

_ROW_UNIT = 1 << 8  # a long convolution is a multiple, so that the four-step algorithm fills its vectors
_MOST_DIRECT = 256  # up to here XLA sums directly, and radices 7 and 9 would more than double its error


@rewrite("Bluestein", needs=[Kind.FFT], suits="smallest_kernel_bytes", adds_views=True)
def convolve_with_chirps(graph: Graph, context: Context) -> Graph:
    """Runs a transform whose length has a large prime factor as a convolution."""

    def is_rough(fft: Node) -> bool:
        return not all(lengths.is_smooth(length, lengths.PRIMES[-1]) for length in fft.transform.lengths)

    def convolve(build: Builder, fft: Node, new: New) -> Node:
        period = _period(fft.operands[0].shape[-1] + fft.shape[-1] - 1)
        context.fire(f"a transform of length {fft.transform.lengths[0]} runs as a convolution of length {period}", fft)
        return _convolved(build, new(fft.operands[0]), fft, period)

    if not (ffts := set(filter(is_rough, may_get_kernels(graph, context)))):
        return graph
    graph, ffts = one_axis_each(graph, ffts)
    return rebuild(graph, convolve, filter(is_rough, ffts))


def _period(least: int) -> int:
    unit = 1 if least <= lengths.LONGEST else _ROW_UNIT
    odd = {3**a * 5**b * 7**c for a in range(4) for b in range(3) for c in range(2)}
    if least <= _MOST_DIRECT:
        odd = {1, 3, 5}
    periods = {unit * n << max(-(-least // (unit * n)) - 1, 0).bit_length() for n in odd}
    if short := [period for period in periods if period <= lengths.LONGEST]:
        return min(short, key=lambda period: period * (len(butterflies.radices(period, 16)) + log2(period) / 2))
    return min(periods)


def _convolved(build: Builder, x: Node, fft: Node, period: int) -> Node:
    """jk = (j² + k² - (k - j)²) / 2. The way back is a forward FFT of the conjugate, which needs no scaling."""
    (length,), element, axis = fft.transform.lengths, fft.type.real_element, len(x.shape) - 1
    inputs, outputs, sign = x.shape[-1], fft.shape[-1], -1 if fft.transform.is_inverse else 1
    chirp, kind = _chirp(build, length, sign, element), fft.transform.type

    def chirped(z: Node) -> Node:
        real, imaginary = (build.slice(part, {0: (0, z.shape[-1], 1)}) for part in chirp)
        if z.type.is_complex:
            return tables.times(build, z, (real, imaginary), (axis,))
        return build.product("multiply", tables.spread(build, (real, imaginary), z.shape, (axis,)), z)

    # In half a spectrum, each frequency between the edges also stands for its mirror image.
    z = chirped(_with_real_edges(build, x, build.pointwise("add", x, x), length) if kind == "IRFFT" else x)
    z = build.fft(
        build.pad(z, build.scalar(0, z.type.element), {axis: (0, period - inputs, 0)}), Transform("FFT", (period,))
    )
    if length <= tables.LARGEST_CONSTANT:
        z = tables.times(build, z, _known_response(build, length, sign, (inputs, outputs, period), element), (axis,))
    else:
        z = build.pointwise(
            "multiply", z, build.broadcast(_response(build, chirp, (inputs, outputs, period)), z.shape, (axis,))
        )
    z = build.fft(build.conjugate(z), Transform("FFT", (period,)))
    z = chirped(build.conjugate(build.slice(z, {axis: (0, outputs, 1)})))
    if fft.transform.is_inverse:  # last, as in XLA, or small values would underflow
        z = build.product("multiply", z, build.full(1 / length, build.real(z).type))
    return _with_real_edges(build, z, z, length) if kind == "RFFT" else build.real(z) if kind == "IRFFT" else z


def _with_real_edges(build: Builder, half: Node, between: Node, length: int) -> Node:
    axis, index = len(half.shape) - 1, build.iota(half.shape[-1], "i32")
    edges = (build.compare("EQ", index, build.full(edge, index.type)) for edge in (0, 0 if length % 2 else length // 2))
    is_edge = build.pointwise("or", *edges)
    real = build.pointwise("convert", build.real(half), element=half.type.element)
    return build.pointwise("select", build.broadcast(is_edge, half.shape, (axis,)), real, between)


def _chirp(build: Builder, length: int, sign: int, element: str) -> Table:
    """exp(-πi · sign · j² / length)."""
    if length <= tables.LARGEST_CONSTANT:
        return tables.constant(build, butterflies.roots(sign * np.arange(length) ** 2, 2 * length), element)
    shape = (-(-length // (minor := isqrt(length))), minor)
    high, low = (butterflies.roots(sign * x**2, 2 * length) for x in (np.arange(shape[0]) * minor, np.arange(minor)))
    factors = [(tables.constant(build, high, "f64"), (0,)), (tables.constant(build, low, "f64"), (1,))]
    mixed = tables.powers(build, shape, sign * minor, length, "f64")
    real, imaginary = (
        build.reshape(x, (-1,)) for x in tables.product(build, shape, [*factors, (mixed, (0, 1))], element)
    )
    return real, imaginary


def _known_response(build: Builder, length: int, sign: int, sizes: tuple[int, int, int], element: str) -> Table:
    inputs, outputs, period = sizes
    lags, taps = np.arange(1 - inputs, outputs), np.zeros(period, np.clongdouble)
    taps[lags] = butterflies.roots(-sign * lags**2, 2 * length) @ [1, 1j]
    response = np.fft.fft(taps) / period
    return tables.constant(build, np.stack([response.real, response.imag], -1), element)


def _response(build: Builder, chirp: Table, sizes: tuple[int, int, int]) -> Node:
    """The spectrum of the conjugate chirp, computed when the program runs."""
    inputs, outputs, period = sizes
    taps = build.conjugate(tables.spread(build, chirp, chirp[0].shape, (0,)))
    later = build.pad(
        build.slice(taps, {0: (0, outputs, 1)}),
        build.scalar(0, taps.type.element),
        {0: (0, period - outputs - inputs + 1, 0)},
    )
    both = build.concatenate([later, build.reverse(build.slice(taps, {0: (1, inputs, 1)}), (0,))], 0)
    response = build.fft(both, Transform("FFT", (period,)))
    return build.product("multiply", response, build.full(1 / period, build.real(response).type))
