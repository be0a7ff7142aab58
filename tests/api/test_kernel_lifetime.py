"""Generated kernels in the life of a process: dispatch, threads, Ctrl-C, exit, and saved executables."""

import json
import shutil
import threading

import jax
import jax.numpy as jnp
import processes
import pytest
from support import assert_close, noise

import hlotool
from hlotool import background
from hlotool.kernels.description import PREFIX
from hlotool.rewrite.common.pass_type import watching
from hlotool.xla.intercepting.request import Request

X = noise((64, 48))


def filtered(x):
    return jnp.fft.ifft2(jnp.fft.fft2(x) * x)


@pytest.mark.parametrize(
    "function", [filtered, lambda x: jax.lax.fori_loop(0, 40, lambda _, x: jnp.fft.fft(x) / 7, x)], ids=["flat", "loop"]
)
def test_xla_counts_enough_flops_to_run_kernels_on_its_own_threads(function):
    compiled = hlotool.jit(function, kernels=True).lower(X).compile()
    assert PREFIX in compiled.as_text() and compiled.cost_analysis()["flops"] >= 1000
    assert_close(compiled(X), jax.jit(function)(X), 1e-4)


def test_a_late_thread_builds_and_the_process_exits_while_its_kernel_runs(tmp_path):
    body = """
        import threading

        def work():
            threading.main_thread().join()
            steps = hlotool.jit(lambda x: jax.lax.fori_loop(0, 4000, lambda _, x: jnp.fft.fft(x) / 16, jnp.exp(x)))
            compiled = steps.lower(x).compile()
            results.append(compiled(x))
            print("hlotool_kernel" in compiled.as_text())

        x, results = jnp.ones((256, 256), "complex64"), []
        threading.Thread(target=work).start()
    """
    script = processes.write_script(tmp_path / "late.py", body)
    assert processes.run(script, cache=tmp_path / "cache", PYTHONMALLOC="debug") == "True"


def test_an_interrupt_stops_the_rewriting_on_other_threads(monkeypatch):
    started, passes = threading.Event(), []

    def slow_pass(name, *_):
        if isinstance(task := threading.current_thread(), background.Task):
            passes.append(name)
            started.set()
            while not task.is_cancelled:
                threading.Event().wait(0.01)

    def interrupted(*_):
        started.wait(30)
        raise KeyboardInterrupt

    monkeypatch.setattr("hlotool.driver.pipeline.cores", lambda: 2)
    monkeypatch.setattr(Request, "compile", interrupted)
    with watching(slow_pass), pytest.raises(KeyboardInterrupt):
        hlotool.jit(filtered).lower(noise((256, 256))).compile()
    assert len(passes) == 1 and not any(isinstance(thread, background.Task) for thread in threading.enumerate())


def test_work_runs_on_the_callers_thread_if_no_other_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert_close(hlotool.jit(filtered, kernels=True)(X), filtered(X))


def test_a_saved_executable_loads_with_the_cache_and_says_what_to_do_without(tmp_path):
    body = """
        import pathlib, pickle
        from jax.experimental import serialize_executable as se

        x, saved = np.ones((256, 256), "float32"), pathlib.Path(sys.argv[1])
        if not saved.exists():
            compiled = hlotool.jit(lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x) * x[:, :129] * 3)).lower(x).compile()
            saved.write_bytes(pickle.dumps(se.serialize(compiled)))
        try:
            loaded = se.deserialize_and_load(*pickle.loads(saved.read_bytes()), execution_devices=jax.devices()[:1])
            print(json.dumps([float(loaded(x).mean()), "hlotool_kernel" in loaded.as_text()]))
        except hlotool.HlotoolError as error:
            print(json.dumps(str(error)))
    """
    script, cache = processes.write_script(tmp_path / "saving.py", body), tmp_path / "cache"
    for _ in range(2):
        assert json.loads(processes.run(script, tmp_path / "saved", cache=cache)) == [pytest.approx(3), True]
    shutil.rmtree(cache)
    message = json.loads(processes.run(script, tmp_path / "saved", cache=cache))
    assert all(words in message for words in (str(cache), "HLOTOOL_CACHE_DIR", "kernels=False"))
