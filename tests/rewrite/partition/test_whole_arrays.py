import jax
import jax.numpy as jnp
import numpy as np
import processes
import pytest
import tomlkit
from jax import lax
from jax.scipy import signal
from jax.sharding import NamedSharding, PartitionSpec as P
from support import assert_close, grid, noise, placed

import hlotool
from checks import sharded_programs
from hlotool.xla.hlo import parser, traffic

ROWS, WHOLE = P("z"), P()
HALO, LOCAL, LOOP, RESHARD = "halo exchange", "local ops", "split loop", "reshard"


def laplacian(mode, width=1):
    def apply(u, _):
        padded = jnp.pad(u, width, mode)
        return sum(padded[i : i + u.shape[0], j : j + u.shape[1]] for i, j in ((0, 1), (2 * width, 1), (1, 0))) - 3 * u

    return apply


def gradient_of(function):
    return jax.grad(lambda u, i: jnp.sin(function(u, i)).sum())


def scanned(trip):
    return lambda u, i: sum(lax.scan(trip, jnp.ones(u.shape[1:]), u))


def painted(u, i):
    rows = (jnp.arange(len(u)) * 5 + i + (u[:, 0] > 0)) % (len(u) + 1)
    return u.at[rows, rows % 7].add(u[:, 1], mode="drop")


FIRING = {
    "wrap": (HALO, laplacian("wrap")),
    "zeros": (HALO, laplacian("constant")),
    "reflect": (HALO, laplacian("reflect", 2)),
    "a halo wider than a shard": (HALO, laplacian("wrap", 7)),
    "the gradient of a stencil": (HALO, gradient_of(laplacian("wrap"))),
    "interior": (HALO, lambda u, _: u.at[1:-1, 1:-1].add(u[2:, 1:-1] - u[:-2, :-2])),
    "jnp.gradient": (HALO, lambda u, _: jnp.gradient(u, axis=0)),
    "cumsum": (LOCAL, lambda u, _: jnp.cumsum(u, 0)),
    "reversed cummax": (LOCAL, lambda u, _: lax.cummax(u, 0, reverse=True)),
    "traced roll": (LOCAL, lambda u, i: jnp.roll(u, i, 0)),
    "one row": (LOCAL, lambda u, i: u + u[i]),
    "rows across two blocks": (
        LOCAL,
        lambda u, i: lax.dynamic_update_slice(u, jnp.arange(36.0).reshape(3, 12), (i, i)),
    ),
    "rows at a clamped start": (LOCAL, lambda u, i: lax.dynamic_update_slice(u, jnp.ones((2, 20)), (9 * i, 0))),
    "top_k": (LOCAL, lambda u, _: u + sum(lax.top_k(u, 3)).sum(1, keepdims=True)),
    "scatter": (LOCAL, painted),
    "fftconvolve": (LOCAL, lambda u, _: signal.fftconvolve(u, noise((5, 4), "float32"), "same")),
    "independent trips": (LOOP, scanned(lambda total, row: (total + jnp.sin(row), 2 * row))),
    "dependent trips": (LOOP, scanned(lambda state, row: (jnp.tanh(state + row), state))),
}

NEAR_MISSES = {
    "a stencil along the whole axis": (HALO, lambda u, _: jnp.pad(u, ((0, 0), (1, 1)), "wrap")[:, 2:]),
    "a long reversal": (HALO, lambda u, _: jnp.concatenate([u[:2], u[:1:-1]])),
    "a sum along the whole axis": (LOCAL, lambda u, _: jnp.cumsum(u, 1)[::-1]),
    "a kernel longer than a block": (LOCAL, lambda u, _: signal.fftconvolve(u, noise((9, 4), "float32"), "same")),
    "a moving sum": (LOCAL, lambda u, _: lax.reduce_window(u, 0.0, lax.add, (5, 1), (1, 1), "SAME")),
    "a scatter that sets": (LOCAL, lambda u, i: u.at[(jnp.arange(24) + i + (u[:, 0] > 9)) % 24].set(u)),
    "a loop along the whole axis": (LOOP, lambda u, _: lax.map(lambda column: column[::-1], u.T).T),
}


def rewritten(function, *values, specs=(ROWS, WHOLE), result=ROWS, mesh=None, without=("padded blocks",)):
    """Checks the result against one device's, and gives the rewrites that fired, with the executable."""
    mesh = mesh or grid(4, 2)
    args = [placed(value, mesh, spec) for value, spec in zip(values, specs, strict=False)]

    def constrained(*xs):
        return lax.with_sharding_constraint(function(*xs), NamedSharding(mesh, result))

    fired, executable = sharded_programs.localized(constrained, *args, without=without)
    if fired:
        assert_close(executable(*args), jax.jit(function)(*values))
    return fired, executable


def largest_gather(executable):
    launches = traffic.count(parser.parse(executable.as_text()), executable.memory_analysis(), "cpu").launches
    return max((launch.wire for launch in launches if launch.opcode == "all-gather"), default=0)


@pytest.mark.parametrize("case", FIRING)
def test_it_fires_matches_and_gathers_no_array(case):
    name, function = FIRING[case]
    u = noise((24, 20), "float32")
    fired, executable = rewritten(function, u, np.int32(5))
    assert name in fired
    assert largest_gather(executable) <= u.nbytes / 4


@pytest.mark.parametrize("case", NEAR_MISSES)
def test_near_miss(case):
    name, function = NEAR_MISSES[case]
    assert name not in rewritten(function, noise((24, 20), "float32"), np.int32(5))[0]


def test_a_stencil_on_pencils_reads_its_corners():
    def corner(u):
        return jnp.pad(u, 1, "wrap")[:-2, 2:] - jnp.pad(u, 1, "edge")[2:, 2:]

    assert (
        HALO
        in rewritten(corner, noise((12, 10), "float32"), specs=[P("y", "z")], result=P("y", "z"), mesh=grid(2, 2))[0]
    )


def test_top_k_along_the_sharded_axis_keeps_the_order_of_ties():
    ties = np.round(noise((3, 288), "float32"))
    assert LOCAL in rewritten(lambda u: lax.top_k(u, 4), ties, specs=[P(None, "z")], result=WHOLE)[0]


@pytest.mark.parametrize(("transform", "length", "fires"), [("fft", 240, True), ("ifft", 48, True), ("fft", 40, False)])
def test_a_long_transform_takes_two_stages_if_the_devices_divide_it_twice(transform, length, fires):
    assert (LOCAL in rewritten(getattr(jnp.fft, transform), noise((length,)))[0]) == fires


@pytest.mark.parametrize(("result", "fires"), [(P(None, ("z", "y")), True), (P("y", "z"), False)])
def test_only_several_moves_are_resharded(result, fires):
    fired, executable = rewritten(
        lambda u: 2 * u, noise((6, 16, 12), "float32"), specs=[P("y", None, "z")], result=result
    )
    assert (RESHARD in fired) == fires
    assert not fires or largest_gather(executable) == 0


def test_sharded_weights_are_not_gathered_before_the_loop():
    def layers(rows, weights):
        return lax.map(lambda row: jnp.tanh(row @ weights), rows)

    fired, executable = rewritten(
        layers, noise((8, 12), "float32"), noise((12, 24), "float32"), specs=[ROWS, P(None, "y")]
    )
    assert LOOP in fired
    assert largest_gather(executable) < 12 * 24 * 4


def test_a_random_program_that_hands_a_block_of_a_constant_to_a_manual_computation():
    assert LOOP in sharded_programs.check(70, kinds=11)


def test_jit_chooses_it_and_a_tactic_file_repeats_or_predates_it(tmp_path):
    u, function = placed(noise((512, 384), "float32"), grid(4, 2), ROWS), lambda u: jnp.cumsum(u, 0)
    path = tmp_path / "tactics.toml"
    assert_close(hlotool.jit(function, tune=True, tactics=path)(u), np.cumsum(u, 0))

    def compiled():
        return hlotool.jit(function, tactics=path, strict_tactics=True, cache=False).lower(u).compile()

    assert largest_gather(compiled()) < u.nbytes / 4
    older = tomlkit.parse(path.read_text())
    for program in older["programs"].values():
        del program["sites"]["local-ops"]
    path.write_text(tomlkit.dumps(older))
    assert largest_gather(compiled()) == u.nbytes


HOST = """
    field = np.random.default_rng(0).standard_normal((512, 384), "float32")
    x = jax.make_array_from_callback(field.shape, rows, lambda index: field[index])

    def step(u, jnp=jnp):
        return jnp.cumsum(jnp.pad(u, 1, "wrap")[2:, :-2] - u, 0)

    function = hlotool.jit(step, out_shardings=rows)
    wanted = step(field, np)
    errors = [float(abs(shard.data - wanted[shard.index]).max()) for shard in function(x).addressable_shards]
    print(json.dumps([max(errors), "f32[512,384]{1,0} all-gather" in function.lower(x).compile().as_text()]))
"""


def test_two_processes_give_the_same_answer(tmp_path):
    script = processes.write_host_script(tmp_path / "host.py", HOST)
    for error, gathers in processes.job(script, [tmp_path / "a", tmp_path / "b"]):
        assert error < 1e-3 and not gathers
