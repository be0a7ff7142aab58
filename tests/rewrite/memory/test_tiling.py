import jax
import jax.numpy as jnp
import pytest
from jax import lax
from programs import pencils
from support import (
    P,
    assert_close,
    check,
    check_per_device,
    exchange,
    grid,
    noise,
    optimized,
    placed,
    plan_with,
    shaped,
    sharded,
)

from hlotool.ir.graph import Kind
from hlotool.rewrite.memory.tiling import tile_length
from hlotool.rewrite.passes import apply_plan
from hlotool.settings import Settings

NAME = "tiling"

CACHE = 16 << 10
PLAN = plan_with(cache_bytes=CACHE)
OVERWRITES = "each tile is written over its input"


def stage(x):
    return jnp.fft.fft(exchange(jnp.fft.fft(x), "z", 2, 1), axis=1)


def two_transforms(x):
    return jnp.fft.ifft(jnp.tanh(jnp.fft.fft(x, norm="ortho").real) * 1j)


def tile_loops(rewritten):
    return [node.tiling for node in rewritten.nodes(Kind.WHILE) if node.tiling]


@pytest.mark.parametrize(("extent", "trips", "length"), [(30, 6, 5), (31, 7, 5), (34, 7, 5)])
def test_run_is_tiled_with_or_without_a_remainder(extent, trips, length):
    (loop,) = tile_loops(check_per_device(stage, (extent, 10, 18), using=PLAN))
    assert (loop.trips, loop.length) == (trips, length)


def test_tiles_of_one_index():
    (loop,) = tile_loops(check_per_device(stage, (7, 30, 36), using=PLAN))
    assert (loop.trips, loop.length) == (7, 1)


def test_both_stages_of_a_pencil_transform_are_tiled():
    rewritten = check_per_device(pencils, (20, 21, 36), using=PLAN)
    assert len(tile_loops(rewritten)) == 2
    assert all(node.type.bytes <= CACHE for node in rewritten.nodes(Kind.FFT) + rewritten.nodes(Kind.EXCHANGE))


def test_operands_with_and_without_the_tiled_axis_and_several_results():
    def program(x, rows, columns):
        middle = jnp.fft.fft(x * rows[:, None, None] + lax.broadcasted_iota("float32", x.shape, 0)) * columns
        return middle.real > 0, jnp.fft.fft(exchange(middle, "z", 2, 1), axis=1), middle

    assert len(tile_loops(check_per_device(program, (31, 10, 18), (31,), (18,), using=PLAN))) == 1


def test_value_that_leaves_a_run_and_returns_ends_it():
    def program(x):
        spectrum = stage(x)
        return jnp.fft.ifft(spectrum - spectrum.mean(0))

    assert tile_loops(check_per_device(program, (31, 10, 18), using=PLAN))


@pytest.mark.parametrize("extent", [30, 31])
def test_run_inside_a_loop(extent):
    def program(x):
        return lax.scan(lambda z, shift: (stage(z).reshape(z.shape) / 20 + x * shift, z[0]), x, jnp.arange(3.0))

    rewritten = check_per_device(program, (extent, 10, 18), using=PLAN)
    (outer,) = (node for node in rewritten.nodes(Kind.WHILE) if node.tiling is None)
    assert outer.regions[1].has(Kind.WHILE)


def test_no_run_crosses_a_barrier():
    def program(x):
        return jnp.fft.fft(lax.optimization_barrier(stage(x)))

    rewritten = check_per_device(program, (30, 10, 18), using=PLAN)
    assert rewritten.fired(NAME)[0].startswith("2 FFTs and 1 exchange in")


def test_array_that_fits_the_cache_is_not_tiled():
    assert not check_per_device(stage, (5, 10, 18), using=PLAN).fired(NAME)


def test_transform_of_every_axis_is_declined():
    rewritten = check(jnp.fft.fftn, noise((30, 10, 18)), using=PLAN)
    assert rewritten.declined(NAME)
    assert not tile_loops(rewritten)


@pytest.mark.parametrize(
    ("rows", "program", "overwrites"),
    [
        (60, lambda x: two_transforms(jnp.cumsum(x, 0)), True),
        (61, lambda x: two_transforms(jnp.cumsum(x, 0)), False),
        (60, two_transforms, False),
        (60, lambda x: (two_transforms(y := jnp.cumsum(x, 0)), y), False),
        (60, lambda x: two_transforms(y := jnp.cumsum(x, 0)) + y[:, ::-1], False),
    ],
    ids=["last reader", "tiles overlap", "argument", "read later", "read by the kernel that writes"],
)
def test_tiles_overwrite_their_input_only_when_nothing_needs_it(rows, program, overwrites):
    rewritten = check(program, noise((rows, 90)), using=PLAN)
    assert tile_loops(rewritten)
    assert (OVERWRITES in rewritten.fired(NAME)) == overwrites


def test_every_tile_length_that_a_site_offers_is_right():
    def pinned(key, tactic):
        def using(graph, log):
            log.pins = {key: tactic}
            return apply_plan(graph, PLAN, log)

        return check(two_transforms, x, using=using)

    x = jax.device_put(noise((122, 90)))
    (site,) = (site for site in check(two_transforms, x, using=PLAN).log.sites.values() if site.key.startswith(NAME))
    lengths = [[loop.length for loop in tile_loops(pinned(site.key, tactic))] for tactic in site.tactics]
    assert lengths == [[], [45], [22], [11], [5]]


@pytest.mark.parametrize(
    ("extent", "bytes_per_index", "length"), [(96, 1000, 8), (90, 1000, 6), (97, 1000, 8), (6, 10, 3), (9, 10**6, 1)]
)
def test_tile_length_fits_the_cache_and_prefers_a_divisor(extent, bytes_per_index, length):
    assert tile_length(extent, bytes_per_index, CACHE) == length


def test_a_scan_over_transforms_does_not_tile_its_stacked_output(small_cache):
    mesh, stacked = grid(), P(None, "z", "y")
    function = sharded(lambda x: lax.scan(lambda _, block: (None, pencils(block)), None, x)[1], mesh, stacked, stacked)
    x = placed(noise((4, 72, 60, 96)), mesh, stacked)
    outcome = optimized(function, x, options=Settings(kernels=False))
    assert outcome.chosen.log.has("tiling") and outcome.chosen.traffic.scratch <= outcome.original.traffic.scratch
    assert_close(outcome.chosen.executable(x), outcome.original.executable(x))


@pytest.mark.parametrize(("is_split", "outputs"), [(True, ["complex<f32>"]), (False, ["f32"] * 3)])
def test_a_chain_that_goes_on_past_a_fence_stays_outside_the_loop(is_split, outputs):
    """So does the forward pass of a gradient, whose residuals come after the sum of its loss."""

    def program(x):
        z = stage(x)
        parts = [jnp.tanh(z.real), jnp.tanh(z.imag), jnp.abs(z)]
        if is_split:
            total = lax.psum(sum(parts).sum(), "z")
            parts = [part * total for part in parts]
        return parts

    (loop,) = check_per_device(program, (30, 10, 18), using=PLAN, tolerance=1e-3).nodes(Kind.WHILE)
    assert [result.element for result in loop.result_types[1 + loop.tiling.reads :]] == outputs


@pytest.mark.parametrize("cache_bytes", [512 << 10, 2 << 20])
def test_tiles_that_only_multiply_exchanges_lose(cache_bytes, monkeypatch):
    monkeypatch.setattr("hlotool.target._tile_cache_bytes", lambda devices: cache_bytes)
    parts = [shaped((256, cache_bytes >> 10), "float32", grid(8, 1), P("z"))] * 16
    outcome = optimized(lambda *parts: jnp.concatenate(parts), *parts)
    assert outcome.chosen.traffic.collectives <= outcome.original.traffic.collectives
