import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P
from support import (
    assert_close,
    check_per_device,
    exchange,
    grid,
    noise,
    parsed,
    placed,
    plan_with,
    rewrite_module,
    sharded,
)

from hlotool.ir.graph import Kind
from hlotool.rewrite.collectives.move_exchanges import EARLIER, LATER
from hlotool.target import Target
from hlotool.xla.compiling.compiler import ModuleCompiler

CANCEL = "cancel exchanges"
SHAPE = (4, 10, 18)
RECEIVED = (12, 10, 6)
SIZE = 720


def simplified(body, *shapes, dtype="float32", **options):
    return check_per_device(body, *(shapes or [SHAPE]), dtype=dtype, using=plan_with(simplify=True), **options)


def there(x):
    return exchange(x, "z", 2, 0)


def back(x):
    return exchange(x, "z", 0, 2)


def ramp(shape, axis):
    return lax.broadcasted_iota("float32", shape, axis)


COMMUTING = {
    "pointwise": lambda x: 3 * jnp.tanh(x) + x,
    "views": lambda x: jnp.sin(x.transpose(1, 2, 0).reshape(60, 12)).reshape(10, 6, 12).transpose(2, 0, 1),
    "FFT of an untouched axis": lambda x: jnp.fft.fft(x, axis=1),
    "ramp along the joined axis": lambda x: x * ramp(x.shape, 0),
    "ramp along the split axis": lambda x: x + ramp(x.shape, 2),
    "factor that only other groups change": lambda x: x * (2 + lax.axis_index("y")),
    "shared window": lambda x: lax.dynamic_slice_in_dim(x, lax.axis_index("y"), 7, 1),
    "reversal": lambda x: jnp.flip(x, 1),
    "matrix product": lambda x: jnp.einsum("abc,bd->adc", x, jnp.cos(ramp((10, 10), 0) * ramp((10, 10), 1))),
}


@pytest.mark.parametrize("between", COMMUTING)
def test_inverse_exchanges_cancel(between):
    rewritten = simplified(lambda x: back(COMMUTING[between](there(x))))
    assert rewritten.fired(CANCEL)
    assert not rewritten.count(Kind.EXCHANGE)


BLOCKING = {
    "FFT of the joined axis": lambda x: jnp.fft.fft(x, axis=0),
    "reversal of the joined axis": lambda x: jnp.flip(x, 0),
    "roll of the joined axis": lambda x: jnp.roll(x, 1, 0),
    "window that differs by peer": lambda x: lax.dynamic_slice_in_dim(x, lax.axis_index("z"), 7, 1),
    "padding that differs by peer": lambda x: lax.pad(x, x[0, 0, 0], [(0, 0, 0), (1, 1, 0), (0, 0, 0)]),
    "weights that differ by peer": lambda x: jnp.einsum("abc,bd->adc", x, ramp((10, 10), 0) + lax.axis_index("z")),
    "barrier": lax.optimization_barrier,
    "op that is not understood": lambda x: jnp.sort(x, 1, stable=False),
}


@pytest.mark.parametrize("between", BLOCKING)
def test_inverse_exchanges_stay_apart(between):
    rewritten = simplified(lambda x: back(BLOCKING[between](there(x))))
    assert not rewritten.fired(CANCEL)
    assert rewritten.count(Kind.EXCHANGE) == 2


@pytest.mark.parametrize("factor", [lambda w: w[0], lambda w: 1.0 + lax.axis_index("z")], ids=["argument", "index"])
def test_factor_that_differs_by_peer_is_sent_in_place_of_the_array(factor):
    assert simplified(lambda x, w: back(there(x) * factor(w)), SHAPE, (1,)).sent == 3


def test_array_that_differs_by_peer_is_sent():
    assert simplified(lambda x, w: back(there(x) * w), SHAPE, RECEIVED).sent == SIZE


def test_gathered_value_is_known_to_be_shared_only_by_its_own_group():
    def program(axis):
        return lambda x, w: back(there(x) * lax.all_gather(w, axis).sum(0))

    assert simplified(program("z"), SHAPE, RECEIVED).sent == 0
    assert simplified(program("y"), SHAPE, RECEIVED).sent == SIZE


def test_exchanges_with_their_peers_in_another_sequence_do_not_cancel():
    rewritten = simplified(lambda x: exchange(jnp.sin(exchange(x, ("z", "y"), 2, 0)), ("y", "z"), 0, 2))
    assert rewritten.count(Kind.EXCHANGE) == 2


def test_exchange_in_a_group_of_one_is_dropped():
    module = parsed("""
      func.func @main(%x: tensor<5x6xf32>) -> tensor<5x6xf32> {
        %0 = "stablehlo.all_to_all"(%x) {split_dimension = 1 : i64, concat_dimension = 0 : i64, split_count = 1 : i64,
          replica_groups = dense<0> : tensor<1x1xi64>} : (tensor<5x6xf32>) -> tensor<5x6xf32>
        return %0 : tensor<5x6xf32>
      }""")
    rewritten, _ = rewrite_module(module, plan_with(simplify=True))
    assert rewritten.fired(CANCEL) == ["an exchange in a group of one"]
    assert not rewritten.after.nodes


def test_exchanges_among_replicas_cancel():
    def exchanged(x):
        return f""""stablehlo.all_to_all"({x}) {{split_dimension = 0 : i64, concat_dimension = 0 : i64,
          split_count = 3 : i64, replica_groups = dense<[[2, 0, 1]]> : tensor<1x3xi64>}} : (!block) -> !block"""

    module = parsed(f"""
      !block = tensor<6x5xi32>
      module @replicas attributes {{mhlo.num_replicas = 3 : i32}} {{
        func.func @main(%x: !block) -> !block {{
          %0 = {exchanged("%x")}
          %1 = stablehlo.iota dim = 0 : !block
          %2 = stablehlo.add %0, %1 : !block
          %3 = {exchanged("%2")}
          return %3 : !block
        }}
      }}""")
    rewritten, result = rewrite_module(module, plan_with(simplify=True))
    assert not rewritten.count(Kind.EXCHANGE)
    x, compiler = placed(noise((18, 5), "int32"), grid(3, 1)), ModuleCompiler(Target.of(grid(3, 1).devices.flat), 3)
    assert_close(compiler.compile(result)(x), compiler.compile(module)(x))


def test_first_exchange_stays_for_its_other_reader():
    assert simplified(lambda x: (there(x), back(jnp.sin(there(x))))).count(Kind.EXCHANGE) == 1


def sent_bytes(rewritten):
    return sum(node.type.bytes for node in rewritten.nodes(Kind.EXCHANGE))


SHRINKING = {
    "slice": (lambda x: x[:, 1:8:2], 4 / 10),
    "sum": (lambda x: x.sum(1), 1 / 10),
    "narrowing": (lambda x: x.astype("bfloat16").astype("float16"), 1 / 2),
    "comparison": (lambda x: x > 0, 1 / 4),
    "slice that also cuts the joined axis": (lambda x: x[1:9, :5], 1 / 2),
    "sum that also covers the joined axis": (lambda x: x.sum((0, 1)), 1 / 10),
    "maximum of everything": (lambda x: x.max(), 1 / 60),
}


@pytest.mark.parametrize("op", SHRINKING)
def test_data_shrinks_before_it_is_sent(op):
    shrink, share = SHRINKING[op]
    rewritten = simplified(lambda x: shrink(there(x)))
    assert rewritten.fired(LATER)
    assert sent_bytes(rewritten) == round(4 * SIZE * share)


KEPT_BEHIND = {
    "slice of the joined axis": lambda x: x[1:6],
    "sum over the joined axis": lambda x: x.sum(0),
    "result that is also read whole": lambda x: (x, x[:, :2]),
    "slice behind a barrier": lambda x: lax.optimization_barrier(x)[:, :2],
}


@pytest.mark.parametrize("op", KEPT_BEHIND)
def test_data_is_sent_whole(op):
    rewritten = simplified(lambda x: KEPT_BEHIND[op](there(x)))
    assert (rewritten.fired(LATER), rewritten.sent) == ([], SIZE)


def test_sum_that_starts_from_five_is_not_split():
    # Not run: XLA may add such an initial value any number of times.
    program = sharded(lambda x: lax.reduce(there(x), 5.0, lax.add, (0, 1)), grid(), outputs=P("z"))
    module = parsed(jax.jit(program).lower(placed(noise((12, 10, 18), "float32"), grid())).as_text())
    rewritten, result = rewrite_module(module, plan_with(simplify=True))
    assert (rewritten.fired(LATER), str(result).count("stablehlo.reduce")) == ([], 1)


def test_sum_of_narrow_floats_is_not_stored_halfway():
    rewritten = simplified(lambda x: lax.reduce_sum(there(x), (0, 1)), dtype="float16", tolerance=1e-2)
    assert rewritten.count(Kind.REDUCE) == 1


def test_two_exchanged_operands_are_combined_first():
    assert simplified(lambda a, b: jnp.maximum(there(a), there(b)), SHAPE, SHAPE, dtype="int32").sent == SIZE


GROWING = {
    "pad": lambda x: jnp.pad(x, ((0, 0), (2, 5), (0, 0)), constant_values=1.5),
    "broadcast": lambda x: jnp.broadcast_to(x[..., None], (*x.shape, 5)),
    "real to complex": lambda x: x.astype("complex64"),
}


@pytest.mark.parametrize("op", GROWING)
def test_data_grows_after_it_is_sent(op):
    rewritten = simplified(lambda x: there(GROWING[op](x)))
    assert rewritten.fired(EARLIER)
    assert sent_bytes(rewritten) == 4 * SIZE


def test_only_the_split_axis_is_padded_before_sending():
    assert simplified(lambda x: there(jnp.pad(x, ((0, 0), (2, 5), (1, 2))))).sent == 4 * 10 * 21


def test_broadcast_along_the_split_axis_sends_one_copy_to_each_peer():
    assert simplified(lambda x: there(jnp.broadcast_to(x[..., None], SHAPE)), SHAPE[:2]).sent == 4 * 10 * 3


def test_exchanges_over_two_mesh_axes_become_one():
    rewritten = simplified(lambda x: exchange(there(x).transpose(2, 0, 1), "y", 2, 1))
    assert rewritten.fired("compose exchanges")
    assert [node.groups.peers for node in rewritten.nodes(Kind.EXCHANGE)] == [6]


def test_exchanges_of_two_axes_in_one_group_become_one():
    rewritten = simplified(lambda x: exchange(there(x), "z", 1, 2), (4, 15, 18))
    assert [node.groups.peers for node in rewritten.nodes(Kind.EXCHANGE)] == [3]


@pytest.mark.parametrize(
    "program",
    [
        lambda x: exchange(jnp.fft.fft(there(x), axis=0), "y", 1, 2),
        lambda x: (there(x), exchange(there(x), "y", 1, 2)),
        lambda x: exchange(there(x), ("z", "y"), 2, 1),
    ],
    ids=["FFT between", "first result is read", "groups overlap"],
)
def test_exchanges_are_not_composed(program):
    rewritten = simplified(program, dtype="complex64")
    assert (rewritten.fired("compose exchanges"), rewritten.count(Kind.EXCHANGE)) == ([], 2)


def repadded(between, start=0):
    return lambda x: back(jnp.pad(between(there(x)[start : start + 10]), ((0, 2), (0, 0), (0, 0)), constant_values=7))


def test_padding_is_kept_so_that_uneven_exchanges_cancel():
    rewritten = simplified(repadded(lambda x: x / ramp((11, 10, 6), 0)[1:]))
    assert rewritten.fired("keep padding")
    assert not rewritten.count(Kind.EXCHANGE)


@pytest.mark.parametrize("program", [repadded(jnp.sin, start=1), repadded(lambda x: jnp.flip(x, 0))])
def test_padding_is_not_kept_when_elements_move(program):
    rewritten = simplified(program)
    assert (rewritten.fired("keep padding"), rewritten.count(Kind.EXCHANGE)) == ([], 2)
