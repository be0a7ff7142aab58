import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from support import (
    assert_close,
    check,
    check_per_device,
    exchange,
    grid,
    noise,
    parsed,
    partition_first,
    placed,
    plan_with,
    rewrite_module,
    sharded,
)

from hlotool.ir import query
from hlotool.ir.effects import Classifier, Spans
from hlotool.ir.graph import Effect, Kind
from hlotool.ir.lift import lift

T = "tensor<6x50x30xcomplex<f32>>"
SMALL = "tensor<6xf32>"
GROUPS = "replica_groups = dense<[[0, 1, 2]]> : tensor<1x3xi64>"
HOST = "channel_handle = #stablehlo.channel_handle<handle = 2, type = {}>, is_host_transfer = true"
ALIAS = "#stablehlo.output_operand_alias<output_tuple_indices = [], operand_index = 0, operand_tuple_indices = []>"
EVERYTHING = plan_with(
    simplify=True, merged_bytes=1 << 20, cache_bytes=8 << 10, overlaps_exchanges=True, scales_inverse_fft=True
)


def all_to_all(x, tensor=T):
    axes = "split_dimension = 0 : i64, concat_dimension = 0 : i64, split_count = 3 : i64"
    return f'"stablehlo.all_to_all"({x}) {{{axes}, {GROUPS}}} : ({tensor}) -> {tensor}'


def custom_call(target, attributes="", x="%w", tensor=SMALL):
    return f'stablehlo.custom_call @"{target}"({x}) {{{attributes}}} : ({tensor}) -> {tensor}'


def loop(body):
    return f"""%e = stablehlo.while(%c = %w) : {SMALL} cond {{ stablehlo.return %go : tensor<i1> }}
               do {{ %inner = {body}
                     stablehlo.return %c : {SMALL} }}"""


def module_with(body, results="%x", signature=""):
    types = ", ".join([T] * len(results.split(",")))
    return parsed(f"""
      module attributes {{mhlo.num_replicas = 3 : i32}} {{
        func.func @main(%x: {T} {signature}, %w: {SMALL}, %go: tensor<i1>, %token: !stablehlo.token) -> ({types}) {{
          {body}
          return {results} : {types}
        }}
        func.func private @pure(%w: {SMALL}) -> {SMALL} {{
          %0 = stablehlo.negate %w : {SMALL}
          return %0 : {SMALL}
        }}
        func.func private @prints(%w: {SMALL}) -> {SMALL} {{
          %0 = {custom_call("print", "has_side_effect = true")}
          return %w : {SMALL}
        }}
        func.func private @calls_prints(%w: {SMALL}) -> {SMALL} {{
          %0 = func.call @prints(%w) {{test.keep}} : ({SMALL}) -> {SMALL}
          return %w : {SMALL}
        }}
        func.func private @recursive(%w: {SMALL}) -> {SMALL} {{
          %0 = func.call @recursive(%w) : ({SMALL}) -> {SMALL}
          return %0 : {SMALL}
        }}
        func.func private @external({SMALL}) -> {SMALL}
      }}""")


def call(name):
    return f"func.call @{name}(%w) {{test.keep}} : ({SMALL}) -> {SMALL}"


FENCES = {
    "side effect": (Effect.UNKNOWN, "%e = " + custom_call("print", "has_side_effect = true")),
    "unknown custom call": (Effect.UNKNOWN, "%e = " + custom_call("mystery")),
    "aliasing call": (Effect.ALIASING, "%e = " + custom_call("scale", f"output_operand_aliases = [{ALIAS}]")),
    "async custom call": (Effect.ASYNC, "%e = " + custom_call("all-to-all-start")),
    "token": (Effect.UNKNOWN, "%e = stablehlo.after_all %token : !stablehlo.token"),
    "send": (
        Effect.UNKNOWN,
        f'%e = "stablehlo.send"(%w, %token) {{{HOST.format(2)}}} : ({SMALL}, !stablehlo.token) -> !stablehlo.token',
    ),
    "recv": (
        Effect.UNKNOWN,
        f'%e:2 = "stablehlo.recv"(%token) {{{HOST.format(3)}}} : (!stablehlo.token) -> ({SMALL}, !stablehlo.token)',
    ),
    "barrier": (Effect.BARRIER, f"%e = stablehlo.optimization_barrier %w : {SMALL}"),
    "effect two calls deep": (Effect.UNKNOWN, "%e = " + call("calls_prints")),
    "effect in a composite": (
        Effect.UNKNOWN,
        f'%e = stablehlo.composite "my.op" %w {{decomposition = @prints}} : ({SMALL}) -> {SMALL}',
    ),
    "effect in a call in a loop": (Effect.UNKNOWN, loop(call("prints"))),
    "recursive call": (Effect.UNKNOWN, "%e = " + call("recursive")),
    "external call": (Effect.UNKNOWN, "%e = " + call("external")),
}
HARMLESS = {
    "pure call": (Effect.NONE, "%e = " + call("pure")),
    "pure loop": (Effect.NONE, loop(call("pure"))),
    "sharding annotation": (Effect.ANNOTATION, "%e = " + custom_call("Sharding")),
    "collective in a loop": (Effect.COLLECTIVE, loop(all_to_all("%c", SMALL))),
}


def operations(module):
    return list(query.entry_function(module).regions[0].blocks[0].operations)


def names(module):
    return [query.call_target(op) or query.name_of(op).partition(".")[2] for op in operations(module)]


def round_trip_around(middle):
    return module_with(f"%a = {all_to_all('%x')}\n{middle}\n%b = {all_to_all('%a')}", "%b")


@pytest.mark.parametrize("case", FENCES | HARMLESS)
def test_effect_is_classified(case):
    effect, text = (FENCES | HARMLESS)[case]
    module = module_with(text)
    assert Classifier(module).effect_of(operations(module)[0]) is effect


@pytest.mark.parametrize("case", FENCES)
def test_fence_is_kept_when_unused_and_nothing_crosses_it(case):
    module = round_trip_around(FENCES[case][1])
    found = [name for name in names(rewrite_module(module, EVERYTHING)[1]) if name not in ("reshape", "constant")]
    assert found == names(module)


@pytest.mark.parametrize("case", HARMLESS)
def test_exchanges_cancel_across_a_harmless_op(case):
    rewritten, module = rewrite_module(round_trip_around(HARMLESS[case][1]), EVERYTHING)
    assert "all_to_all" not in names(module)
    assert rewritten.after.has(Kind.OPAQUE, Kind.WHILE) == (HARMLESS[case][0] is not Effect.NONE)


def test_equal_effects_are_not_merged():
    twice = "\n".join(f"%{name} = {custom_call('mystery')}" for name in "ab")
    assert names(rewrite_module(module_with(twice), EVERYTHING)[1]) == ["mystery", "mystery", "return"]


def test_equal_pure_ops_are_merged_only_within_a_span():
    def negations(middle):
        module = module_with(f"%a = stablehlo.negate %x : {T}\n{middle}\n%b = stablehlo.negate %x : {T}", "%a, %b")
        return names(rewrite_module(module, EVERYTHING)[1]).count("negate")

    assert (negations(""), negations(FENCES["barrier"][1])) == (1, 2)


def test_op_with_another_dialects_note_is_left_as_written():
    note = '{mhlo.frontend_attributes = {_scheduling_group_id = "1"}} :'
    noted = all_to_all("%a").replace("} :", ", " + note[1:])
    rewritten, module = rewrite_module(module_with(f"%a = {all_to_all('%x')}\n%b = {noted}", "%b"), EVERYTHING)
    assert not rewritten.fired("cancel exchanges")
    assert "_scheduling_group_id" in str(module)


ASYNC_PAIRS = {
    "custom calls": (custom_call("all-to-all-start", "", "%a", T), custom_call("all-to-all-done", "", "%f", T)),
    "ops": (
        f'"stablehlo.async_start"(%a) ({{ ^bb0(%p: {T}): %q = {all_to_all("%p")}\n stablehlo.return %q : {T} }})'
        f" : ({T}) -> !stablehlo.future<{T}>",
        f'"stablehlo.async_done"(%f) : (!stablehlo.future<{T}>) -> {T}',
    ),
}


@pytest.mark.parametrize("spelling", ASYNC_PAIRS)
def test_nothing_enters_or_leaves_an_async_span(spelling):
    start, done = ASYNC_PAIRS[spelling]
    module = module_with(
        f"""%a = stablehlo.fft %x, type = FFT, length = [30] : ({T}) -> {T}
            %f = {start}
            %b = stablehlo.fft %a, type = IFFT, length = [30] : ({T}) -> {T}
            %d = {done}
            %c = stablehlo.fft %b, type = FFT, length = [30] : ({T}) -> {T}""",
        "%c, %d",
    )
    rewritten, result = rewrite_module(module, EVERYTHING)
    assert not rewritten.log.fired
    assert names(result) == names(module)


def test_buffers_that_a_fence_touches_are_never_overwritten():
    start, done = ASYNC_PAIRS["custom calls"]
    body = f"%a = stablehlo.negate %x : {T}\n%f = {start}\n%b = stablehlo.sine %x : {T}\n%d = {done}"
    graph = lift(module_with(body, "%b, %d"))
    assert [Spans(graph).may_overwrite(node) for node in graph.nodes] == [False, False, True, False]


@pytest.mark.parametrize(
    ("signature", "donated"),
    [("", False), ("{tf.aliasing_output = 0 : i32}", True), ("{jax.buffer_donor = true}", True)],
)
def test_tiles_overwrite_an_argument_only_if_it_is_donated(signature, donated):
    body = f"%a = stablehlo.fft %x, type = FFT, length = [30] : ({T}) -> {T}\n%b = {all_to_all('%a')}"
    rewritten, module = rewrite_module(module_with(body, "%b", signature), plan_with(cache_bytes=32 << 10))
    assert rewritten.fired("tiling")
    assert ("each tile is written over its input" in rewritten.fired("tiling")) == donated
    assert signature in str(module)


def test_other_collectives_keep_their_sequence():
    def program(x, y):
        first = lax.psum(jnp.fft.fft(exchange(x)), "y")
        second = lax.all_gather(y, "z")
        return lax.ppermute(y, "y", [(0, 1), (1, 0)]), lax.psum_scatter(y, "z", tiled=True), first, second

    def collectives(graph):
        return [node.name for node in graph.walk() if node.effect is Effect.COLLECTIVE and not node.regions[1:]]

    rewritten = check_per_device(program, (6, 50, 30), (6, 5), using=EVERYTHING)
    assert len(collectives(rewritten.before)) == 5  # with the manual computation around them
    assert collectives(rewritten.after) == collectives(rewritten.before)


def round_trip(between):
    return lambda x: exchange(between(exchange(x, "z", 2, 0)), "z", 0, 2)


def test_exchanges_that_may_meet_across_branches_are_left_as_written():
    def program(x):
        return lax.cond(lax.axis_index("z") == 0, round_trip(jnp.sin), round_trip(jnp.flip), x)

    # Not run: only some releases of XLA match exchanges across branches.
    x = placed(noise((12, 10, 18), "float32"), grid())
    direct, _ = rewrite_module(parsed(jax.jit(sharded(program, grid())).lower(x).as_text()), EVERYTHING)
    for rewritten in (direct, partition_first(sharded(program, grid()), x)[0]):
        assert [node.name for node in rewritten.after.walk()].count("stablehlo.all_to_all") == 4


def test_exchanges_in_one_branch_are_rewritten():
    def program(x):
        return lax.cond(lax.axis_index("y") == 0, round_trip(jnp.sin), jnp.cos, x)

    assert check_per_device(program, (4, 5, 18), dtype="float32", using=EVERYTHING).fired("cancel exchanges")


def test_exchanges_in_branches_that_all_devices_take_together_are_rewritten():
    def program(x):
        return lax.cond(x.sum() > 0, *(sharded(round_trip(f), grid()) for f in (jnp.sin, jnp.cos)), x)

    x = placed(noise((12, 10, 18), "float32"), grid())
    rewritten, executable = partition_first(program, x)
    assert len(rewritten.fired("cancel exchanges")) == 2
    assert_close(executable(x), jax.jit(program)(x))


def test_callbacks_run_once_each_and_in_sequence():
    seen = []

    def note(label, x):
        io_callback(lambda value: seen.append((label, np.abs(value).sum())), None, x, ordered=True)
        return x

    def program(x):
        x = jnp.fft.ifft(note("spectrum", jnp.fft.fft(x)))
        return lax.fori_loop(0, 2, lambda _, z: jnp.fft.fft(note("step", jnp.fft.ifft(z) * x)), x)

    check(program, noise((60, 90)), using=EVERYTHING)
    jax.effects_barrier()
    assert [label for label, _ in seen] == ["spectrum", "step", "step"] * 2
    np.testing.assert_allclose([value for _, value in seen[:3]], [value for _, value in seen[3:]], rtol=1e-4)
