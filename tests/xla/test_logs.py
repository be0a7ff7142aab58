"""XLA's warnings reach the user only if they are about the program that runs."""

import os
import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import pytest
from support import grid, noise, placed

import hlotool
from hlotool.target import Target
from hlotool.xla.compiling import logs
from hlotool.xla.intercepting.request import Request

SEVERAL = Target.of(jax.devices("cpu")[:2])
pytestmark = pytest.mark.skipif(os.name != "posix", reason="nothing is held back there")


@pytest.fixture(autouse=True)
def usual_level(monkeypatch):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "1")


def log(text, level="W", thread=None):
    os.write(2, f"{level}0102 03:04:05.678901   {thread or threading.get_native_id()} pass.cc:7] {text}\n".encode())


def test_only_this_threads_warnings_are_held(capfd):
    with logs.held_back(SEVERAL) as held:
        log("mine\n  and its second line")
        os.write(2, b"a print\n")
        log("an error", "E")
        log("another's", thread=1)
        os.write(2, b"half a line")
    passed = capfd.readouterr().err
    assert list(map(logs.message_of, held)) == ["mine\n  and its second line"] and "mine" not in passed
    assert all(text in passed for text in ("a print", "an error", "another's", "half a line"))


def test_a_failure_prints_what_was_held(capfd):
    with pytest.raises(KeyError), logs.held_back(SEVERAL):
        log("a clue")
        raise KeyError
    assert "a clue" in capfd.readouterr().err


def test_nothing_is_lost_if_the_process_dies():
    script = """if True:
        import os, threading, types
        from hlotool.xla.compiling import logs
        with logs.held_back(types.SimpleNamespace(platform="gpu")):
            os.write(2, f"W0102 03:04:05.6 {threading.get_native_id()} a.cc:1] a clue\\nlast words\\n".encode())
            os._exit(1)
    """
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "a clue" in error and "last words" in error


@pytest.mark.parametrize("function", [jnp.fft.fftn, jnp.sin])
def test_the_warning_of_the_program_that_runs_is_printed_once(function, capfd, monkeypatch):
    compile_, compiled = Request.compile, []

    def warning(self, module):
        compiled.append(executable := compile_(self, module))
        log(f"about program {len(compiled)}. More")
        return executable

    monkeypatch.setattr(Request, "compile", warning)
    x, jitted = placed(noise((48, 18, 30)), grid(3, 1)), hlotool.jit(function, kernels=False)
    runs = jitted.lower(x).compile().runtime_executable()
    number = [each.xla for each in compiled].index(runs) + 1
    printed = capfd.readouterr().err
    assert printed.count("about program") == 1 and f"about program {number}." in printed
    assert (number > 1) == (function is jnp.fft.fftn)
    assert ('which is what runs: "about program 1"' in str(jitted.report(x))) == (number > 1)


def test_a_distributed_fft_is_not_called_replicated():
    script = """if True:
        import sys, jax, numpy as np, hlotool
        rows = jax.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()[:4]), "x"), jax.P("x"))
        x = jax.device_put(np.ones((32, 32, 32), "complex64"), rows)
        hlotool.jit(jax.numpy.fft.fftn, kernels=False)(x)
        print("now as written", file=sys.stderr, flush=True)
        jax.jit(jax.numpy.fft.fftn)(x)
    """
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr
    rewritten, _, written = error.partition("now as written")
    if "replicated execution" not in written:
        pytest.skip("this XLA does not warn")
    assert "replicated execution" not in rewritten
