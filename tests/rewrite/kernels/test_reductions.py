"""Reductions that end a kernel."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernel_support import assert_alike, both_ways, fused, kernels_in, on_both, other_work, with_kernels
from support import check_per_device, exchange, noise

from checks.gpu import kernels as gpu_kernels
from hlotool.kernels.cpu.backend import CpuBackend
from hlotool.kernels.gpu.backend import GpuBackend
from hlotool.kernels.ops import Reduce

X, Y = noise((6, 10, 21)), noise((6, 10, 21), seed=1)
fft = jnp.fft.fft


@pytest.fixture
def few_rows(monkeypatch):
    for backend in (CpuBackend, GpuBackend):
        monkeypatch.setattr(backend, "parallel_rows", 4)


def reduces(rewritten):
    return any(isinstance(op, Reduce) for kernel in kernels_in(rewritten) for op in kernel.ops)


@pytest.mark.parametrize(
    "reduced",
    [
        lambda s, y: (s.real**2 + s.imag**2).sum(),
        lambda s, y: (s * y).sum((0, 2)),
        lambda s, y: jnp.einsum("abc,abc->ab", s, y),
        lambda s, y: jnp.vdot(y, s),
        lambda s, y: (s.real.max(-1), s.imag.min((1, 2))),
        lambda s, y: (s.real > y.real).sum(-1),
        lambda s, y: (jnp.argmax(s.real, -1), jnp.argmin(s.imag)),
    ],
    ids=["norm", "two-axes", "inner", "vdot", "extremes", "count", "indices"],
)
def test_a_spectrum_that_is_reduced_along_its_rows_is_never_stored(reduced):
    rewritten = on_both(lambda x, y: reduced(fft(x), y), X, Y)
    assert reduces(rewritten) and all(x.size < X.size for x in kernels_in(rewritten)[0].results)


@pytest.mark.parametrize(
    "reduced",
    [
        lambda s, y: (s * y).sum(0),
        lambda s, y: (s.real.max(1), s.imag.sum(1)),
        lambda s, y: (s.sum((0, 1)), s * y),
        lambda s, y: (s.sum(0), s.sum(1), s.sum(2)),
        lambda s, y: jnp.einsum("abc,abc->bc", s, y),
        lambda s, y: s[::-1].sum(0)[::-1],
    ],
    ids=["coils", "two", "beside-a-store", "each-axis", "inner", "reversed"],
)
def test_rows_are_reduced_one_after_another(few_rows, reduced):
    rewritten = on_both(lambda x, y: reduced(fft(x), y), X, Y)
    assert any(kernel.serial_axes for kernel in kernels_in(rewritten))


@pytest.mark.parametrize(
    "reduced",
    [
        lambda s: s.sum(0),
        lambda s: s.real.prod(-1),
        lambda s: jnp.argmax(s.real, 1),
        lambda s: jnp.einsum("abc,dbc->ad", s, s),
    ],
    ids=["too-few-rows", "product", "index-across", "matrix-product"],
)
def test_other_reductions_stay_with_xla(reduced):
    rewritten = fused(lambda x: reduced(fft(x)), X)
    assert not reduces(rewritten) and not any(kernel.serial_axes for kernel in kernels_in(rewritten))


@pytest.mark.parametrize("axes", [(2,), (0,), (0, 1, 2)])
def test_a_start_counts_once(few_rows, axes):
    def program(x, start):
        s = fft(x).real
        return (
            lax.reduce(s, np.float32(1), lax.max, axes),
            jnp.sum(s, axes, initial=50),
            lax.reduce(s, start, lax.min, axes),
        )

    fused(program, X, np.float32(-3))


@pytest.mark.parametrize("axes", [(2,), (0, 2)])
def test_a_start_may_be_the_extreme(axes):
    def first(left, right):
        is_left = (left[0] > right[0]) | (left[0] != left[0])
        is_first = is_left | ((left[0] == right[0]) & (left[1] < right[1]))
        return lax.select(is_left, left[0], right[0]), lax.select(is_first, left[1], right[1])

    def program(x):
        s, indices = fft(x).real, lax.broadcasted_iota("int32", x.shape, 2)
        return lax.reduce((s, indices), (np.float32(9), np.int32(-1)), first, axes), s.max(axes, initial=9)

    assert reduces(fused(program, X))
    assert reduces(fused(lambda x: lax.reduce(fft(x).real, np.float32(9), lax.max, axes), X))


def test_a_sum_that_starts_elsewhere_than_at_zero_keeps_its_start():
    fused(lambda x, start: lax.reduce(fft(x).real, start, lax.add, (2,)), X[..., :8], np.float32(50))
    fused(lambda x: lax.reduce(fft(x).real, np.float32(50), lax.add, (2,)), X[..., :8])


@pytest.mark.parametrize("axis", [1, 0, None])
def test_extremes_and_their_indices_with_ties_infinities_and_nan(few_rows, axis):
    values = np.random.default_rng(0).integers(-2, 3, (12, 20)).astype("float32")
    values[1], values[2], values[3], values[4, 7:9], values[5, 3::5] = np.inf, -np.inf, 0, np.inf, -np.inf
    with_nan = values.copy()
    with_nan[6], with_nan[7, 4::9], with_nan[4, 19] = np.nan, np.nan, np.nan

    def program(zeros, values):
        s = fft(zeros).real + values
        return s.max(axis), s.min(axis), s.argmax(axis), s.argmin(axis), s.sum(axis)

    zeros = np.zeros(values.shape, np.complex64)
    _, ours, theirs = both_ways(program, zeros, values)
    for each in (values, with_nan[:6], with_nan):
        each = np.resize(each, values.shape)
        assert_alike(ours(zeros, each), theirs(zeros, each), 0)
    for kernel in gpu_kernels.kernels_of(program, zeros, values):
        operands = [(zeros if x.parts == 2 else with_nan).ravel() for x in kernel.operands]
        gpu_kernels.simulated(kernel, operands=operands)


def test_a_last_index_of_equals_is_not_taken_for_argmax():
    def last(left, right):
        is_left = (left[0] > right[0]) | ((left[0] == right[0]) & (left[1] > right[1]))
        return tuple(lax.select(is_left, *pair) for pair in zip(left, right, strict=True))

    def program(x):
        indices = lax.broadcasted_iota("int32", x.shape, 2)
        return lax.reduce((jnp.minimum(fft(x).real, 1), indices), (np.float32(-np.inf), np.int32(0)), last, (2,))

    assert not reduces(fused(program, X))


def test_sums_repeat_bit_for_bit():
    x = noise((12, 400, 48))
    rewritten, ours, _ = both_ways(lambda x: (fft(x).sum(0), (fft(x * x).real ** 2).sum()), x)
    assert not other_work(rewritten, x.size) and any(kernel.serial_axes for kernel in kernels_in(rewritten))
    assert len({b"".join(np.asarray(part).tobytes() for part in ours(x)) for _ in range(8)}) == 1


def test_sums_between_exchanges(few_rows):
    def body(x):
        spectrum = fft(exchange(x))
        return exchange(spectrum.sum(0), "y"), lax.psum(spectrum.real.max(), "z")

    assert reduces(check_per_device(body, (6, 10, 12), using=with_kernels()))
