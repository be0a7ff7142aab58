import functools
import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernel_support import fused, other_work, transforms, with_kernels
from support import check, check_per_device, exchange, grid, noise, optimized, placed, plan_with, shaped, sharded

from hlotool.bench.workloads import pencils
from hlotool.ir import Kind
from hlotool.kernels.cpu import lanes
from hlotool.settings import Settings

NAME = "FFT kernels"
X, REAL = noise((6, 10, 21)), noise((6, 10, 21), "float32")


def overwritten(node):
    return next((operand for _, operand in node.call.kernel.binding.aliases), None)


def test_each_axis_is_one_kernel_and_all_but_the_first_work_in_place():
    rewritten = fused(jnp.fft.fftn, X)
    assert transforms(rewritten) == [[("FFT", 21)], [("FFT", 10)], [("FFT", 6)]]
    assert [overwritten(node) for node in rewritten.nodes(Kind.KERNEL)] == [None, 0, 0]
    assert not other_work(rewritten, X.size)


@pytest.mark.parametrize("transform", [jnp.fft.fftn, jnp.fft.ifftn, jnp.fft.rfftn])
def test_a_box_is_transformed_in_its_result_with_no_scratch(transform):
    x = jax.ShapeDtypeStruct((180, 240, 300), "float32" if transform is jnp.fft.rfftn else "complex64")
    chosen = optimized(transform, x).chosen
    assert chosen.traffic.kernels == 3 and chosen.traffic.scratch < 2048  # what keeps dispatch asynchronous


def test_a_value_with_another_reader_is_not_overwritten():
    def both(x):
        y = jnp.fft.fft(x)
        return y, jnp.fft.fft(y, axis=1)

    assert [overwritten(node) for node in fused(both, X).nodes(Kind.KERNEL)] == [None, None]


@pytest.mark.parametrize(
    ("moved", "taken"), [(lambda h: h, 1), (lambda h: h[::-1], None), (lambda h: jnp.roll(h, 1, 0), None)]
)
def test_an_array_that_is_read_while_storing_is_overwritten_only_index_by_index(moved, taken):
    (kernel,) = fused(lambda x, h: jnp.fft.fft(x, axis=0) * moved(jnp.tan(h)), X, X * 0.1).nodes(Kind.KERNEL)
    assert overwritten(kernel) == taken


def test_a_transform_a_product_and_its_inverse_are_one_kernel():
    rewritten = fused(lambda x, h: jnp.fft.irfft(jnp.fft.rfft(x, axis=1) * h, axis=1), REAL, noise((6, 1)))
    assert transforms(rewritten) == [[("RFFT", 10), ("IRFFT", 10)]]
    assert not other_work(rewritten, REAL.size // 2)


def test_a_spectrum_that_is_also_returned_is_a_second_result():
    def both(x, h):
        spectrum = jnp.fft.fft(x)
        return jnp.fft.ifft(spectrum * h), spectrum

    rewritten = fused(both, X, noise((21,)))
    assert transforms(rewritten) == [[("FFT", 21), ("IFFT", 21)]]
    assert not other_work(rewritten, X.size)


def test_a_multiplier_from_indices_is_never_stored():
    def poisson(density):
        squared = sum(k**2 for k in jnp.meshgrid(*map(jnp.fft.fftfreq, density.shape), indexing="ij", sparse=True))
        return jnp.fft.ifftn(jnp.fft.fftn(density) / jnp.where(squared > 0, squared, 1))

    rewritten = fused(poisson, X)
    assert len(transforms(rewritten)) == 5 and not other_work(rewritten, X.size)


@pytest.mark.parametrize("shift", [lambda x: jnp.fft.fftshift(x, -1), lambda x: jnp.roll(x, 11, -1)])
def test_padding_shifts_and_slices_along_the_axis_are_views(shift):
    rewritten = fused(lambda x: shift(jnp.fft.fft(jnp.flip(x[1:], 1), 48))[..., 5:40], X)
    assert transforms(rewritten) == [[("FFT", 48)]] and not other_work(rewritten, 2)


def test_a_spectrum_is_cut_and_padded_inside_one_kernel():
    def resample(x):
        spectrum = jnp.fft.fft(x, axis=1)
        return jnp.fft.ifft(jnp.concatenate([spectrum[:, :3], jnp.zeros((6, 9, 21)), spectrum[:, -3:]], 1), axis=1)

    rewritten = fused(resample, X)
    assert transforms(rewritten) == [[("FFT", 10), ("IFFT", 15)]] and not other_work(rewritten, 2)


def test_an_op_that_no_kernel_spells_stays_with_xla():
    rewritten = fused(lambda x: jnp.fft.ifft(jnp.arcsinh(jnp.fft.fft(x).real)), X)
    assert len(transforms(rewritten)) == 2 and other_work(rewritten, X.size) == [Kind.POINTWISE]


def test_no_kernel_crosses_a_fence():
    rewritten = fused(lambda x: jnp.fft.ifft(lax.optimization_barrier(jnp.fft.fft(x) * 2)), X)
    assert transforms(rewritten) == [[("FFT", 21)], [("IFFT", 21)]]


def test_it_does_not_run_in_exact_mode():
    assert not check(jnp.fft.fftn, X, using=replace(with_kernels(), exact=True)).count(Kind.KERNEL)


def test_loops_and_gradients_get_kernels():
    def loss(x):
        x = lax.fori_loop(0, 3, lambda _, x: jnp.fft.irfft2(jnp.fft.rfft2(jnp.sin(x)) * 0.9, x.shape[1:]), x)
        return (x**2).sum()

    rewritten = fused(jax.grad(loss), REAL)
    assert rewritten.count(Kind.KERNEL) >= 6 and not rewritten.count(Kind.FFT)


def test_complex_division_has_xlas_limits():
    special = np.array([0, -0.0, 1, -2, 1e30, 1e-30, np.inf, -np.inf, np.nan], np.float32)
    a, b, c, d = (part.ravel() for part in np.meshgrid(*[special] * 4))

    def quotient(zeros, a, b, c, d):
        # The spectrum is zero, so the quotient is picked. It is computed in the kernel, which alone reads it.
        return jnp.where(jnp.fft.fft(zeros).real == 0, (lax.complex(a, b) / lax.complex(c, d)).reshape(-1, 9), 0)

    arguments = np.zeros((729, 9), np.complex64), a, b, c, d
    outcome = optimized(quotient, *arguments, options=Settings(kernels=True))
    assert "divide" not in outcome.chosen.text
    got, wanted = (np.asarray(each.executable(*arguments)) for each in (outcome.chosen, outcome.original))
    is_finite = np.isfinite(wanted)
    np.testing.assert_allclose(got[is_finite], wanted[is_finite], rtol=1e-6)  # a part can be all cancellation
    np.testing.assert_allclose(got[~is_finite].view(np.float32), wanted[~is_finite].view(np.float32), rtol=1e-6)


def test_a_nan_spoils_only_its_own_row():
    x = REAL[..., :20].copy()
    x[2, 3, 4] = np.nan
    spectrum = optimized(jnp.fft.rfft, x, options=Settings(kernels=True)).chosen.executable(x)
    assert np.argwhere(np.isnan(spectrum).any(-1)).tolist() == [[2, 3]]


@pytest.mark.parametrize("body", [pencils.inverse, pencils.forward, pencils.inverse_without_transposes])
def test_nothing_is_copied_between_kernels_and_exchanges(body):
    mesh = jax.sharding.Mesh(grid().devices, (pencils.ROWS, pencils.COLUMNS))
    spec = jax.P(*mesh.axis_names)
    x = placed(noise((36, 48, 60)), mesh, spec)
    outcome = optimized(sharded(body, mesh, spec, spec), x, options=Settings(kernels=True, only=frozenset([NAME])))
    launches = [launch.opcode for launch in outcome.chosen.traffic.launches]
    assert launches == ["custom-call", "all-to-all", "custom-call", "all-to-all", "custom-call"]
    assert outcome.chosen.traffic.scratch <= outcome.original.traffic.scratch
    np.testing.assert_allclose(outcome.chosen.executable(x), outcome.original.executable(x), rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize(("split", "join"), [(0, 0), (0, 2), (1, 0), (2, 1), (2, 2)])
def test_exchanges_along_any_axes_on_several_devices(split, join):
    def body(x, h):
        sent = exchange(jnp.fft.fft(x * h, axis=1), "z", split, join)
        return jnp.fft.irfft(sent * lax.axis_index("y").astype(np.float32) + sent, 10, axis=join), sent.sum()

    rewritten = check_per_device(body, (6, 9, 12), (9, 1), using=plan_with(simplify=True, smallest_kernel_bytes=1))
    assert rewritten.count(Kind.KERNEL) == 2


@pytest.mark.parametrize("rows", [1, 2])
def test_no_vector_spans_the_buffers_of_peers_in_reverse(rows):
    rewritten = check_per_device(lambda x: jnp.fft.fft(exchange(x)[::-1]), (3 * rows, 30), using=with_kernels())
    (kernel,) = (node.call.kernel for node in rewritten.nodes(Kind.KERNEL))
    assert abs(
        next(x for x in kernel.accesses if x.array == 0).strides[lanes.ranked_axes(kernel)[0]]
    ) < kernel.buffer_size(0)


def test_a_loops_first_kernel_may_work_in_place_before_an_exchange():
    def body(x):
        return lax.fori_loop(0, 2, lambda _, x: jnp.fft.ifft(exchange(jnp.fft.fft2(x)), axis=0), x)

    first, *_ = check_per_device(body, (6, 10, 12), using=with_kernels()).nodes(Kind.KERNEL)
    assert overwritten(first) == 0


def test_long_chains_of_producers_are_cut():
    def long(x, *terms):
        k = polynomial = lax.broadcasted_iota(np.float32, x.shape, 2) / 21
        for i in range(400):
            polynomial = polynomial * k * 0.4 + 1 / (i + 1)
        return jnp.fft.fft(functools.reduce(lambda total, term: total * 0.5 + term, terms, x)) * polynomial

    (kernel,) = fused(long, X, *[X] * 40).nodes(Kind.KERNEL)
    assert sum(load.bytes > 8 for load in kernel.call.kernel.operands) <= 16


def test_steps_that_differ_in_a_coefficient_share_a_kernel():
    def steps(x):
        for i in range(4):
            x = jnp.tan(jnp.fft.ifft(jnp.fft.fft(x) * (0.1 + i / 100)))
        return x

    assert len({node.call.kernel.name for node in fused(steps, X).nodes(Kind.KERNEL)[1:]}) == 1


def test_a_transform_of_zeros_needs_no_operand():
    assert fused(lambda x: jnp.fft.fft(jnp.zeros_like(x)), X).count(Kind.KERNEL) == 1


def test_a_scan_reads_and_writes_its_slices_where_they_lie():
    rewritten = fused(lambda x: lax.scan(lambda _, row: (None, jnp.fft.fft2(row)), None, x)[1], X)
    assert [
        bool(x.shifts)
        for node in rewritten.nodes(Kind.KERNEL)
        for x in sorted(node.call.kernel.moving, key=lambda x: x.array)
    ] == [True, False, False, True]
    assert not rewritten.count(Kind.READ_WINDOW) + rewritten.count(Kind.WRITE_WINDOW)


@pytest.mark.parametrize("start", [-9, 0, 2, 99])
def test_a_kernel_clamps_starts_and_does_not_write_the_array_that_it_reads(start):
    def moved(x, start):
        spectrum = jnp.fft.fft(lax.dynamic_slice_in_dim(x, start, 3, allow_negative_indices=False))
        return lax.dynamic_update_slice_in_dim(x, spectrum, start + 1, 0)

    rewritten = fused(moved, X, np.int32(start))
    assert (rewritten.count(Kind.READ_WINDOW), rewritten.count(Kind.WRITE_WINDOW)) == (0, 1)


def test_tiles_pass_through_kernels_and_their_result_is_never_filled():
    def body(x):
        return jnp.fft.ifft(exchange(jnp.fft.fft(x), "z", 2, 0), axis=0)

    rewritten = check_per_device(
        body, (10, 14, 30), using=plan_with(simplify=True, smallest_kernel_bytes=1, cache_bytes=8 << 10)
    )
    assert rewritten.fired("tiling") and transforms(rewritten) == [[], [("FFT", 30)], [("IFFT", 30)]]
    assert set(other_work(rewritten, 10 * 14 * 30)) <= {Kind.TRANSPOSE, Kind.OPAQUE}  # that is the manual region


def test_a_transposition_goes_to_the_kernel_that_can_make_it_cheaply():
    rewritten = fused(lambda x: jnp.fft.fft(jnp.fft.fft(x, axis=1), axis=0).transpose(0, 2, 1), noise((24, 32, 40)))
    kernels = [node.call.kernel for node in rewritten.nodes(Kind.KERNEL)]
    ways = {lanes.way_of(kernel, x, lanes.ranked_axes(kernel)[0]) for kernel in kernels for x in kernel.moving}
    assert ways == {lanes.Way.ACROSS, lanes.Way.ALONG}


def test_a_cube_of_2048_is_three_kernels():
    mesh = jax.sharding.Mesh(grid(4, 2).devices, (pencils.ROWS, pencils.COLUMNS))
    spec = jax.P(*mesh.axis_names)
    outcome = optimized(sharded(pencils.inverse, mesh, spec, spec), shaped((2048,) * 3, "complex64", mesh, spec))
    assert outcome.chosen.traffic.kernels == len(re.findall("hlotool_kernel_IFFT_2048", outcome.chosen.text)) == 3
    assert outcome.chosen.traffic.memory == 6 * 8 * 2048**3 // 8


@pytest.mark.parametrize(("length", "is_packed"), [(30, True), (3, False)])
def test_a_tile_is_packed_by_one_copy_if_its_runs_fill_a_vector(length, is_packed):
    def body(x):
        return jnp.fft.fft(exchange(x, "z", 1, 2))

    plan = plan_with(simplify=True, smallest_kernel_bytes=1, cache_bytes=length << 9)
    rewritten = check_per_device(body, (22, 15, length), using=plan)
    assert rewritten.fired("tiling") and ("one kernel for packing a tile" in rewritten.fired(NAME)) == is_packed
