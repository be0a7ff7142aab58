import gc
import json
import logging
import threading
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import processes
import pytest
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import NamedSharding, PartitionSpec as P
from support import assert_close, grid, noise, placed, shaped

import hlotool
from hlotool.building.fingerprint import Fingerprint
from hlotool.building.program import Program
from hlotool.cache import sources
from hlotool.cache.store import Store
from hlotool.errors import CacheWarning
from hlotool.settings import Settings
from hlotool.xla.compiling.lowered import LoweredCompiler
from hlotool.xla.devices import environment
from hlotool.xla.intercepting.request import Request


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    monkeypatch.setenv("HLOTOOL_CACHE_DIR", str(tmp_path / "cache"))
    return Store.at(None)


@pytest.fixture
def compiles(monkeypatch):
    found, real = [], Request.compile
    monkeypatch.setattr(Request, "compile", lambda self, module: found.append(1) or real(self, module))
    return found


def kinds(store):
    return sorted(store.header(file).key.kind for file in store.files())


def by_axis(x):
    return jnp.fft.ifft(jnp.fft.ifft(x, axis=0), axis=1)


def plan_key(function, *args, **jit_options):
    compiler = LoweredCompiler(jax.jit(function, **jit_options).lower(*args))
    return Fingerprint(Program(compiler.module, compiler, Settings())).plan()


def test_a_second_function_loads_the_rewritten_executable(compiles):
    x = noise((60, 50))
    first = hlotool.jit(by_axis)(x)
    compiles.clear()
    assert_close(hlotool.jit(by_axis)(x), first, 0)
    compiled = hlotool.jit(by_axis).lower(x).compile()
    assert_close(compiled(x), first, 0)
    assert compiled.as_text().count(" fft(") == 1 and compiled.memory_analysis().output_size_in_bytes == x.nbytes
    assert not compiles


def test_a_large_captured_array_is_never_served_stale():
    x = noise((60, 50))
    for seed in range(2):
        weights = noise((60, 50), seed=seed)
        assert_close(hlotool.jit(partial(lambda w, x: by_axis(x * w), weights))(x), by_axis(x * weights))


def test_donation_and_shardings_survive_the_disk(compiles):
    mesh = grid()
    for _ in range(2):
        compiles.clear()
        x = placed(noise((12, 10, 18)), mesh)
        expected = np.fft.fftn(noise((12, 10, 18)))
        result = hlotool.jit(jnp.fft.fftn, donate_argnums=0, out_shardings=x.sharding)(x)
        assert_close(result, expected)
        assert x.is_deleted() and result.sharding == NamedSharding(mesh, P("z", "y"))
    assert not compiles


def test_the_key_differs_whenever_the_result_could(monkeypatch, tmp_path):
    def scaled(factor):
        return lambda x: (x @ x) * factor

    mesh = grid(2, 2)
    x = shaped((8, 8), "float32", mesh)
    base = plan_key(scaled(2.0), x)
    assert base.differences(plan_key(scaled(2.0), x)) == []
    assert base.differences(plan_key(scaled(3.0), x)) == ["program"]
    assert base.differences(plan_key(scaled(2.0), shaped((8, 8), "float32", mesh, P("y", "z")))) == ["program"]
    reordered = shaped((8, 8), "float32", grid(2, 2, jax.devices("cpu")[3::-1]))
    assert "device order" in base.differences(plan_key(scaled(2.0), reordered))
    options = {"xla_cpu_enable_fast_math": True}
    assert base.differences(plan_key(scaled(2.0), x, compiler_options=options)) == ["compile options"]
    with jax.default_matmul_precision("highest"):
        assert base.differences(plan_key(scaled(2.0), x)) == ["program"]
    with jax.enable_x64():
        assert base.differences(plan_key(scaled(np.float64(2)), x)) == ["program"]
    with monkeypatch.context() as patch:
        patch.setenv("LIBTPU_INIT_ARGS", "--some_flag")
        assert base.differences(plan_key(scaled(2.0), x)) == ["LIBTPU_INIT_ARGS"]
        patch.setenv("XLA_FLAGS", f"--xla_gpu_load_autotune_results_from={tmp_path / 'results'}")
        keys = [((tmp_path / "results").write_text(text), plan_key(scaled(2.0), x))[1] for text in "ab"]
        assert keys[0].differences(keys[1]) == ["file of --xla_gpu_load_autotune_results_from"]
    monkeypatch.setattr(environment, "cpu_features", lambda: "avx9000")
    assert base.differences(plan_key(scaled(2.0), x)) == ["CPU features"]


def with_rule(local):
    @custom_partitioning
    def double(x):
        return 2 * x

    def partition(mesh, arguments, result):
        return mesh, local, result.sharding, (arguments[0].sharding,)

    double.def_partition(partition, lambda mesh, arguments, result: arguments[0].sharding, sharding_rule="i j -> i j")
    return lambda x: double(x)


def test_a_changed_partitioning_rule_misses_and_an_equal_one_hits(compiles):
    x = placed(noise((6, 4), "float32"), grid())
    assert_close(hlotool.jit(with_rule(lambda block: 2 * block))(x), 2 * x)
    assert_close(hlotool.jit(with_rule(lambda block: 3 * block))(x), 3 * x)
    compiles.clear()
    assert_close(hlotool.jit(with_rule(lambda block: 2 * block))(x), 2 * x)
    assert not compiles


def test_a_program_with_a_callback_runs_and_says_why_it_is_not_stored(cache, caplog):
    def function(offset):
        return lambda x: jax.pure_callback(lambda v: v + offset, x, x)

    with caplog.at_level(logging.INFO, "hlotool"):
        results = [hlotool.jit(function(np.float32(offset)))(jnp.zeros(3)) for offset in (1, 2)]
    assert [result[0] for result in results] == [1, 2]
    assert "calls back into Python" in caplog.text and "executable" not in kinds(cache)


def test_a_damaged_executable_is_rebuilt(cache, compiles):
    x = noise((60, 50))
    hlotool.jit(by_axis)(x)
    largest = max(cache.files(), key=lambda file: file.size).path
    largest.write_bytes(largest.read_bytes()[:-9])
    with pytest.warns(CacheWarning, match="truncated") as caught:
        assert_close(hlotool.jit(by_axis)(x), by_axis(x))
    compiles.clear()
    hlotool.jit(by_axis)(x)
    assert len(caught) == 1 and not compiles


def test_an_unusable_folder_does_not_stop_the_program(tmp_path):
    (tmp_path / "file").write_text("")
    with pytest.warns(CacheWarning, match="cannot write"):
        assert hlotool.jit(jnp.negative, cache_dir=tmp_path / "file" / "cache")(1.0) == -1


def test_the_cache_can_be_turned_off(cache, monkeypatch):
    hlotool.jit(jnp.negative, cache=False)(1.0)
    monkeypatch.setenv("HLOTOOL_CACHE", "0")
    hlotool.jit(jnp.negative, version="1")(1.0)
    assert not cache.folder.exists()


def test_another_hlotool_compiles_for_itself(compiles, monkeypatch):
    hlotool.jit(jnp.negative)(1.0)
    monkeypatch.setattr(sources, "own_digest", lambda: "a later release")
    hlotool.jit(jnp.negative)(1.0)
    assert len(compiles) == 2


def test_concurrent_first_calls_compile_once(compiles):
    function, barrier, results = hlotool.jit(lambda x: x + 1, cache=False), threading.Barrier(6), []

    def call():
        barrier.wait()
        results.append(float(function(np.float32(1))))

    threads = [threading.Thread(target=call) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [2] * 6 and len(compiles) == 1


def test_a_dropped_function_frees_its_executables():
    def live():
        gc.collect()
        return len(jax.devices("cpu")[0].client.live_executables())

    x = noise((60, 50))
    hlotool.jit(by_axis, cache=False)(x)
    before = live()
    function = hlotool.jit(by_axis, cache=False, verify=True)
    function(x)
    assert live() == before + 1
    del function
    assert live() == before


def test_jax_clear_caches_retraces():
    offset = [1]
    function = hlotool.jit(lambda x: x + offset[0])
    assert function(0) == 1
    offset[0] = 2
    jax.clear_caches()
    assert function(0) == 2


SOLVER = """
    mesh = Mesh(np.reshape(jax.devices()[:4], (2, 2)), ("z", "y"))
    x = jax.device_put(np.arange(8 * 12 * 16.0).reshape(8, 12, 16).astype("F"), NamedSharding(mesh, P("z", "y")))

    def solve(x):
        import jaxdecomp
        return jaxdecomp.pifft3d(2 * jaxdecomp.pfft3d(x))

    error = abs(hlotool.jit(solve)(x) - 2 * x).max() / abs(x).max()
    print(json.dumps([len(compiles), float(error) < 1e-5]))
"""


def test_jaxdecomp_hits_in_another_process_folder_and_hash_seed(cache, tmp_path):
    pytest.importorskip("jaxdecomp")
    first = processes.write_script(tmp_path / "one" / "solver.py", SOLVER)
    second = processes.write_script(tmp_path / "two" / "solver.py", "\n\n\n" + SOLVER)
    compiled, is_right = json.loads(processes.run(first, cache=cache.folder, PYTHONHASHSEED="1"))
    assert compiled and is_right
    assert json.loads(processes.run(second, cache=cache.folder, PYTHONHASHSEED="2")) == [0, True]
