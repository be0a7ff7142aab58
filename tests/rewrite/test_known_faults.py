"""Kinds of fault that other rewriters have shipped, each where hlotool's own rewrite runs and the fault would show.

`check` and its relatives compare every result with jax.jit's.
"""

import re
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.numpy.fft import fft, fftn, ifft, ifftn, irfft
from spectral import simplified, simplified_per_device
from support import P, check, check_per_device, exchange, grid, noise, plan_with, shaped, sharded

from hlotool.ir.emit import emit
from hlotool.ir.graph import Kind
from hlotool.ir.lift import lift
from hlotool.rewrite.common.log import Log
from hlotool.rewrite.passes import apply_plan
from hlotool.xla.compiling.lowered import LoweredCompiler

# Collapsed, a rotation of three axes is a swap, which is its own inverse. This permutation stays as it is.
SHUFFLE, BACK = (1, 3, 0, 2), (2, 0, 3, 1)
CUBE = (4, 4, 4, 4)  # on which a wrong permutation still has the right type


def shuffled(x):
    return x.transpose(SHUFFLE)


def in_another_order(result, kind):
    """Whether the op was rebuilt on other axes."""
    written = [node.axes for node in result.before.walk() if node.kind is kind]
    return [node.axes for node in result.nodes(kind)] != written


BETWEEN_TRANSPOSES = {
    Kind.PAD: lambda x: lax.pad(x, 0j, [(1, 2, 0), (0, 0, 0), (0, 3, 1), (0, 0, 0)]),
    Kind.SLICE: lambda x: x[1:, :, ::2],
    Kind.REVERSE: lambda x: x[::-1],
    Kind.CONCATENATE: lambda x: jnp.concatenate([x, x * x]),
    Kind.READ_WINDOW: lambda x: lax.dynamic_slice_in_dim(x, abs(x[0, 0, 0, 0]).astype("int32") % 2, 3),
    Kind.DECLARED: lambda x: lax.reduce_window(x, np.complex64(0), lax.add, (2, 1, 3, 1), (1, 1, 1, 1), "SAME"),
}


@pytest.mark.parametrize("shape", [(3, 5, 6, 7), CUBE])
@pytest.mark.parametrize("kind", BETWEEN_TRANSPOSES)
def test_a_permutation_is_not_taken_for_its_inverse(kind, shape):
    result = check(lambda x: fft(BETWEEN_TRANSPOSES[kind](shuffled(fft(x))).transpose(BACK)), noise(shape))
    assert in_another_order(result, kind)


def test_a_multiplier_goes_back_through_the_inverse_permutation():
    def program(a, b):
        return shuffled(jnp.fft.ifft(a)) * jnp.arange(4.0)[:, None, None, None] + shuffled(jnp.fft.ifft(b))

    assert simplified(program, noise(CUBE), noise(CUBE, seed=1)).fired("linearity")


def test_merged_transforms_keep_their_axes_through_a_permutation():
    assert simplified(lambda x: fft(shuffled(fft(x))).transpose(BACK), noise(CUBE)).fired("merge FFTs")


@pytest.mark.parametrize("axes", [(2, 0), (3, 0, 1), (1, 3, 0)])
@pytest.mark.parametrize("shape", [(2, 5, 21, 4), (2, 6, 18, 6)], ids=["uneven", "a cube once exchanged"])
def test_reduced_axes_need_not_be_sorted(axes, shape):
    def program(x):
        return lax.reduce_sum_p.bind(exchange(x, "z", 2, 0), axes=axes, out_sharding=None)

    result = simplified_per_device(program, shape, dtype="float32")
    assert [node.axes for node in result.before.walk() if node.kind is Kind.REDUCE] == [axes]
    assert result.fired("exchange after shrinking")


def test_reduced_axes_that_a_new_order_unsorts():
    result = check(lambda x: fft(shuffled(fft(x)).sum((0, 2)).T), noise(CUBE))
    assert in_another_order(result, Kind.REDUCE)


def test_different_products_of_slices_stay_different():
    def program(x):
        a, b, c = (fft(x)[start : start + 2] for start in (0, 2, 4))
        return a * b, a * c, b * c, fft(x)[0:4:2] * b, a * a

    assert simplified(program, noise((11, 7))).fired("prune")


def test_different_products_of_slices_are_not_taken_for_one_array():
    def program(x, w):
        low, high = x[:5], x[5:]
        return fft(low * w[:5]), fft(low * w[5:]), fft(high * w[:5])

    result = simplified(program, noise((10, 7)), noise((10, 1), seed=1))
    assert result.fired("shared stages") == ["one FFT in place of 2 of the same array"]


def test_parts_of_different_arrays_are_not_taken_for_one_scaled_array():
    def program(a, b):
        return jnp.fft.ifft(lax.complex(a[:5].real * 3, a[5:].imag * 3)) + jnp.fft.ifft(b)

    assert simplified(program, noise((10, 7)), noise((5, 7), seed=1)).fired("linearity")


BITWISE = {
    "not": lambda i: ~i,
    "and with one": lambda i: (i + 1) & 1,
    "and, as a condition": lambda i: (i & 2) == 0,
    "or with one": lambda i: (i | 1) > 1,
    "xor with one": lambda i: i ^ 1,
}


@pytest.mark.parametrize("op", BITWISE)
def test_an_integer_mask_is_not_taken_for_a_boolean_one(op):
    def program(x):
        weights, is_kept = BITWISE[op](jnp.arange(12)).astype("float32"), jnp.arange(12) < 9
        return fft(x * weights[:, None] * is_kept[:, None])

    assert simplified(program, noise((12, 5))).fired("prune")


@pytest.mark.parametrize(
    ("op", "initial"), [(lax.bitwise_and, 1), (lax.bitwise_or, 1), (lax.bitwise_xor, 0), (lax.add, 0)]
)
def test_a_bitwise_reduction_of_integers_keeps_every_bit(op, initial):
    def program(x):
        return lax.reduce(exchange(x, "z", 2, 0), np.int32(initial), op, (0, 1))

    assert simplified_per_device(program, (1, 2, 30), dtype="int32").fired("exchange after shrinking")


COMPLEX_EXCHANGES = {
    "axis order": lambda a, b: fft(exchange(a, "z", 2, 0), axis=0),
    "merge exchanges": lambda a, b: (exchange(a, "z", 2, 0), exchange(b[:, :, :9], "z", 2, 1)),
    "compose exchanges": lambda a, b: exchange(exchange(a, "z", 2, 0), "y", 1, 2),
    "exchange before growing": lambda a, b: exchange(jnp.pad(a, ((0, 0), (1, 4), (0, 0))), "z", 2, 0),
    "exchange after shrinking": lambda a, b: exchange(a, "z", 2, 0).imag,
    "cancel exchanges": lambda a, b: exchange(jnp.conj(exchange(a, "z", 2, 0)), "z", 0, 2),
}


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("rewrite", COMPLEX_EXCHANGES)
def test_an_exchange_keeps_real_and_imaginary_parts_together(rewrite, dtype, x64):
    plan = plan_with(exact=True, simplify=True, merged_bytes=1 << 20, picks_payload_layouts=True)
    options = {"dtype": dtype, "using": plan, "tolerance": 2e-6 if rewrite == "axis order" else 0}
    assert check_per_device(COMPLEX_EXCHANGES[rewrite], (5, 14, 21), (5, 14, 21), **options).fired(rewrite)


# Some releases of XLA skip the scaling of an inverse FFT whose result has more elements than an int32 holds.
BELOW_THE_LIMIT = (1200, 1280, 1320)
LARGE_INVERSES = {
    "merge FFTs": lambda a, b: (ifft(ifft(a), axis=1), ifftn(b)),
    "merge exchanges": lambda a, b: (exchange(ifft(a)), exchange(ifft(b))),
    "linearity": lambda a, b: irfft(a[..., :661]) - irfft(b[..., :661]),
    "shared stages": lambda a, b: jnp.stack([ifft(a * w[:, :1, :1]) for w in (a, b)]),
    "real FFTs": lambda a, b: ifftn(fftn(a.real) * b).real,
    "exchange before growing": lambda a, b: exchange(jnp.pad(ifft(a), ((0, 0), (0, 800), (0, 0)))),
    "cancel exchanges": lambda a, b: exchange(jnp.pad(ifft(exchange(a)), ((0, 0), (0, 800), (0, 0)))),
}


def inverse_sizes(compiled):
    shapes = re.findall(r"= \w+\[([\d,]+)\]\S* fft\(.*fft_type=I", compiled)
    return [prod(map(int, shape.split(","))) for shape in shapes]


@pytest.mark.parametrize("rewrite", LARGE_INVERSES)
def test_no_inverse_fft_grows_past_an_int32(rewrite, h100s):
    assert 0.9 * 2**31 < prod(BELOW_THE_LIMIT) < 2**31
    mesh, spec = grid(2, 1, h100s), P("z")
    argument = shaped((2 * BELOW_THE_LIMIT[0], *BELOW_THE_LIMIT[1:]), "complex64", mesh, spec)
    program = jax.jit(sharded(LARGE_INVERSES[rewrite], mesh, spec, spec))
    compiler, log = LoweredCompiler(program.lower(argument, argument)), Log()
    plan = plan_with(simplify=True, merged_bytes=1 << 40, picks_payload_layouts=True)
    with compiler.module.context:
        module = emit(apply_plan(lift(compiler.module), plan, log), compiler.module)
    assert log.has(rewrite)
    assert 0 < max(inverse_sizes(compiler.compile(module).as_text())) < 2**31
