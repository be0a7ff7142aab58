"""`hlotool.enable()`: programs on plain jax.jit are rewritten, under any transformation and inside any library."""

import json
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import processes
import pytest
from jax import lax
from jit_support import assert_alike, rewrites, work  # noqa: F401
from support import assert_close, grid, noise, placed, sharded

import hlotool
from hlotool.cache.store import Store
from hlotool.errors import TacticError
from hlotool.xla.compiling import meter

pytestmark = pytest.mark.usefixtures("only_large_kernels")

X = noise((242, 200))  # it gets no kernels, so a rewritten `work` has one FFT


def fresh(function):
    """JAX has compiled nothing for it yet."""
    return lambda *args: function(*args)


def ffts(jitted, *args):
    return hlotool.counts(jitted.lower(*args).compile()).ffts


OUTER = {
    "jit": lambda: jax.jit(work)(X),
    "grad": lambda: jax.grad(lambda x: jnp.abs(jax.jit(work)(x)).sum())(X),
    "vmap": lambda: jax.vmap(jax.jit(work))(X[None]),
    "scan": lambda: lax.scan(lambda x, _: (200 * work(x), None), X, length=2)[0],
    "shard_map": lambda: jax.jit(sharded(work, grid()))(placed(noise((240, 200)), grid())),
    "eager and sharded": lambda: jnp.fft.fftn(placed(noise((24, 18, 30)), grid())),
    "equinox": lambda: eqx.filter_jit(lambda x, mode: work(x))(X, "static"),
    "hlotool.jit under jit": lambda: jax.jit(hlotool.jit(work))(X),
}


@pytest.mark.filterwarnings("error:hlotool")
@pytest.mark.parametrize("name", OUTER)
def test_it_rewrites_under(name, rewrites):
    with hlotool.enable():
        actual = OUTER[name]()
    assert True in rewrites
    rewrites.clear()
    with warnings.catch_warnings(action="ignore"):
        assert_alike(actual, OUTER[name]())
    assert not rewrites


def test_it_rewrites_inside_nnx_and_diffrax(rewrites):
    def solve():
        term = diffrax.ODETerm(lambda t, u, _: work(jnp.fft.fft2(u) / 2).real)
        return diffrax.diffeqsolve(term, diffrax.Euler(), 0, 1, 0.25, X.real).ys

    with hlotool.enable():
        actual = solve()
    assert rewrites.count(True) == 1
    assert_close(actual, solve())
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    model, step = nnx.Linear(200, 200, rngs=nnx.Rngs(0)), nnx.jit(lambda model, x: work(model(x)))
    with hlotool.enable():
        actual = step(model, X)
    assert rewrites.count(True) == 2
    assert_close(actual, step(model, X))


def test_it_gives_the_program_that_the_decorator_gives():
    x = placed(noise((24, 18, 30)), grid())
    with hlotool.enable():
        enabled = hlotool.counts(jax.jit(jnp.fft.fftn).lower(x).compile())
    assert enabled == hlotool.counts(hlotool.jit(jnp.fft.fftn).lower(x).compile())
    assert enabled.collectives["all-gather"] == 0


def test_a_block_holds_for_functions_that_ran_before_and_ends_with_it(rewrites):
    jitted = jax.jit(fresh(work))
    jitted(X)
    for _ in range(2):
        with hlotool.enable():
            jitted(X)
            assert ffts(jitted, X) == 1
            with hlotool.enable(exact=True):
                assert ffts(jitted, X) == 2
            assert ffts(jitted, X) == 1
        assert ffts(jitted, X) == 2
    assert len(rewrites) == 2
    with pytest.raises(KeyError), hlotool.enable():
        raise KeyError
    assert ffts(jax.jit(fresh(work)), X) == 2


def test_a_decorated_function_keeps_its_own_arguments():
    with hlotool.enable(exact=True):
        assert ffts(hlotool.jit(work), X) == 1
    with hlotool.enable():
        assert ffts(hlotool.jit(work, exact=True), X) == 2


def test_a_small_program_costs_one_compilation_and_no_entry(tmp_path, monkeypatch, rewrites):
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    with hlotool.enable(cache_dir=tmp_path), meter.compilations() as compiles:
        jax.jit(fresh(work))(X[:20, :30])
    assert len(compiles) == 1 and not rewrites and not list(tmp_path.iterdir())


def test_it_shares_the_cache_with_the_decorator(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    expected = hlotool.jit(work, cache_dir=tmp_path)(X)
    entries = len(Store.at(tmp_path).files())
    with hlotool.enable(cache_dir=tmp_path), meter.compilations() as compiles:
        assert_close(jax.jit(work)(X), expected, 0)
    assert not compiles and len(Store.at(tmp_path).files()) == entries


def test_it_shares_the_tactic_file_with_the_decorator(tmp_path):
    path, small = tmp_path / "tactics.toml", X[:60, :50]
    with hlotool.enable(tune=True, tune_budget=1, tactics=path):
        assert_close(jax.jit(work)(X), np.fft.ifft2(X))
    hlotool.jit(work, tune=True, tune_budget=1, tactics=path)(small)
    text = path.read_text().replace('tactic = "none"\nchoices = ["none", "rewrite"]', 'tactic = "rewrite"')
    path.write_text(text.replace('tactic = "none"\nchoices = ["none", "merge"]', 'tactic = "merge"'))
    assert ffts(hlotool.jit(work, tactics=path, strict_tactics=True), X) == 1
    with hlotool.enable(tactics=path, strict_tactics=True):
        assert [ffts(jax.jit(work), x) for x in (X, small, small[:30])] == [1, 1, 2]
        with pytest.raises(TacticError, match="no entry"):
            jax.jit(work)(X[:200])


def test_threads_compile_at_once_and_each_program_once(rewrites):
    jitted, together = jax.jit(fresh(work)), threading.Barrier(6, timeout=60)

    def call(rows):
        together.wait()
        return jitted(X[:rows])

    with hlotool.enable(), ThreadPoolExecutor(6) as pool:
        results = list(pool.map(call, sizes := [240, 220, 200] * 2))
    assert_close(results, [np.fft.ifft2(X[:rows]) for rows in sizes])
    assert rewrites == [True] * 3


def test_callbacks_donation_and_errors_stay_as_under_jax(rewrites):
    seen = []

    def step(x):
        jax.debug.callback(lambda: seen.append(1), ordered=True)
        return work(x)

    with hlotool.enable():
        x = jnp.array(X)
        assert_close(jax.jit(step, donate_argnums=0)(x), np.fft.ifft2(X))
        with pytest.raises(jax.errors.JaxRuntimeError, match="unheard_of"):
            jax.jit(work, compiler_options={"unheard_of": 1})(X)
    jax.effects_barrier()
    assert x.is_deleted() and seen == [1] and rewrites == [True]


def test_debugging_and_disabling_get_the_original(monkeypatch):
    with hlotool.enable(), jax.debug_nans():
        assert ffts(jax.jit(fresh(work)), X) == 2
    monkeypatch.setenv("HLOTOOL_DISABLE", "1")
    with hlotool.enable():
        assert ffts(jax.jit(fresh(work)), X) == 2


def test_bad_arguments_are_refused_at_once(tmp_path):
    with pytest.raises(ValueError, match="needs a tactic file"):
        hlotool.enable(strict_tactics=True)
    with pytest.raises(hlotool.HlotoolError, match="does not exist"):
        hlotool.enable(report=tmp_path / "missing" / "report.html")
    assert ffts(jax.jit(fresh(work)), X) == 2


PERSISTENT = """
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    mesh = Mesh(np.array(jax.devices()[:4]), "z")
    data = np.random.default_rng(0).random((24, 20, 36)).astype("F")
    x, traces, found = jax.device_put(data, NamedSharding(mesh, P("z"))), [], []
    early = jax.jit(lambda: traces.append(1))

    def gathers():
        compiled = jax.jit(lambda x: jnp.fft.fftn(x) + 1).lower(x).compile()
        np.testing.assert_allclose(compiled(x), np.fft.fftn(data) + 1, atol=1e-2)
        return compiled.as_text().count(" all-gather(")

    with hlotool.enable(cache=sys.argv[1] == "cached"):
        early(), found.append(gathers()), early()
    print(json.dumps([*found, gathers(), len(traces)]))
"""


def test_jaxs_persistent_cache_mixes_up_nothing_and_late_imports_retrace_nothing(tmp_path):
    script = processes.write_script(tmp_path / "script.py", PERSISTENT)
    for mode in ("uncached", "cached", "cached"):  # the second must not store what JAX has loaded
        printed = processes.run(script, mode, cache=tmp_path, JAX_COMPILATION_CACHE_DIR=str(tmp_path / "jax"))
        assert json.loads(printed) == [0, 1, 1]
    assert list((tmp_path / "jax").iterdir())
