import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec as P
from support import PENCIL, assert_close, grid, noise, optimized, partition_first, placed

import hlotool
from hlotool.ir.graph import Kind
from hlotool.ir.lift import lift
from hlotool.rewrite.common.context import Plan
from hlotool.rewrite.common.log import Log
from hlotool.rewrite.passes import apply_before_partitioning
from hlotool.target import Target
from hlotool.xla.compiling.lowered import LoweredCompiler
from hlotool.xla.hlo.defects import PARTITIONS_SCATTERS

NAME = "distributed FFT"

CASES = {
    "pencils": ("fftn", (6, 12, 18), PENCIL, None),
    "inverse pencils, mesh axes swapped": ("ifftn", (12, 18, 6), P("y", "z"), None),
    "last axis sharded": ("fftn", (12, 6, 18), P(None, "y", "z"), None),
    "slabs over one mesh axis": ("ifftn", (6, 9, 5), P("z"), None),
    "slabs over both mesh axes": ("fftn", (12, 18, 5), P(("y", "z")), None),
    "one axis": ("fft", (10, 9), P(None, "z"), None),
    "one leading axis": ("ifftn", (6, 10, 9), PENCIL, (0,)),
    "two axes, both sharded": ("fftn", (12, 18), PENCIL, None),
    "sharded batch axis": ("fftn", (4, 9, 6, 5), P("y", "z"), (1, 2, 3)),
    "whole batch axis": ("ifftn", (5, 6, 10), P(None, "z", "y"), (1, 2)),
    "sizes that the mesh does not divide": ("fftn", (9, 10, 7), PENCIL, None),
    "axis shorter than the mesh": ("fftn", (6, 2), P(("z", "y")), None),
    "real": ("rfftn", (6, 10, 12), PENCIL, None),
    "real, odd length": ("rfftn", (9, 4, 13), PENCIL, None),
    "real, halved axis sharded": ("rfftn", (5, 4, 12), P(None, "y", "z"), None),
    "real, one axis": ("rfft", (5, 18), P(None, "z"), None),
    "inverse real": ("irfftn", (6, 10, 7), PENCIL, None),
    "inverse real, halved axis sharded": ("irfftn", (5, 4, 9), P(None, "y", "z"), None),
    "inverse real, one axis": ("irfft", (4, 6), P("y", "z"), None),
}


def gathers(executable):
    return executable.as_text().count(" all-gather(")


@pytest.mark.parametrize("case", CASES)
def test_transform_matches_numpy(case):
    name, shape, spec, axes = CASES[case]
    options = {"axes": axes} if axes else {}
    x = noise(shape, "float32" if name.startswith("r") else "complex64")
    given = placed(x, grid(), spec)
    rewritten, executable = partition_first(lambda x: getattr(jnp.fft, name)(x, **options), given)
    assert rewritten.fired(NAME)
    assert_close(executable(given), getattr(np.fft, name)(x, **options))


def test_one_dimensional_mesh_sends_twice_and_gathers_nothing():
    x = noise((10, 15, 6))
    given = placed(x, Mesh(jax.devices("cpu")[:5], ("x",)), P("x"))
    rewritten, executable = partition_first(jnp.fft.fftn, given, out_shardings=given.sharding)
    assert (rewritten.count(Kind.EXCHANGE), gathers(executable)) == (2, 0)
    assert_close(executable(given), np.fft.fftn(x))


@pytest.mark.parametrize("spec", [PENCIL, P(None, "z", "y"), P()], ids=str)
def test_result_has_the_sharding_asked_for(spec):
    x, wanted = noise((6, 12, 18)), NamedSharding(grid(), spec)
    result = hlotool.jit(jnp.fft.fftn, out_shardings=wanted)(placed(x, grid()))
    assert result.sharding.is_equivalent_to(wanted, 3)
    assert_close(result, np.fft.fftn(x))


def test_result_has_the_sharding_of_jax_jit_when_none_is_asked_for():
    x = placed(noise((24, 36, 30)), grid())
    outcome = optimized(jnp.fft.fftn, x)
    assert outcome.chosen.log.has(NAME)
    assert gathers(outcome.chosen.executable) < gathers(outcome.original.executable)
    assert outcome.chosen.executable(x).sharding == outcome.original.executable(x).sharding


@pytest.mark.parametrize(("there", "back", "dtype"), [("fftn", "ifftn", "complex64"), ("rfftn", "irfftn", "float32")])
def test_spectrum_stays_transposed_between_forward_and_inverse(there, back, dtype):
    def smooth(x, xp=jnp):
        spectrum = getattr(xp.fft, there)(x)
        a, b, c = (xp.arange(length, dtype="float32") for length in spectrum.shape)
        return getattr(xp.fft, back)(spectrum / (1 + a[:, None, None] + 2 * b[:, None] + 3 * c))

    x = noise((6, 12, 24), dtype)
    given = placed(x, grid())
    rewritten, executable = partition_first(smooth, given, out_shardings=given.sharding)
    assert (sum(node.type.size > 100 for node in rewritten.nodes(Kind.EXCHANGE)), gathers(executable)) == (4, 0)
    assert_close(executable(given), smooth(x, np))


def test_halved_axis_divided_by_its_index_gives_numpys_answer():
    """Plain jax.jit fails a layout check in its FFT on this program, in some releases."""

    def damp(x, xp=jnp):
        return xp.fft.irfftn(xp.fft.rfftn(x) / (1 + xp.arange(x.shape[-1] // 2 + 1)))

    x = noise((16, 24, 40), "float32")
    assert_close(hlotool.jit(damp)(placed(x, grid(4, 2))), damp(x, np))


@pytest.mark.parametrize("transform", [jnp.fft.fftn, jnp.fft.rfftn])
def test_gradient(transform):
    gradient = jax.grad(lambda x: jnp.sum(jnp.abs(transform(jnp.sin(x)) + 1) ** 3))
    x = noise((6, 10, 12), "float32")
    given = placed(x, grid())
    rewritten, executable = partition_first(gradient, given)
    assert len(rewritten.fired(NAME)) == 2
    assert_close(executable(given), jax.jit(gradient)(x))


def test_transforms_inside_a_loop_and_a_branch():
    def steps(x):
        x = lax.fori_loop(0, 3, lambda _, z: jnp.fft.fftn(z, norm="ortho") + x, x)
        return lax.cond(x[0, 0, 0].real < 100, jnp.fft.ifftn, jnp.conj, x)

    x = noise((6, 12, 10))
    given = placed(x, grid())
    rewritten, executable = partition_first(steps, given)
    assert len(rewritten.fired(NAME)) == 2
    assert_close(executable(given), jax.jit(steps)(x))


def test_transform_inside_a_loop_that_starts_from_zeros():
    def steps(force):
        return lax.fori_loop(0, 3, lambda _, z: jnp.fft.fftn(z, norm="ortho") + force, jnp.zeros_like(force))

    x = noise((6, 12, 10))
    given = placed(x, grid())
    rewritten, executable = partition_first(steps, given)
    assert (len(rewritten.fired(NAME)), gathers(executable)) == (1, 0)
    assert_close(executable(given), jax.jit(steps)(x))


def test_array_with_one_axis_is_left_to_xla():
    given = placed(noise((36,)), grid(), P("z"))
    rewritten, executable = partition_first(jnp.fft.fft, given)
    assert rewritten.declined(NAME) == ["the array has no other axis to spread over the devices"]
    assert_close(executable(given), np.fft.fft(given))


def test_replicated_array_is_left_to_xla():
    rewritten, _ = partition_first(jnp.fft.fftn, placed(noise((6, 12)), grid(), P()))
    assert not rewritten.fired(NAME)
    assert not rewritten.count(Kind.EXCHANGE)


def test_mesh_with_explicit_axes():
    mesh = Mesh(grid().devices, ("z", "y"), axis_types=(AxisType.Explicit,) * 2)
    x = noise((12, 18, 10))
    with jax.set_mesh(mesh):
        transform = jax.sharding.auto_axes(jnp.fft.fftn, out_sharding=PENCIL)
        rewritten, executable = partition_first(transform, placed(x, mesh))
        assert rewritten.fired(NAME)
        assert_close(executable(placed(x, mesh)), np.fft.fftn(x))


@pytest.mark.parametrize(("sizes", "fires"), [((3, 2), False), ((2, 3), False), ((4, 2), True), ((2, 4), True)])
@pytest.mark.parametrize(
    ("given", "afterwards"),
    [
        pytest.param(P(("z", "y")), lambda x: x, id="by the user"),
        pytest.param(P("z", None, "y"), lambda x: jnp.concatenate([x, 2 * x], 2), id="for a concatenation"),
    ],
)
def test_mesh_axes_are_regrouped_only_where_xla_survives_it(sizes, fires, given, afterwards):
    mesh, values = grid(*sizes), noise((24, 5, 12))

    def program(x):
        wanted = NamedSharding(mesh, P("y", None, "z"))
        return lax.with_sharding_constraint(afterwards(2 * jnp.fft.fft(x, axis=0)), wanted)

    x, log = placed(values, mesh, given), Log()
    module = LoweredCompiler(jax.jit(program).lower(x)).module
    with module.context:
        apply_before_partitioning(lift(module), Plan(Target()), log, module)
    assert (log.has(NAME), bool(log.declined)) == (fires, not fires)
    if fires:
        assert_close(partition_first(program, x)[1](x), afterwards(2 * np.fft.fft(values, axis=0)))


@pytest.mark.parametrize("corner", [np.s_[0, 0, 0], np.s_[1:3, :, 4], np.s_[1:3, :, 7:8], np.s_[1:3, :, 6:]], ids=str)
def test_a_corner_of_a_distributed_spectrum_is_set_in_its_place(corner):
    def program(x):
        spectrum = jnp.fft.fft(x)
        return spectrum.at[corner].set(3 * spectrum[corner])

    values = noise((4, 9, 8))
    expected = np.fft.fft(values)
    expected[corner] *= 3
    x = placed(values, grid(), P(None, "z", "y"))
    result, executable = partition_first(program, x)
    assert bool(result.fired(NAME)) == PARTITIONS_SCATTERS != bool(result.declined(NAME))
    if PARTITIONS_SCATTERS:
        assert_close(executable(x), expected)
