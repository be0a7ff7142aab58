"""Values and types at which an identity that a rewrite relies on stops holding."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.numpy.fft import fft, ifft
from spectral import SIMPLIFY, simplified, simplified_per_device
from support import check, check_per_device, exchange, noise, plan_with

from hlotool.ir.graph import Kind

hidden = lax.optimization_barrier  # keeps a test's set-up from being rewritten or folded


@pytest.mark.parametrize(
    "function",
    [jnp.angle, lambda z: 1j * jnp.log(z), lambda z: (1 + 2j) * jnp.sqrt(z), lambda z: jnp.arctan(z.real / z.imag)],
    ids=["angle", "log", "sqrt", "quotient"],
)
def test_a_negative_mean_stays_on_its_side_of_a_branch_cut(function):
    # An even length has a second real frequency, which an FFT's rounding puts on either side.
    assert simplified(lambda x: ifft(function(fft(x))).real, noise((5, 15), "float32") - 1).fired("real FFTs")


def test_a_completed_spectrum_stays_on_its_side_of_a_branch_cut():
    impulse = np.zeros((3, 4), "float32")
    impulse[:, 0] = -1
    assert simplified(lambda x: jnp.angle(fft(x)[:, 1:]), impulse).fired("prune")


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(lambda a, b, c: exchange(a) - c + exchange(b), id="a sum"),
        pytest.param(lambda a, b, c: (w := c[0, 0] / 2**14 / 8) * exchange(a) + w * exchange(b), id="a mean"),
        pytest.param(
            lambda a, b, c: [exchange(a * (1 / m[:, :1]) * c[0, 0]) for m in (b * 1.5, c * 1.5)], id="siblings"
        ),
    ],
)
def test_half_precision_arithmetic_is_not_regrouped(program):
    def near_the_limit(*arrays):
        return program(*hidden([x + 40000 for x in arrays]))

    simplified_per_device(near_the_limit, *[(6, 50)] * 3, dtype="float16", tolerance=2e-3)


def test_siblings_keep_the_sequence_of_their_scales():
    def program(x, rows, scales):
        x, down, up = hidden((x * 1e30, scales[0] * 1e-30, scales[1] * 1e20))
        return fft(x * down * up), fft(x * rows[:, None] * down * up)

    assert simplified(program, noise((6, 50)), noise((6,), seed=1), noise((2,), seed=2)).fired("shared stages")


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(lambda x, m: (fft(x), fft(x * m * 1e20)), id="siblings"),
        pytest.param(lambda x, m: ifft(x) * m * 1e20 + ifft(x[::-1]) * 1e-9, id="linearity"),
    ],
)
def test_a_huge_scale_does_not_overtake_a_tiny_multiplier(program):
    simplified(program, noise((6, 50)) * 1e30, noise((6, 1), seed=1) * 1e-30)


def test_multipliers_keep_their_sequence():
    def program(x, down, up):
        return ifft(x) * down * up + ifft(x[::-1]) * down

    arguments = noise((6, 50)) * 1e30, noise((6, 1), seed=1) * 1e-30, noise((6, 1), seed=2) * 1e20
    assert simplified(program, *arguments).fired("linearity")


EXACT = plan_with(exact=True, simplify=True)
MEETING = {
    "cancel exchanges": (lambda x: exchange(exchange(x * 1e-25) * 1e-25), "float32", EXACT),
    "cancel shifts": (lambda x: fft(jnp.roll(jnp.roll(x * 1e-25, 2, 1) / 1e25, -2, 1)), "complex64", EXACT),
    "cancel FFTs": (lambda x: ifft(fft(x * 1e-25)) * 1e-25, "complex64", SIMPLIFY),
    "unroll": (lambda x: lax.fori_loop(0, 20, lambda _, r: r * 0.1, x * 1e-30), "float32", SIMPLIFY),
    "unscaled inverse FFT": (lambda x: ifft(x) * np.complex64(1e-36), "complex64", plan_with(scales_inverse_fft=True)),
}


def barriers(graph):
    return sum(node.name == "stablehlo.optimization_barrier" for node in graph.walk())


@pytest.mark.parametrize("rewrite", MEETING)
def test_constants_that_a_rewrite_brings_together_are_not_folded_out_of_range(rewrite):
    program, dtype, plan = MEETING[rewrite]
    result = check_per_device(lambda x: program(hidden(x * 1e30)), (6, 400), dtype=dtype, using=plan)
    assert result.fired(rewrite)
    assert barriers(result.after) > barriers(result.before)


def looped(step, x):
    return lax.fori_loop(0, 12, lambda _, y: step(y), x)


def repeated(link):
    def program(step, x):
        for _ in range(12):
            x = link(step, x)
        return x

    return program


LINKS = {
    "unroll": looped,
    "cancel FFTs": repeated(lambda step, x: ifft(step(fft(x)))),
    "cancel exchanges": repeated(lambda step, x: exchange(step(exchange(x)))),
    "cancel shifts": repeated(lambda step, x: jnp.roll(step(x), 2, 1)),
}
TABLE = (1 + np.arange(6 * 400).reshape(6, 400) / 1e4).astype("complex64")
STEPS = {
    "a divisor": lambda x, d: x / d,
    "a real divisor": lambda x, d: x / d.real,
    "a divisor between factors that cancel": lambda x, d: x * 2 / d * 0.5,
    "a scalar that only XLA evaluates": lambda x, d: x * jnp.exp(np.complex64(-9.2)),
    "a constant array": lambda x, d: x * (TABLE * 1e-4),
}


@pytest.mark.parametrize("rewrite", LINKS)
@pytest.mark.parametrize("step", STEPS)
def test_arrays_that_a_rewrite_lines_up_are_not_folded_out_of_range(rewrite, step):
    def program(x, d):
        x, d = hidden((x * 1e24, 1e4 + d))
        # Every rewrite here must see an FFT or exchange, and the shifts must not reach the divisor.
        d = d[:, :1] * jnp.ones_like(d) if rewrite == "cancel shifts" else d
        return fft(LINKS[rewrite](lambda y: STEPS[step](y, d), x))

    assert check_per_device(program, (6, 400), (6, 400), using=SIMPLIFY).fired(rewrite) or step == "a constant array"


def test_a_divisor_that_is_a_quotient_is_not_folded():
    def program(x, y):
        x, y, z = hidden((x * 1e25, y * 1e25, (2 + jnp.abs(x)) * 1e25))
        return x / exchange(exchange((3e25 + jnp.abs(y)) / z))

    assert check_per_device(program, (6, 5), (6, 5), dtype="float32", using=EXACT).fired("cancel exchanges")


def test_divisions_that_were_written_together_stay_together():
    def program(x, d):
        return lax.fori_loop(0, 3, lambda _, y: jnp.sin(y / (d * d + 1) / (d * d + 2) / (x / (d * d + 3))), x)

    result = check(program, 2 + noise((6, 400), "float32") ** 2, noise((6, 400), "float32", 1), using=SIMPLIFY)
    assert result.fired("unroll") and not barriers(result.after)


def test_half_precision_offsets_are_not_summed_out_of_range():
    def program(x):
        return lax.fori_loop(0, 24, lambda _, y: y + 4096, hidden(x - 49152))

    assert check(program, np.zeros((6, 400), "float16"), using=SIMPLIFY, tolerance=0).fired("unroll")


def test_half_precision_constants_are_kept_apart_sooner():
    def program(x):
        return exchange(exchange(hidden(x / 100) * 300) * 300)

    assert barriers(check_per_device(program, (6, 5), dtype="float16", using=EXACT, tolerance=2e-3).after) == 2


def test_constants_that_undo_each_other_share_a_kernel():
    result = check(lambda x: ifft(fft(x * 1e-25)) * 1e25, noise((6, 5)), using=SIMPLIFY)
    assert result.fired("cancel FFTs")
    assert not barriers(result.after)


@pytest.mark.parametrize("dtype", [jnp.int2, jnp.uint4, jnp.float4_e2m1fn])
def test_no_exchange_is_moved_to_a_type_narrower_than_a_byte(dtype):
    def program(x):
        return exchange(x.astype(dtype).astype("float32")), exchange(-x).astype(dtype).astype("float32")

    result = simplified_per_device(program, (6, 50), dtype="float32", tolerance=0)
    assert {node.type.element for node in result.nodes(Kind.EXCHANGE)} == {"f32"}
