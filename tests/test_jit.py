"""hlotool.jit against jax.jit, on programs that it really rewrites."""

import functools
import inspect
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from support import assert_close, grid, noise, placed

import hlotool
from hlotool import pipeline
from hlotool.errors import HlotoolError
from hlotool.ir.builder import Builder
from hlotool.rewrite import plan

X = noise((60, 50))


def work(x):
    return jnp.fft.ifft(jnp.fft.ifft(x, axis=0), axis=1)


@pytest.fixture
def outcomes(monkeypatch):
    found, real = [], pipeline.Workbench.outcome
    monkeypatch.setattr(pipeline.Workbench, "outcome", lambda *a, **k: found.append(real(*a, **k)) or found[-1])
    return found


@pytest.fixture
def same(outcomes):
    def compare(function, *args, jit_options=None, **kwargs):
        expected = jax.jit(function, **(jit_options or {}))(*args, **kwargs)
        rewritten = hlotool.jit(function, **(jit_options or {}))
        for _ in range(2):  # the second call takes the C++ path
            actual = rewritten(*args, **kwargs)
            assert_close(actual, expected)
            for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
                assert (got.aval, got.sharding, got.committed) == (wanted.aval, wanted.sharding, wanted.committed)
        assert [outcome.is_rewritten for outcome in outcomes] == [True]
        outcomes.clear()

    return compare


def test_trees_keywords_and_static_and_unused_arguments(same):
    def function(state, unused, mode, *, gain, power=1):
        return {"field": work(state["x"][0]) * gain**power, "mode": len(mode), "none": None}

    options = {"static_argnums": 2, "static_argnames": "power"}
    same(function, {"x": [X], "empty": ()}, jnp.ones(3), "abc", gain=2.0, power=2, jit_options=options)


def test_scalars_weak_types_empty_arrays_and_large_constants(same):
    weights = noise((60, 50), seed=1)
    same(lambda x, a, flag, empty: (work(x * weights), a + 1, ~flag, empty * 2), X, 3.0, True, np.zeros((0, 4), "f"))


def test_prng_keys(same):
    same(lambda x, key: work(x) + jax.random.normal(key, x.shape), X, jax.random.key(0))
    key = hlotool.jit(lambda x, key: (work(x), jax.random.split(key)))(X, jax.random.key(0))[1]
    assert (key == jax.random.split(jax.random.key(0))).all()


def test_x64(same, x64):
    same(work, X.astype("complex128"))


def test_given_shardings(same):
    mesh = grid()
    shardings = {"in_shardings": NamedSharding(mesh, P("z", "y")), "out_shardings": NamedSharding(mesh, P("y", "z"))}
    same(jnp.fft.fftn, noise((12, 18, 24)), jit_options=shardings)


def test_a_mesh_with_explicit_axes(same):
    mesh = jax.make_mesh((3, 2), ("z", "y"), (AxisType.Explicit,) * 2, devices=jax.devices("cpu")[:6])
    with jax.set_mesh(mesh):
        same(jax.shard_map(work, out_specs=P("z", "y")), placed(noise((180, 100)), mesh))


def test_control_flow_and_custom_derivatives(same):
    @jax.custom_vjp
    def clipped(x):
        return x

    clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -0.01, 0.01),))

    def function(x, n):
        gradient = jax.grad(lambda x: jnp.abs(jax.checkpoint(work)(clipped(x))).sum())(x.real)
        chosen = lax.cond(n > 1, work, jnp.conj, x)
        return gradient, lax.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, 50 * work(c[1])), (0, chosen))

    same(function, X, 2)


def test_checkify(outcomes):
    def function(x):
        checkify.check(x.real.max() < 0, "too large: {}", x.real.max())
        return work(x)

    error, result = hlotool.jit(checkify.checkify(function))(X)
    assert "too large" in error.get() and outcomes[0].is_rewritten
    assert_close(result, work(X))


def test_callbacks_run_as_often_and_in_order(outcomes, capsys):
    seen = []

    def function(x):
        for step in range(3):
            io_callback(lambda step: seen.append(int(step)), None, step, ordered=True)
            jax.debug.print("step {}", step, ordered=True)
            x = jax.pure_callback(np.conj, x, work(x))
        return x

    rewritten = hlotool.jit(function)
    results = [rewritten(X), rewritten(X)]
    jax.effects_barrier()
    assert seen == [0, 1, 2] * 2 and capsys.readouterr().out == "step 0\nstep 1\nstep 2\n" * 2
    assert [outcome.is_rewritten for outcome in outcomes] == [True]
    assert_close(results[1], jax.jit(function)(X))


def test_donation(outcomes):
    rewritten = hlotool.jit(work, donate_argnums=0)
    for _ in range(2):
        x = jnp.array(X)
        assert_close(rewritten(x), work(X))
        assert x.is_deleted()
    with pytest.raises((RuntimeError, ValueError), match="deleted"):
        rewritten(x)
    assert outcomes[0].is_rewritten


def test_mutable_arrays(outcomes):
    total, given = jax.new_ref(jnp.zeros_like(X)), jax.new_ref(jnp.zeros_like(X))

    def accumulate(x, given):
        total[...] += work(x)
        given[...] -= work(x)

    rewritten = hlotool.jit(accumulate)
    for _ in range(3):
        rewritten(X, given)
    assert_close((total[...], given[...]), (3 * work(X), -3 * work(X)))
    assert [outcome.is_rewritten for outcome in outcomes] == [True]


def test_each_signature_gets_its_own_executable():
    rewritten = hlotool.jit(lambda x, n: x * n, static_argnums=1)
    second = jax.devices("cpu")[1]
    assert [rewritten(np.int32(2), n).dtype for n in (1, 1.0, 1)] == [np.int32, np.float32, np.int32]
    assert [rewritten(x, 1).weak_type for x in (2.0, np.float32(2))] == [True, False]
    assert rewritten(jax.device_put(np.int32(2), second), 1).devices() == {second}
    with jax.default_device(second):
        assert rewritten(np.int32(2), 1).devices() == {second}
    with jax.enable_x64():
        assert rewritten(2.0, 1).dtype == np.float64


def test_it_looks_like_the_function():
    class Solver:
        @functools.partial(hlotool.jit, static_argnums=0)
        def step(self, x):
            """One step."""
            return work(x)

    assert_close(Solver().step(X), work(X))
    assert (Solver.step.__name__, Solver.step.__doc__) == ("step", "One step.")
    assert list(inspect.signature(Solver.step).parameters) == ["self", "x"]
    assert hlotool.jit(work).eval_shape(X).shape == X.shape
    assert_close(hlotool.jit(donate_argnums=())(work).trace(X).lower().compile()(X), work(X))


def test_under_other_transformations():
    rewritten = hlotool.jit(work)
    assert_close(jax.jit(rewritten)(X), work(X))
    assert_close(jax.vmap(rewritten)(X[None]), work(X)[None])
    assert_close(jax.grad(lambda x: rewritten(x).real.sum())(X), jax.grad(lambda x: work(x).real.sum())(X))


def test_debugging_modes():
    with jax.disable_jit():
        assert hlotool.jit(lambda x: 1 if x > 0 else 2)(jnp.ones(())) == 1
    with jax.debug_nans(), pytest.raises(FloatingPointError):
        hlotool.jit(lambda x: work(x) * jnp.log(-x.real.max()))(X)


@pytest.mark.parametrize(
    ("function", "args", "options"),
    [
        (lambda x: x @ x, (X,), {}),
        (lambda x: x, ("text",), {}),
        (lambda x: x, ([1],), {"static_argnums": 0}),
        (lambda x: x, (X, X), {}),
        (lambda x: 1 if x else 2, (1.0,), {}),
    ],
)
def test_users_errors_read_as_under_jax(function, args, options):
    with pytest.raises(Exception) as expected:
        jax.jit(function, **options)(*args)
    with pytest.raises(expected.type) as actual:
        hlotool.jit(function, **options)(*args)
    assert str(actual.value).splitlines()[0] == str(expected.value).splitlines()[0]


def test_a_failing_pass_warns_once_and_gives_the_answer(monkeypatch):
    monkeypatch.setattr(plan, "simplify", lambda *args: 1 / 0)
    rewritten = hlotool.jit(work)
    with pytest.warns(hlotool.FallbackWarning, match="ZeroDivisionError.*original program") as caught:
        assert_close([rewritten(X), rewritten(X)], [work(X)] * 2)
    assert len(caught) == 1


def test_a_program_that_nothing_applies_to_is_compiled_once(monkeypatch):
    compiled, real = [], pipeline.Candidate
    monkeypatch.setattr(pipeline, "Candidate", lambda *args: compiled.append(1) or real(*args))
    assert hlotool.jit(lambda x: jnp.tanh(x @ x.T).sum())(X.real) == jax.jit(lambda x: jnp.tanh(x @ x.T).sum())(X.real)
    assert len(compiled) == 1


def test_verify_keeps_donated_buffers_and_catches_a_wrong_rewrite(monkeypatch):
    assert_close(hlotool.jit(work, verify=True, donate_argnums=0)(jnp.array(X)), work(X))
    real = Builder.fft_along
    monkeypatch.setattr(Builder, "fft_along", lambda *args: real(*args[:3], replace(args[3], type="FFT")))
    with pytest.raises(HlotoolError, match="differs from jax"):
        hlotool.jit(work, verify=True)(X)


def test_a_report_from_the_cache_equals_the_first(tmp_path, monkeypatch, outcomes):
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    function, shape = hlotool.jit(work, cache_dir=tmp_path), jax.ShapeDtypeStruct(X.shape, X.dtype)
    for name in ("first.json", "second.json"):
        function.report(shape).save(tmp_path / name)
    assert (tmp_path / "first.json").read_text() == (tmp_path / "second.json").read_text()
    assert "merge FFTs" in (tmp_path / "first.json").read_text() and len(outcomes) == 1


def test_it_can_be_disabled(monkeypatch):
    monkeypatch.setenv("HLOTOOL_DISABLE", "1")
    assert type(hlotool.jit(work, exact=True, version="1")) is type(jax.jit(work))
