from functools import partial

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from spectral import pinned, simplified, simplified_per_device
from support import P, assert_close, check, exchange, grid, noise, optimized, placed

from hlotool.ir.graph import Kind

SHAPE = (33, 70)


def newton(trips, start=0):
    return lambda x: lax.fori_loop(start, start + trips, lambda i, r: (r + (1 + x * x) / r) / 2 + i / 9, 1 + x * x)


def counted(start, limit, step, test=lax.lt):
    def program(x):
        return lax.while_loop(lambda c: test(c[1], limit), lambda c: (c[0] / 2 + x * c[1], c[1] + step), (x, start))

    return program


def body_kinds(result):
    (loop,) = result.nodes(Kind.WHILE)
    return [node.kind for node in loop.regions[1].nodes]


def test_a_short_loop_disappears():
    result = simplified(newton(7, start=-2), noise(SHAPE, "float32"))
    assert result.fired("unroll") == ["all 7 trips"]
    assert not result.count(Kind.WHILE)


@pytest.mark.parametrize(("trips", "text"), [(75, "75 trips, 25 at a time"), (71, "71 trips, 32 at a time")])
def test_a_long_loop_takes_several_trips_at_a_time(trips, text):
    result = simplified(counted(3, 3 + trips, 1), noise(SHAPE, "float32"))
    assert result.fired("unroll") == [text]
    assert result.count(Kind.WHILE) == 1


@pytest.mark.parametrize(("start", "limit", "step"), [(2, 21, 3), (-50, 151, 5)])
def test_a_counter_with_a_step_ends_where_it_did(start, limit, step):
    assert simplified(counted(start, limit, step), noise(SHAPE, "float32")).fired("unroll")


def test_carries_that_swap_places():
    def program(x, y):
        return lax.fori_loop(0, 37, lambda _, c: (c[1], (c[0] + c[1]) / 2, c[2].T), (x, y, x[:, :33]))

    assert simplified(program, noise(SHAPE, "float32"), noise(SHAPE, "float32", 1)).fired("unroll")


@pytest.mark.parametrize(("length", "reverse"), [(5, False), (37, True)])
def test_a_scan_reads_and_writes_the_same_rows(length, reverse):
    def program(x, rows):
        return lax.scan(lambda carry, row: (carry / 2 + row, carry * row), x, rows, reverse=reverse)

    assert simplified(program, noise(SHAPE, "float32"), noise((length, 70), "float32")).fired("unroll")


def test_nested_loops_stay_within_the_budget():
    result = simplified(
        lambda x: lax.fori_loop(0, 30, lambda _, r: newton(5)(r) / 4 % 1, x / 9),
        noise(SHAPE, "float32"),
        tolerance=1e-3,
    )
    assert len(result.fired("unroll")) == 2
    assert body_kinds(result).count(Kind.POINTWISE) <= 256


def test_it_unrolls_on_each_device():
    def program(x):
        return exchange(newton(5)(x + lax.axis_index("y")), "z", 0, 1)

    assert not simplified_per_device(program, SHAPE, dtype="float32").count(Kind.WHILE)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize(("factor", "size"), [(20, 1e-10), (0.01, 1e30)])
def test_the_factors_of_many_trips_do_not_overflow(factor, size, dtype):
    x = size * noise(SHAPE, dtype)
    for number in (factor, jnp.array(factor, dtype)):
        program = partial(lax.fori_loop, 0, 32, lambda _, r, number=number: r * number)
        assert simplified(program, x).fired("unroll") == ["all 32 trips"]


def test_a_pin_sets_the_factor():
    x = noise(SHAPE, "float32")
    (site,) = (site for site in simplified(newton(9), x).log.sites.values() if site.key.startswith("unroll"))
    assert site.tactics == ("none", "by-2", "by-4", "by-9")
    assert check(newton(9), x, using=pinned({site.key: "by-4"})).fired("unroll") == ["9 trips, 4 at a time"]
    assert not check(newton(9), x, using=pinned({site.key: "none"})).fired("unroll")


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(lambda x: counted(0, (x[0, 0] > 0) + 4, 1)(x), id="a bound from the data"),
        pytest.param(counted(0, 4, 1, lax.le), id="another test"),
        pytest.param(counted(0.0, 4.0, 0.7), id="a float counter"),
        pytest.param(
            lambda x: lax.while_loop(lambda c: c[1] < c[2], lambda c: (c[0] * 2, c[1] + 1, c[2] - 1), (x, 0, 9)),
            id="a bound that moves",
        ),
        pytest.param(
            lambda x: lax.while_loop(lambda c: c[1] < 99, lambda c: (c[0] * 2, c[1] * 2), (x, 1)), id="doubling"
        ),
    ],
)
def test_an_unknown_number_of_trips_is_declined(program):
    result = simplified(program, noise(SHAPE, "float32"))
    assert result.declined("unroll") == ["the number of trips is not a constant"]
    assert result.count(Kind.WHILE) == 1


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(counted(5, 5, 1), id="no trips"),
        pytest.param(lambda x: lax.fori_loop(0, 5, lambda _, r: r + jnp.roll(r, 1, 0), x), id="a stencil"),
        pytest.param(lambda x: lax.fori_loop(0, 5, lambda _, r: r / r.max(), x), id="a reduction"),
        pytest.param(lambda x: newton(5)(x[0]), id="small arrays"),
    ],
)
def test_loops_that_would_not_fuse_stay(program):
    assert not simplified(program, noise(SHAPE, "float32")).fired("unroll")


@pytest.mark.parametrize("spec", [P("z"), P("z", "y")])
def test_a_loop_over_automatically_sharded_arrays(spec):
    x = placed(noise((99, 210), "float32"), grid(), spec)
    outcome = optimized(newton(8), x)
    assert outcome.chosen.log.has("unroll")
    assert_close(outcome.chosen.executable(x), outcome.original.executable(x))


def convolving(limit, inside=lambda kernel: kernel):
    def program(x, kernel):
        return lax.fori_loop(0, limit(x), lambda _, r: jnp.fft.ifft(r * jnp.fft.fft(inside(kernel))), x)

    return program


def test_an_invariant_transform_is_computed_once():
    result = simplified(convolving(lambda x: 3), noise(SHAPE), noise(SHAPE, seed=1))
    assert result.fired("hoist") == ["1 of its values are computed once, not 3 times"]
    assert body_kinds(result).count(Kind.FFT) == 1


def test_an_invariant_layout_change_leaves_the_loop():
    def program(x, y):
        return lax.fori_loop(0, 3, lambda _, r: jnp.fft.ifft(r + y.T), x)

    result = simplified(program, noise(SHAPE), noise(SHAPE[::-1]))
    assert result.fired("hoist")
    assert Kind.TRANSPOSE not in body_kinds(result)


def test_work_leaves_both_of_two_nested_loops():
    def program(x, kernel):
        return lax.fori_loop(0, 2, lambda _, r: convolving(lambda x: 3)(r, kernel), x)

    result = simplified(program, noise(SHAPE), noise(SHAPE, seed=1))
    assert [node.kind for node in result.after.nodes].count(Kind.FFT) == 1


def test_an_invariant_exchange_is_sent_once():
    def program(x, y):
        return lax.fori_loop(0, 3, lambda _, r: lax.pmean(r, "y") + r * exchange(y, "z", 0, 1), x)

    result = simplified_per_device(program, (2, 15), (6, 5))
    assert result.fired("hoist")
    assert Kind.EXCHANGE not in body_kinds(result)


def test_nothing_leaves_a_loop_that_may_not_run():
    result = simplified(convolving(lambda x: 2 * (x[0, 0].real > 9)), noise(SHAPE), noise(SHAPE, seed=1))
    assert result.declined("hoist") == ["the loop is not known to run twice"]
    assert body_kinds(result).count(Kind.FFT) == 2


def test_a_carry_that_changes_is_not_invariant():
    def program(x, y):
        return lax.fori_loop(0, 3, lambda _, c: (c[1], c[0] + jnp.fft.ifft(c[1])), (x, y))

    assert not simplified(program, noise(SHAPE), noise(SHAPE, seed=1)).fired("hoist")


def test_a_loop_with_a_callback_calls_it_on_every_trip():
    calls = []

    def body(index, r):
        jax.debug.callback(lambda index: calls.append(int(index)), index)
        return r / 2

    result = simplified(lambda x: lax.fori_loop(0, 3, body, x), noise(SHAPE, "float32"))
    jax.effects_barrier()
    assert not result.log.fired
    assert sorted(calls) == [0, 0, 1, 1, 2, 2]  # once for each of the two programs
