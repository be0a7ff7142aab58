"""Callbacks, mutable arrays, checks and JAX's debugging modes, on programs that hlotool.jit really rewrites."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback
from jit_support import QUICKLY, X, assert_alike, rewrites, work  # noqa: F401
from support import grid, noise, placed

import hlotool


def test_callbacks_run_as_often_and_in_order(rewrites, capsys):
    seen = []

    def note(tag):
        io_callback(lambda tag: seen.append(int(tag)), None, tag, ordered=True)
        jax.debug.print("tag {}", tag, ordered=True)

    def step(index, x):
        note(10 + index)
        lax.cond(index == 1, note, lambda _: None, 99)
        return 50 * work(x)

    def function(x):
        note(1)
        x = jax.pure_callback(np.conj, x, work(x))
        note(1)
        x = lax.fori_loop(0, 3, step, x)
        note(2)
        return x

    def observed(jit):
        jitted = jit(function)
        results = [jitted(X), jitted(X)]
        jax.effects_barrier()
        tags, seen[:] = list(seen), []
        return results, tags, capsys.readouterr().out

    (actual, *ours), (expected, *theirs) = observed(hlotool.jit), observed(jax.jit)
    assert_alike(actual, expected)
    assert ours == theirs and ours[0] == [1, 1, 10, 11, 99, 12, 2] * 2 and rewrites == [True]


def test_callbacks_of_a_sharded_program_run_as_often(rewrites):
    seen = []

    def function(x):
        blocks = jax.shard_map(on_device, mesh=grid(), in_specs=x_spec, out_specs=x_spec)(x)
        jax.debug.callback(lambda: seen.append("whole"))
        return blocks

    def on_device(block):
        jax.debug.callback(lambda row: seen.append(f"row {row}"), lax.axis_index("z"))
        return work(block)

    def observed(jit):
        result = jax.block_until_ready(jit(function)(x))
        jax.effects_barrier()
        tags, seen[:] = sorted(seen), []
        return result, tags

    x = placed(noise((180, 100)), grid())
    x_spec = x.sharding.spec
    (actual, ours), (expected, theirs) = observed(hlotool.jit), observed(jax.jit)
    assert_alike(actual, expected)
    assert ours == theirs and len(ours) == 7 and rewrites == [True]


@pytest.mark.parametrize("is_sharded", [False, True])
def test_mutable_arrays(rewrites, is_sharded):
    x, transform = (placed(noise((12, 18, 24)), grid()), jnp.fft.fftn) if is_sharded else (jnp.array(X), work)

    def observed(jit):
        total, given = jax.new_ref(x), jax.new_ref(x)

        @jit
        def accumulate(x, given):
            before = given[...]
            total[...] += transform(x)
            given[...] -= 2 * transform(x)
            return before

        return [accumulate(x, given) for _ in range(3)], total[...], given[...]

    assert_alike(observed(hlotool.jit), observed(jax.jit))
    assert rewrites and all(rewrites)


def test_checkify(rewrites):
    def function(x, limit, index):
        checkify.check(limit > 0, "not positive: {}", limit)
        return jnp.fft.fftn(x)[index] * jnp.log(limit - 1)

    checked = checkify.checkify(function, checkify.all_checks)
    ours, theirs = hlotool.jit(checked, **QUICKLY), jax.jit(checked, **QUICKLY)
    x = placed(noise((12, 18, 24)), grid())
    for limit, index, message in [(-1.0, 0, "not positive"), (0.5, 0, "nan"), (3.0, 60, "out-of-bounds")]:
        assert message in ours(x, limit, index)[0].get() == theirs(x, limit, index)[0].get()
    error, result = ours(x, 3.0, 1)
    assert error.get() is None and rewrites == [True]
    assert_alike(result, theirs(x, 3.0, 1)[1])


def test_disable_jit_runs_the_python_each_time(rewrites):
    seen = []
    rewritten = hlotool.jit(lambda x: seen.append(isinstance(x, jax.core.Tracer)) or work(x))
    rewritten(X), rewritten(X)
    with jax.disable_jit():
        results = [rewritten(X), rewritten(X)]
        assert_alike(results, [jax.jit(work)(X)] * 2)
    assert seen == [True, False, False] and rewrites == [True]


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize(("mode", "bad"), [(jax.debug_nans, -1.0), (jax.debug_infs, 0.0)])
def test_the_op_that_gave_a_nan_or_an_infinity_is_named(rewrites, mode, bad, is_warm):
    """A signature that has run before is served from C++, which checks its results."""

    def message(jit):
        jitted = jit(lambda x, a: (work(x), lax.log(a)))
        if is_warm:
            jitted(X, 1.0)
        with mode(), pytest.raises(FloatingPointError) as error:
            jitted(X, bad)
        return str(error.value)

    assert "log" in message(hlotool.jit) == message(jax.jit)
    assert rewrites == [True] * is_warm


def test_a_reused_key_is_caught(rewrites):
    rewritten, key = hlotool.jit(lambda x, key: work(x) + jax.random.bits(key)), jax.random.key(0)
    rewritten(X, key)
    with jax.debug_key_reuse(True):
        rewritten(X, key)
        with pytest.raises(jax.errors.KeyReuseError):
            rewritten(X, key)
    assert rewrites == [True]
