"""`hlotool doctor`, and the CUDA plugin on a machine with no GPU."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from cli_support import NEGATE, assert_refused, hlotool_cli  # noqa: F401

from hlotool.cli import diagnosis
from hlotool.xla.devices import plugin


def test_a_sound_installation(hlotool_cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    monkeypatch.setenv("HLOTOOL_CACHE_DIR", str(tmp_path / "cache"))
    ran = hlotool_cli("doctor")
    assert ran.code == 0 and "BROKEN" not in ran.out
    assert all(
        words in ran.out for words in (f"jax {jax.__version__}", "8 × cpu", "ok      compiling", "cache: 0 entries")
    )
    assert ("h100 and a100 need" in ran.out) == (not plugin.installed())


def test_each_fault_comes_with_its_remedy(hlotool_cli, monkeypatch, tmp_path):
    (tmp_path / "file").write_text("")
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    monkeypatch.setenv("HLOTOOL_CACHE_DIR", str(tmp_path / "file" / "cache"))
    monkeypatch.setattr(plugin, "installed", lambda: [12])
    monkeypatch.setattr(plugin, "versions", lambda: {"jax-cuda12-plugin": "0.9.0"})
    monkeypatch.setattr(diagnosis, "NEWEST_JAX", "0.9.0")
    ran = hlotool_cli("doctor")
    assert (ran.code, ran.err) == (3, "2 checks fail.\n")
    assert all(words in ran.out for words in ("0.9.0 does not match jaxlib", '"jax[cuda12', "Set HLOTOOL_CACHE_DIR"))
    assert "newer than 0.9.0" in ran.out
    Path("model.mlir").write_text(NEGATE)
    assert_refused(hlotool_cli("optimize", "model.mlir", "--target", "h100"), "does not match", "jax[cuda12-local]")


def test_a_jax_that_cannot_be_imported(tmp_path):
    (tmp_path / "jax.py").write_text("raise ImportError('jaxlib is too old')")
    ran = subprocess.run([sys.executable, "-m", "hlotool", "doctor"], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 3 and "Traceback" not in ran.stderr
    assert "jaxlib is too old" in ran.stdout and "pip install" in ran.stdout and "Cache" in ran.stdout


@pytest.mark.parametrize("imports", ["import hlotool, jax", "import jax, hlotool"])
def test_a_script_compiles_for_a_gpu_with_no_setting(h100s, imports):
    script = (
        f"{imports}\nfrom hlotool.xla.devices import gpus\n"
        "place = jax.sharding.make_single_device_sharding(gpus.compile_only_devices('h100', 1)[0])\n"
        "hlotool.jit(jax.numpy.fft.fft).lower(jax.ShapeDtypeStruct((8,), 'complex64', sharding=place)).compile()\n"
        "assert hlotool.jit(abs)(-1) == 1"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    ran = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert ran.returncode == 0 and "Traceback" not in ran.stderr, ran.stderr
