"""What a kernel takes in besides its transforms: functions, further inputs and results, windows and narrow types."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernel_support import (
    assert_alike,
    both_ways,
    check_alone,
    fused,
    kernels_in,
    on_both,
    other_work,
    transforms,
    with_kernels,
)
from support import assert_close, check_per_device, exchange, noise

from checks.gpu import kernels as gpu_kernels
from hlotool.ir import Kind
from hlotool.kernels.cpu import lanes
from hlotool.kernels.cpu.backend import CpuBackend

X, Y, REAL = noise((6, 10, 21)), noise((6, 10, 21), seed=1), noise((6, 10, 21), "float32")
SPECIAL = [0, -0.0, 1, -1, 0.5, -2, 3, 1e-30, 1e-4, 87, 89, -87, 100.5, 3e5, 1e30, -3e38, np.inf, -np.inf, np.nan]
fft, ifft, rfft, irfft = jnp.fft.fft, jnp.fft.ifft, jnp.fft.rfft, jnp.fft.irfft
needs_library = pytest.mark.skipif(not CpuBackend().functions, reason="needs libmvec")


def picked(function):
    """The spectrum is zero, so the function's value is picked. Only the kernel reads it, and so computes it."""
    return lambda zeros, a, b: jnp.where(fft(zeros).real == 0, function(a, b), 0)


@needs_library
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: jnp.exp(a) + jnp.tanh(b),
        lambda a, b: lax.complex(jnp.sin(a), jnp.cos(b)),
        lambda a, b: lax.complex(jnp.log(a), lax.rsqrt(b)),
        lambda a, b: lax.complex(lax.logistic(a), jnp.arctan2(a, b)),
        lambda a, b: lax.pow(a, b),
        lambda a, b: jnp.exp(lax.complex(a, b)),
        lambda a, b: jnp.abs(lax.complex(a, b)),
    ],
    ids=["exp-tanh", "sin-cos", "log-rsqrt", "logistic-atan2", "pow", "complex-exp", "complex-abs"],
)
def test_functions_have_xlas_special_values(function):
    a, b = np.meshgrid(*[np.float32(SPECIAL)] * 2)
    arguments = np.zeros(a.shape, np.complex64), a, b
    rewritten, ours, theirs = both_ways(picked(function), *arguments)
    assert not other_work(rewritten, a.size)
    assert_alike(ours(*arguments), theirs(*arguments))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: jnp.log(jnp.exp(a)),
        lambda a, b: jnp.exp(a) * jnp.exp(-b),
        lambda a, b: jnp.exp(a) / jnp.exp(b),
        lambda a, b: jnp.log(lax.pow(a, b)),
        lambda a, b: lax.pow(jnp.exp(a), 1 / b),
        lambda a, b: jnp.exp(a) ** 0.01,
        lambda a, b: jnp.sqrt((a * 1e30) ** 2),
        lambda a, b: jnp.abs(jnp.exp(lax.complex(a, b)) * jnp.exp(lax.complex(-b, a))),
        lambda a, b: jnp.log(jnp.exp(a).T).T,
        lambda a, b: jnp.log(jnp.exp(a[::-1])),
        lambda a, b: jnp.exp(a[:1]) * jnp.exp(-b),
        lambda a, b: jnp.exp(a) * jnp.exp(-b) * jnp.exp(a) * jnp.exp(-b),
        lambda a, b: jnp.exp(a / 2) * jnp.exp(a / 2 - 70) * jnp.exp(-b / 4) * jnp.exp(a / 4),
        lambda a, b: jnp.log(jnp.exp(a / 2) * jnp.exp(b / 2)),
        lambda a, b: jnp.log(jnp.sqrt(jnp.exp(a))),
        lambda a, b: jnp.log(jnp.abs(jnp.exp(a))),
        lambda a, b: jnp.exp(a) ** 2 * jnp.exp(-2 * b),
        lambda a, b: jnp.exp(a) * 1.0 * jnp.exp(-b),
        lambda a, b: jnp.log(jnp.exp(a) + 0.0),
        lambda a, b: jnp.log(jnp.exp(a) / jnp.exp(-b)),
        lambda a, b: 1e-30 / lax.pow(a, -b / 5),
    ],
)
def test_what_xla_folds_stays_finite(function):
    a, b = (100 + noise((4, 6), "float32", seed) for seed in (0, 1))

    def program(zeros, a, b):
        return function(fft(zeros).real + a, b)

    arguments = np.zeros(a.shape, np.complex64), a, b
    _, ours, theirs = both_ways(program, *arguments)
    got, wanted = np.asarray(ours(*arguments)), np.asarray(theirs(*arguments))
    np.testing.assert_allclose(got[np.isfinite(wanted)], wanted[np.isfinite(wanted)], rtol=1e-3)


@needs_library
def test_a_split_step_is_one_kernel():
    def step(x, phase):
        x = ifft(fft(x) * jnp.exp(1j * phase))
        return x * jnp.exp(-0.1j * jnp.abs(x) ** 2)

    rewritten = on_both(step, X, REAL)
    assert transforms(rewritten) == [[("FFT", 21), ("IFFT", 21)]] and not other_work(rewritten, X.size)


def test_two_transformed_inputs_and_two_results_share_a_kernel():
    def nonlinear(a, b):
        u, v = irfft(a), irfft(b)
        return rfft(u * v), u

    rewritten = on_both(nonlinear, X, Y)
    assert transforms(rewritten) == [[("IRFFT", 40), ("IRFFT", 40), ("RFFT", 40)]]
    assert not other_work(rewritten, X.size)


def test_transforms_of_other_rows_do_not_share_a_kernel():
    assert len(kernels_in(on_both(lambda a, b: fft(a) * fft(b, axis=1), X, Y))) == 2


OVERLAPS = {
    "twice": lambda x, y: (fft(x) * x, ifft(x) + y),
    "swapped": lambda x, y: (fft(y) + x, fft(x) * y),
    "mirrored-row": lambda x, y: (fft(x) * x[..., ::-1], y),
    "mirrored-batch": lambda x, y: (fft(x) * x[::-1], y),
    "rolled-row": lambda x, y: (ifft(fft(x) * y) + jnp.roll(x, 1, -1), jnp.roll(y, -1, -1) * fft(x)),
    "first-row": lambda x, y: (fft(x) * x[:1], fft(y) * y[..., :1]),
    "early-result": lambda x, y: (s := fft(x) * y, ifft(s) * x + y),
    "channels": lambda x, y: (fft(x.reshape(3, 2, 10, 21))[:, ::-1].reshape(x.shape) + x, y),
    "normalized": lambda x, y: (fft(x) / (jnp.abs(x) ** 2).sum(-1, keepdims=True), (fft(x) * y).sum(0) + y),
}


@pytest.mark.parametrize("name", OVERLAPS)
def test_operands_that_may_be_overwritten_are_read_first(name):
    on_both(lambda x, y: lax.fori_loop(0, 2, lambda _, both: OVERLAPS[name](*both), (x / 4, y / 4)), X, Y)


def test_operands_may_be_donated_or_repeated():
    rewritten, ours, theirs = both_ways(OVERLAPS["swapped"], X, Y, donate_argnums=(0, 1))
    assert len(kernels_in(rewritten)) <= 2
    assert_close(ours(jnp.array(X), jnp.array(Y)), theirs(jnp.array(X), jnp.array(Y)))
    fused(lambda x: OVERLAPS["swapped"](*lax.optimization_barrier((y := x * 2, y))), X)


def test_several_results_cross_exchanges():
    def body(x, h):
        spectrum = fft(exchange(x))
        return ifft(exchange(spectrum * h), axis=1), exchange(ifft(spectrum + h), "y", 1, 1), (spectrum * h).sum(0)

    assert not check_per_device(body, (6, 10, 12), (10, 12), using=with_kernels()).count(Kind.FFT)


@pytest.mark.parametrize("part", [jnp.real, jnp.conj])
@pytest.mark.parametrize("count", [2, 3])
def test_results_that_are_stacked_on_the_last_axis_are_stored_as_whole_rows(count, part):
    rewritten = on_both(lambda x: jnp.stack([part(ifft(x * (n + 1j))) for n in range(count)], -1), X)
    (kernel,) = kernels_in(rewritten)
    assert len(lanes.interleaved(kernel)) == count
    check_alone(kernel)


@needs_library
def test_a_gradient_saves_one_value_in_place_of_its_cheap_functions():
    def loss(x, weights):
        return (jax.nn.gelu(irfft(x, 40)) @ weights @ weights.T).var()

    rewritten = on_both(jax.grad(loss), X, noise((40, 40), "float32"))
    (forward,) = (kernel for kernel in kernels_in(rewritten) if kernel.transforms[0].type == "IRFFT")
    assert len(forward.results) == 3  # the input of gelu, its tanh and its result


@pytest.mark.parametrize("hop", [4, 12])
def test_overlapping_frames_are_loaded_where_they_lie(hop):
    def frames(signal, window):
        pieces = signal.reshape(3, -1, hop)
        count = pieces.shape[1] - 24 // hop + 1
        return rfft(jnp.concatenate([pieces[:, i : i + count] for i in range(24 // hop)], -1) * window)

    rewritten = on_both(frames, noise((3, 120), "float32"), noise((24,), "float32"))
    assert len(kernels_in(rewritten)) == 1 and not other_work(rewritten, 100)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int8"])
def test_patches_are_loaded_at_clamped_offsets(dtype):
    def patches(image, corners, probe):
        return jnp.fft.fft2(jax.vmap(lambda at: lax.dynamic_slice(image, at, (6, 10)))(corners) * probe)

    corners = np.array([[0, 0], [3, 7], [-2, 5], [99, -99], [14, 13], [2**31 - 1, -(2**31)]]).astype(dtype)
    rewritten = on_both(patches, noise((20, 23)), corners, noise((6, 10)))
    assert any(x.shifts for x in kernels_in(rewritten)[0].accesses) or dtype != "int32"


@pytest.mark.parametrize("mode", ["clip", "fill", "wrap"])
def test_rows_are_gathered_in_every_mode(mode):
    rows = np.int32([[5, 0, -1], [6, -7, 2]])
    on_both(lambda x, rows: fft(jnp.take(x, rows, 0, mode=mode, fill_value=2 if mode == "fill" else None)), X, rows)


def test_a_gather_along_the_row_stays_with_xla():
    rewritten = fused(lambda x, at: fft(x[..., at]), X, np.int32([3, 1, 4, 1, 5, 9]))
    assert not any(x.shifts for x in kernels_in(rewritten)[0].accesses)


@pytest.mark.parametrize(
    "moved",
    [
        lambda h: jnp.roll(h[::-1, ::-1, ::-1], (1, 1, 1), (0, 1, 2)),
        lambda h: jnp.fft.fftshift(h),
        lambda h: jnp.fft.ifftshift(h[1:], (0, 1))[jnp.array([0, 1, 2, 3, 4, 4])],
        lambda h: jnp.concatenate([h[:, :1], h[:, :0:-1]], 1),
        lambda h: jnp.pad(h[1:-1], ((1, 1), (0, 0), (0, 0)), "reflect"),
    ],
    ids=["mirrored", "shifted", "shifted-part", "concatenated", "reflected"],
)
def test_a_multiplier_may_be_reordered_along_the_batch(moved):
    on_both(lambda x, h: fft(x) * (h + moved(h).conj()), X, Y)
    fused(lambda x: fft(moved(fft(x, axis=1))), X)


def test_a_mirrored_multiplier_is_never_stored():
    rewritten = fused(lambda x, h: fft(x) * jnp.roll(h[::-1, ::-1], (1, 1), (0, 1)), X, Y)
    assert not other_work(rewritten, X.size)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int8", "uint8", "int16", "uint16"])
def test_narrow_types_are_loaded_and_stored(dtype):
    values = np.concatenate([SPECIAL, [65504, 65520, 6e-8, 3e-8, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 255.9, -128.5]])
    values = np.float32(values).reshape(4, 7)

    def program(narrow, zeros, values):
        return rfft(narrow.astype("float32")), (fft(zeros).real + values).astype(dtype)

    arguments = (
        noise((6, 10), "float32").__mul__(30).astype("int8").astype(dtype),
        np.zeros((4, 7), "complex64"),
        values,
    )
    rewritten, ours, theirs = both_ways(program, *arguments)
    assert not other_work(rewritten, values.size)
    got, wanted = ours(*arguments), theirs(*arguments)
    assert_close(got[0], wanted[0])
    np.testing.assert_array_equal(*(np.asarray(x[1]).astype("float32") for x in (got, wanted)))
    for kernel in gpu_kernels.kernels_of(program, *arguments):
        gpu_kernels.simulated(kernel)


def test_a_rounding_that_arithmetic_follows_stays_with_xla():
    rewritten = fused(lambda x: (fft(x).real.astype("bfloat16") * 3).astype("float32"), X, tolerance=1e-2)
    assert all(array.element == "f32" for array in kernels_in(rewritten)[0].arrays)
