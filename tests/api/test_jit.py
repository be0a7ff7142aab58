"""Arguments, results and options of hlotool.jit against jax.jit, on programs that it really rewrites."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.layout import Format, Layout
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
from jit_support import QUICKLY, X, assert_alike, rewrites, same, work  # noqa: F401
from support import assert_close, grid, noise, placed

import hlotool

CUBE = noise((12, 18, 24))
COLUMNS = Layout(major_to_minor=(1, 0))


def test_trees_keywords_and_static_and_unused_arguments(same):
    def function(state, unused, mode, *, gain, power=1):
        return {"field": work(state["x"][0]) * gain**power, "mode": len(mode), "none": None}

    for keep_unused in (False, True):
        options = {"static_argnums": 2, "static_argnames": "power", "keep_unused": keep_unused}
        same(function, {"x": [X], "empty": ()}, jnp.ones(3), "abc", gain=2.0, power=2, jit_options=options)


def test_scalars_weak_types_empty_arrays_and_large_constants(same):
    on_host, on_device = noise((60, 50), seed=1), jnp.array(noise((60, 50), seed=2))

    def function(x, a, n, flag, empty):
        return work(x * on_host + on_device), a + 1, a * np.float32(2), n, 1j, ~flag, empty * 2

    results = same(function, X, 3.0, 4, True, np.zeros((0, 4), "f"))
    assert [result.weak_type for result in results] == [False, True, False, True, True, False, False]


def test_results_that_are_arguments_or_repeated(same):
    same(lambda x: (x, *[work(x)] * 2), jnp.array(X))


@pytest.mark.parametrize("key", [jax.random.key, jax.random.PRNGKey, lambda seed: jax.random.key(seed, impl="rbg")])
def test_prng_keys(same, key):
    same(lambda x, key: (work(x) + jax.random.bits(key, (50,), "uint8"), key), X, key(0), jit_options=QUICKLY)


def test_x64(same, x64):
    assert same(lambda x, a: work(x) * a, X.astype("complex128"), 0.1).dtype == np.complex128


def test_64_bit_arguments_are_narrowed_without_x64(same):
    assert same(work, X.astype("complex128")).dtype == np.complex64


def test_results_follow_a_committed_argument_or_the_default_device(same):
    second = jax.devices("cpu")[1]
    result = same(work, jax.device_put(X, second))
    assert result.committed and result.devices() == {second}
    with jax.default_device(second):
        result = same(work, X)
    assert not result.committed and result.devices() == {second}


def test_given_shardings(same):
    mesh = grid()
    shardings = {"in_shardings": NamedSharding(mesh, P("z", "y")), "out_shardings": NamedSharding(mesh, P("y", "z"))}
    same(jnp.fft.fftn, CUBE, jit_options=shardings)


def test_shardings_that_xla_chooses(same):
    def function(x, scale, unused, key):
        spectrum = jnp.fft.fftn(x) * scale
        return spectrum, spectrum.sum(axis=0), scale + 1, jnp.zeros((0, 6)), key

    same(function, placed(CUBE, grid()), 2.0, np.ones(3), jax.random.key(0))


def test_a_mesh_in_context_with_automatic_axes(same):
    with jax.set_mesh(grid()):
        same(jnp.fft.fftn, CUBE, jit_options={"in_shardings": P("z", "y"), "out_shardings": P(None, "z", "y")})


def test_a_mesh_with_explicit_axes(same):
    mesh = jax.make_mesh((3, 2), ("z", "y"), (AxisType.Explicit,) * 2, devices=jax.devices("cpu")[:6])
    with jax.set_mesh(mesh):
        same(jax.shard_map(work, out_specs=P("z", "y")), placed(noise((180, 100)), mesh))

        def function(x):
            transformed = jax.sharding.auto_axes(jnp.fft.fftn, out_sharding=P("z", "y"))(x)
            return jax.sharding.reshard(transformed, P("y", None, "z"))

        assert jax.typeof(same(function, placed(CUBE, mesh))).sharding.spec == P("y", None, "z")


def test_layouts_of_arguments_and_results(same):
    columns = Format(COLUMNS, jax.device_put(X).sharding)
    same(work, jax.device_put(X, columns))
    result = same(work, jax.device_put(X, columns), jit_options={"in_shardings": columns, "out_shardings": columns})
    assert result.format.layout.major_to_minor == (1, 0)


def test_layouts_of_sharded_arrays(same):
    turned = Format(Layout(major_to_minor=(1, 2, 0)), NamedSharding(grid(), P("z", "y")))
    result = same(jnp.fft.fftn, jax.device_put(CUBE, turned), jit_options={"out_shardings": turned})
    assert result.format.layout.major_to_minor == (1, 2, 0)


def test_layouts_that_xla_chooses(rewrites):
    automatic, shape = Format(Layout.AUTO), jax.ShapeDtypeStruct(X.shape, X.dtype)
    expected, actual = (
        jit(work, in_shardings=automatic, out_shardings=automatic).lower(shape).compile()
        for jit in (jax.jit, hlotool.jit)
    )
    assert (actual.input_formats, actual.output_formats) == (expected.input_formats, expected.output_formats)
    x = jax.device_put(X, expected.input_formats[0][0])
    assert_alike(actual(x), expected(x))
    assert rewrites == [True]


def test_control_flow_and_custom_derivatives(same):
    @jax.custom_vjp
    def clipped(x):
        return x

    clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -0.01, 0.01),))

    def function(x, n):
        gradient = jax.grad(lambda x: jnp.abs(jax.checkpoint(work)(clipped(x))).sum())(x.real)
        chosen = lax.cond(n > 1, work, jnp.conj, x)
        return gradient, lax.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, 50 * work(c[1])), (0, chosen))

    same(function, X, 2, jit_options=QUICKLY)


@pytest.mark.parametrize("is_sharded", [False, True])
def test_donation(rewrites, is_sharded):
    def function(x, kept):
        return jnp.fft.fftn(x) * kept if is_sharded else work(x) * kept

    def calls(jit):
        jitted, seen = jit(function, donate_argnames="x"), []
        for _ in range(2):
            x, kept = placed(CUBE, grid()) if is_sharded else jnp.array(X), jnp.array(2.0)
            seen.append(jitted(x, kept=kept))
            assert x.is_deleted() and not kept.is_deleted()
        if not is_sharded:  # jax.jit 0.10.2 itself crashes on a deleted sharded array
            with pytest.raises((RuntimeError, ValueError), match="deleted"):
                jitted(x, kept=kept)
        return seen, jitted.lower(seen[0], kept=kept).compile().memory_analysis().alias_size_in_bytes

    (actual, *ours), (expected, *theirs) = calls(hlotool.jit), calls(jax.jit)
    assert_alike(actual, expected)
    assert ours == theirs and rewrites and all(rewrites)


def test_compiler_options_reach_the_rewritten_program(rewrites, tmp_path):
    result = hlotool.jit(work, compiler_options={"xla_dump_to": str(tmp_path)})(X)
    assert_close(result, work(X))
    assert rewrites == [True] and any("fft_length={60,50}" in path.read_text() for path in tmp_path.glob("*.txt"))


def test_it_moves_nothing_that_a_transfer_guard_forbids(same):
    x = jnp.array(X)
    with jax.transfer_guard_host_to_device("disallow"):
        same(lambda x: work(x * X), x)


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


def test_an_inner_jit_that_captures_an_array(same):
    inner = jax.jit(lambda x: work(x * X))
    same(lambda x: inner(x), X)
