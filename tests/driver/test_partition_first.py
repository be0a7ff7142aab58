import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.experimental.custom_partitioning import custom_partitioning
from jax.experimental.layout import Format, Layout
from jax.experimental.xla_metadata import set_xla_metadata
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from support import (
    PENCIL,
    assert_close,
    exchange,
    grid,
    noise,
    optimized,
    parsed,
    partition_first,
    placed,
    run_module,
    shaped,
    sharded,
)

import hlotool
from hlotool.driver import partitioning, pipeline
from hlotool.errors import Declined, HlotoolError
from hlotool.files import compiling
from hlotool.ir import manual
from hlotool.ir.graph import Kind
from hlotool.settings import Settings
from hlotool.target import Target
from hlotool.xla.compiling import meter
from hlotool.xla.compiling.compiler import ModuleCompiler

SHAPE = (6, 12, 18)


def shuffled_grid():
    return grid(devices=[jax.devices("cpu")[index] for index in (4, 0, 5, 2, 1, 3)])


def constrained(x, mesh, spec):
    return lax.with_sharding_constraint(x, NamedSharding(mesh, spec))


def resharded_and(effect):
    """A program that only partitioning first can improve, with something after it."""

    def program(x):
        x = constrained(jnp.sin(constrained(x, grid(), P(None, "y", "z"))), grid(), PENCIL)
        return constrained(2 * effect(x), grid(), PENCIL)

    return program


def test_exchanges_that_the_partitioner_adds_cancel():
    mesh = grid()

    def there_and_back(x):
        return constrained(jnp.tanh(constrained(x, mesh, P(None, "y", "z"))), mesh, PENCIL)

    x = placed(noise(SHAPE, "float32"), mesh)
    rewritten, executable = partition_first(there_and_back, x)
    assert rewritten.before.has(Kind.EXCHANGE)
    assert not rewritten.after.has(Kind.EXCHANGE)
    assert_close(executable(x), np.tanh(x))


@pytest.mark.parametrize("mesh", [grid, shuffled_grid])
@pytest.mark.parametrize(
    "specs",
    [
        (P("y", "z"), P("y", None, "z"), P(None, "y", "z")),
        (P(("y", "z")), P(None, ("y", "z")), P(None, None, ("z", "y"))),
        (P(None, "y"), P("y", None, "z"), P("z")),
    ],
    ids=["transposed", "joined", "partly replicated"],
)
def test_device_order_survives_the_import(mesh, specs):
    mesh = mesh()

    def reshard(x):
        x = jnp.cumsum(constrained(2 * x, mesh, specs[1]), 0)
        return constrained(x + x.sum(1, keepdims=True), mesh, specs[2])

    x = placed(noise(SHAPE, "int32"), mesh, specs[0])
    result, expected = partition_first(reshard, x)[1](x), jax.jit(reshard)(x)
    assert result.sharding == expected.sharding
    assert_close(result, expected)


PERMUTED_MESH = """
module @permuted attributes {mhlo.num_partitions = 6 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["z"=3, "y"=2], device_ids=[4, 0, 5, 2, 1, 3]>
  func.func public @main(%x: tensor<6x12x18xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"z"}, {"y"}, {}]>})
      -> (tensor<6x12x18xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"y"}, {"z"}]>},
          tensor<6x12x18xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"z"}, {}, {}]>}) {
    %0 = stablehlo.negate %x : tensor<6x12x18xf32>
    %1 = stablehlo.abs %x : tensor<6x12x18xf32>
    return %0, %1 : tensor<6x12x18xf32>, tensor<6x12x18xf32>
  }
}
"""


def test_device_ids_of_a_mesh_survive_the_import():
    module, mesh = parsed(PERMUTED_MESH), grid()
    x = placed(noise(SHAPE, "float32"), mesh)
    per_device = partitioning.partitioned(module, ModuleCompiler(Target.of(mesh.devices.flat)))
    assert "stablehlo.all_to_all" in str(per_device)
    assert_close(run_module(per_device, mesh, x), run_module(module, mesh, x), tolerance=0)


def test_import_with_other_groups_is_declined():
    module = parsed("""
      func.func @main(%x: tensor<2xf32>) -> tensor<4xf32> {
        %0 = "stablehlo.all_gather"(%x) {all_gather_dim = 0 : i64,
          replica_groups = dense<[[0, 1], [2, 3]]> : tensor<2x2xi64>} : (tensor<2xf32>) -> tensor<4xf32>
        return %0 : tensor<4xf32>
      }""")
    manual.check_groups(module, frozenset({("all-gather", ((0, 1), (2, 3)))}))
    with pytest.raises(Declined, match="changed the replica groups"):
        manual.check_groups(module, frozenset({("all-gather", ((1, 0), (2, 3)))}))


def test_arguments_and_results_of_every_kind():
    def mixed(x, scale, unused, empty, table):
        spectrum = jnp.fft.fftn(x * scale + table)
        return {"spectrum": spectrum, "power": jnp.abs(spectrum).max(), "same": x, "fixed": 3, "empty": empty + 1}

    args = (placed(noise(SHAPE), grid()), 2.0, jnp.ones(3), np.ones((0, 4), "float32"), noise(SHAPE[1:]))
    assert_close(partition_first(mixed, *args, keep_unused=True)[1](*args), jax.jit(mixed)(*args))


def test_sorting_scattering_and_random_numbers_survive():
    def mixed(x, key):
        x = x + jax.random.uniform(key, x.shape)
        cells = (jnp.abs(x[..., 0]) * 3).astype("int32") % 6
        return jnp.fft.fftn(x.at[cells, 1].add(1.0)), jnp.sort(x, 1), jnp.argmax(x, 0)

    args = (placed(noise(SHAPE, "float32"), grid()), jax.random.key(3, impl="rbg"))
    assert_close(partition_first(mixed, *args)[1](*args), jax.jit(mixed)(*args))


def test_ops_that_xla_spells_its_own_way_come_back_as_written():
    mesh = grid()

    def special(x):
        x = constrained(x, mesh, P(None, "y", "z"))
        x = constrained(lax.erf(x) + jnp.sinh(x) + jnp.arccos(jnp.sin(x) / 2), mesh, PENCIL)
        return x, lax.top_k(x, 2)

    x = placed(noise(SHAPE, "float32"), mesh)
    rewritten, executable = partition_first(special, x)
    assert not rewritten.count(Kind.EXCHANGE)
    assert not [node for node in rewritten.after.walk() if node.name.startswith("mhlo")]
    assert_close(executable(x), jax.jit(special)(x))


def test_linear_algebra_calls_keep_their_layouts():
    def solve(x, xp=jnp):
        return xp.linalg.solve(xp.fft.fftn(x, norm="ortho")[..., :12] + 9 * xp.eye(12), x)

    x = placed(noise(SHAPE), grid())
    assert_close(partition_first(solve, x)[1](x), solve(noise(SHAPE), np))


def test_partly_manual_computation():
    mesh = grid()
    swap = jax.shard_map(
        lambda x: exchange(x, "z", 2, 0), mesh=mesh, in_specs=P("z"), out_specs=P(None, None, "z"), axis_names={"z"}
    )
    x = placed(noise(SHAPE, "float32"), mesh)
    rewritten, executable = partition_first(lambda x: swap(x).sum(1), x)
    assert rewritten.sent < x.size // 6
    assert_close(executable(x), np.sum(np.asarray(x), 1))


def test_donation_survives():
    x = placed(noise(SHAPE), grid())
    expected = np.fft.fftn(noise(SHAPE))
    _, executable = partition_first(jnp.fft.fftn, x, donate_argnums=0, out_shardings=x.sharding)
    assert executable.memory_analysis().alias_size_in_bytes == x.nbytes // 6
    assert_close(executable(x), expected)
    assert x.is_deleted()


def test_layouts_survive():
    given, wanted = (Format(Layout(order), NamedSharding(grid(), PENCIL)) for order in ((2, 0, 1), (1, 2, 0)))
    x = jax.device_put(noise(SHAPE), given)
    result = partition_first(jnp.fft.fftn, x, in_shardings=given, out_shardings=wanted)[1](x)
    assert result.format.layout.major_to_minor == (1, 2, 0)
    assert_close(result, np.fft.fftn(noise(SHAPE)))


CALLBACKS = {
    "debug": lambda record, z: (jax.debug.callback(record, z), z)[1],
    "pure": lambda record, z: jax.pure_callback(record, jax.ShapeDtypeStruct(z.shape, z.dtype), z),
    "io": lambda record, z: io_callback(record, jax.ShapeDtypeStruct(z.shape, z.dtype), z),
    "ordered io": lambda record, z: io_callback(record, jax.ShapeDtypeStruct(z.shape, z.dtype), z, ordered=True),
    "on each device": lambda record, z: sharded(lambda z: (jax.debug.callback(record, z), z)[1], grid())(z),
}


@pytest.mark.parametrize("kind", CALLBACKS)
def test_callbacks_run_as_often_and_see_the_same(kind):
    seen = []

    def record(z):
        seen.append(np.abs(z).sum())
        return z

    def observed(executable):
        seen.clear()
        result = jax.block_until_ready(executable(x))
        jax.effects_barrier()
        return result, np.sort(seen)

    program, x = resharded_and(lambda z: CALLBACKS[kind](record, z)), placed(noise(SHAPE), grid())
    expected = observed(jax.jit(program))
    assert len(expected[1])
    assert_close(observed(partition_first(program, x)[1]), expected)


def computed_on_host(x):
    with set_xla_metadata(_xla_compute_type="host"):
        return x * x


def stored_on_host(x):
    return jnp.sin(jax.device_put(jax.device_put(x * x, jax.memory.Space.Host), jax.memory.Space.Device))


@pytest.mark.parametrize(("program", "kind"), [(computed_on_host, "compute"), (stored_on_host, "memory")])
def test_placement_on_the_host_is_declined(h100s, program, kind):
    with pytest.raises(Declined, match=f"{kind} placement"):
        partition_first(program, shaped(SHAPE, "float32", grid(devices=h100s)))


def test_two_meshes_that_no_single_one_describes_are_declined():
    other = Mesh(grid().devices.reshape(2, 3), ("a", "b"))
    x, w = placed(noise(SHAPE), grid()), placed(noise(SHAPE), other, P("a", "b"))
    outcome = optimized(lambda x, w: (jnp.fft.fftn(x), w + 1), x, w)
    assert [event.text for event in outcome.declined] == ["no one mesh describes all its arguments and results"]
    assert_close(outcome.chosen.executable(x, w), (np.fft.fftn(x), np.asarray(w) + 1))


def opaque_round_trip():
    @custom_partitioning
    def opaque(x):
        return jnp.tanh(x)

    def partition(mesh, arguments, result):
        sharding = arguments[0].sharding
        return mesh, lambda x: exchange(jnp.tanh(exchange(x, "z", 2, 0)), "z", 0, 2), sharding, (sharding,)

    opaque.def_partition(partition=partition, sharding_rule="a b c -> a b c")
    return opaque


def test_exchanges_inside_a_partitioning_rule_cancel():
    x = placed(noise(SHAPE, "float32"), grid())
    outcome = optimized(opaque_round_trip(), x)
    assert (outcome.original.hlo.count("all-to-all"), outcome.chosen.hlo.count("all-to-all")) == (2, 0)
    assert_close(outcome.chosen.executable(x), np.tanh(x))


def test_the_fingerprint_and_the_rewrites_share_one_partitioning(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    x = placed(noise(SHAPE, "float32"), grid())
    lowered = hlotool.jit(opaque_round_trip(), cache_dir=tmp_path).lower(x)
    with meter.compilations() as compiles:
        compiled = lowered.compile()
    assert len(compiles) == 3  # the partitioning, the original and the rewrite
    assert hlotool.counts(compiled).collectives["all-to-all"] == 0
    assert_close(compiled(x), np.tanh(x))


def test_export_saves_a_program_with_its_partitioning_rules_applied(tmp_path):
    x, path = placed(noise(SHAPE, "float32"), grid()), tmp_path / "model.mlir"
    lowered = jax.jit(opaque_round_trip()).lower(x)
    path.write_text(lowered.as_text())
    with pytest.raises(HlotoolError, match=r"hlotool\.export"):
        compiling.open_file(path, "cpu")
    path.write_text(hlotool.export(lowered))
    source, compiler = compiling.open_file(path, "cpu")
    outcome = pipeline.optimize(source.module, compiler, Settings())
    assert outcome.chosen.hlo.count("all-to-all") == 0
    assert_close(run_module(outcome.chosen.module, grid(), x), [np.tanh([s.data for s in x.addressable_shards])])


def test_partitioned_module_can_be_partitioned_again():
    mesh = grid()
    x, compiler = placed(noise(SHAPE), mesh), ModuleCompiler(Target.of(mesh.devices.flat))
    module = parsed(jax.jit(resharded_and(jnp.conj)).lower(x).as_text())
    twice = partitioning.partitioned(partitioning.partitioned(module, compiler), compiler)
    assert_close(run_module(twice, mesh, x), run_module(module, mesh, x))


@pytest.mark.parametrize("shape", [(4, 2), (1, 6)], ids=["pencils", "slabs"])
def test_jaxdecomp_gradient_field_sends_less(shape):
    jaxdecomp = pytest.importorskip("jaxdecomp")

    def gradient(field):
        spectrum = jaxdecomp.pfft3d(field.astype("complex64"))
        return [jaxdecomp.pifft3d(1j * k * spectrum).real for k in jaxdecomp.fftfreq3d(spectrum)]

    x = placed(noise((24, 48, 72), "float32"), grid(*shape))
    outcome = optimized(gradient, x)
    assert outcome.chosen.traffic.wire < outcome.original.traffic.wire
    assert_close(outcome.chosen.executable(x), outcome.original.executable(x))


@pytest.mark.skipif(jax.__version_info__ >= (0, 11), reason="only the GSPMD of older releases has this fault")
def test_a_callback_on_one_device_is_no_fault_under_gspmd():
    def step(u):
        jax.debug.callback(lambda total: None, u.sum())
        return u + jnp.roll(u, 1, 0) + jnp.roll(u, 1, 1)

    u = placed(noise((600, 512), "float32"), grid(), P("z"))
    jax.config.update("jax_use_shardy_partitioner", False)
    try:
        assert_close(hlotool.jit(step)(u), jax.jit(step)(u))
    finally:
        jax.config.update("jax_use_shardy_partitioner", True)
