"""A kernel that takes its process down is not launched for ever. A CPU stands in for the GPU."""

import json
import signal
import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import pytest
from support import assert_close, noise

import hlotool
from hlotool import fallback, target
from hlotool.cache.store import Store
from hlotool.driver.verification.attempts import Attempts
from hlotool.xla.custom_calls import kernel_trial

ATTEMPT = """
import os, sys, pathlib
from hlotool.driver.verification.attempts import Attempts
for ending in json.loads(sys.argv[2]):
    if (child := os.fork()) == 0:
        with Attempts(pathlib.Path(sys.argv[1]), "a kernel").recorded():
            os.kill(os.getpid(), ending)
    os.waitpid(child, 0)
    print(Attempts(pathlib.Path(sys.argv[1]), "a kernel").faults())
"""


def test_only_a_crash_counts_and_a_success_clears_the_record(tmp_path):
    endings = [signal.SIGTERM, signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT]
    command = [sys.executable, "-c", "import json" + ATTEMPT, tmp_path, json.dumps(endings)]
    assert subprocess.run(command, capture_output=True, text=True).stdout.split() == ["0", "0", "1", "2"]
    attempts = Attempts(tmp_path, "a kernel")
    with attempts.recorded():
        assert attempts.faults() == 2 and Attempts(tmp_path, "another").faults() == 0
    assert not list(tmp_path.iterdir())


def test_after_two_faults_a_program_goes_without_its_kernels_and_says_why(monkeypatch, lenient, tmp_path):
    def fault(*_):
        launches.append(1)
        raise jax.errors.JaxRuntimeError("INTERNAL: CUDA_ERROR_ILLEGAL_ADDRESS")

    launches, x = [], noise((120, 90))
    monkeypatch.setenv("HLOTOOL_DEVICE_CHECK", "1")
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    monkeypatch.setattr(target, "CPU", replace(target.CPU, is_checked=True))
    monkeypatch.setattr(kernel_trial, "tried", fault)
    monkeypatch.setattr(fallback, "_told", set())
    monkeypatch.setattr("hlotool.driver.pipeline.would_differ", lambda *_: False)
    for words in ("ILLEGAL_ADDRESS", "ILLEGAL_ADDRESS", "has crashed 2 processes.*hlotool cache clear"):
        with pytest.warns(hlotool.FallbackWarning, match=words):
            assert_close(hlotool.jit(jnp.fft.fft, cache_dir=tmp_path / "cache")(x), jnp.fft.fft(x))
    assert len(launches) == 2
    Store.at(tmp_path / "cache").clear()
    assert not list((tmp_path / "cache").iterdir())
