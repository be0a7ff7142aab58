"""Who gets generated kernels, and how they outlive a process."""

import functools
import json
import sys

import jax
import jax.numpy as jnp
import processes
import pytest
import tomlkit
from cli_support import assert_refused, hlotool_cli  # noqa: F401
from support import assert_close, noise

import hlotool
from hlotool import fallback
from hlotool.building.program import Program
from hlotool.cache.store import Store
from hlotool.kernels.cpu import machine
from hlotool.kernels.description import PREFIX
from hlotool.rewrite.common.log import slug
from hlotool.settings import Settings
from hlotool.xla.compiling.lowered import LoweredCompiler
from hlotool.xla.custom_calls import generated

LARGE, SMALL = noise((240, 360)), noise((6, 10))


def kernels_in(function, x, **options):
    compiled = hlotool.jit(function, **options).lower(x).compile()
    assert_close(compiled(x), jax.jit(function)(x))
    return compiled.as_text().count(f'custom_call_target="{PREFIX}')


@pytest.mark.parametrize(
    ("x", "options", "kernels"),
    [
        (LARGE, {}, 2),
        (LARGE, {"kernels": False}, 0),
        (LARGE, {"exact": True}, 0),
        (SMALL, {}, 0),
        (SMALL, {"kernels": True}, 2),
    ],
)
def test_they_are_used_where_they_win_unless_overruled(x, options, kernels):
    assert kernels_in(jnp.fft.fft2, x, **options) == kernels


def test_exact_rules_them_out(hlotool_cli):
    with pytest.raises(ValueError, match="exact=True"):
        hlotool.jit(jnp.fft.fft2, exact=True, kernels=True)
    assert_refused(hlotool_cli("optimize", "absent.mlir", "--exact", "--kernels"), "--exact")


def test_many_calls_at_once_share_the_thread_pool():
    function = hlotool.jit(lambda x: [jnp.fft.fft2(x * factor) for factor in (1j, 2j, 3j)], kernels=True)
    results = [function(LARGE) for _ in range(30)]
    assert_close(results[0][0], jnp.fft.fft2(LARGE * 1j))
    assert_close(results[1:], results[:-1], tolerance=0)


def test_reports_name_them_and_tactic_files_pin_them(tmp_path):
    report = hlotool.jit(jnp.fft.fft2).report(LARGE)
    report.save(tmp_path / "report.html")
    assert "one kernel for an FFT of length 360" in str(report)
    assert "FFT of 360, in a generated kernel" in (tmp_path / "report.html").read_text()

    tactics = tmp_path / "tactics.toml"
    assert kernels_in(jnp.fft.fft2, LARGE, kernels=True, tune=True, tune_budget=0.5, tactics=tactics) in (0, 2)
    file = tomlkit.parse(tactics.read_text())
    ((_, program),) = file["programs"].items()
    program["sites"]["program"]["tactic"] = "rewrite"
    for tactic, kernels in (("on", 2), ("none", 0)):
        program["sites"]["fft-kernels"]["tactic"] = tactic
        tactics.write_text(tomlkit.dumps(file))
        assert kernels_in(jnp.fft.fft2, LARGE, tactics=tactics) == kernels
    program["sites"]["fft-kernels"]["tactic"] = "on"
    tactics.write_text(tomlkit.dumps(file))
    with pytest.warns(hlotool.FallbackWarning, match="pins fft-kernels, which this build lacks"):
        assert kernels_in(jnp.fft.fft2, LARGE, tactics=tactics, kernels=False) == 0


@pytest.mark.parametrize("fault", ["missing", "failing"])
def test_without_llvm_there_is_one_warning_and_the_other_rewrites(fault, lenient, monkeypatch):
    monkeypatch.setattr(fallback, "_told", set())
    monkeypatch.setattr(generated, "_fault", functools.cache(generated._fault.__wrapped__))
    if fault == "missing":
        monkeypatch.delattr("hlotool.kernels.cpu.machine")
        monkeypatch.setitem(sys.modules, "hlotool.kernels.cpu.machine", None)
    else:
        monkeypatch.setattr(machine, "object_code", lambda *_: 1 / 0)
    x = noise((250, 140))
    with pytest.warns(hlotool.FallbackWarning) as caught:
        compiled = hlotool.jit(lambda x: jnp.fft.fft(jnp.fft.fft(x, axis=0), axis=1)).lower(x).compile()
    assert len(caught) == 1
    assert hlotool.counts(compiled).ffts == 1 and PREFIX not in compiled.as_text()


def test_files_are_plain_unless_asked_and_an_edited_call_is_refused(hlotool_cli, tmp_path):
    text = hlotool.export(hlotool.jit(jnp.fft.fft2).lower(LARGE))
    (tmp_path / "model.mlir").write_text(text)
    for name, flags in (("plain.mlir", []), ("fused.mlir", ["--kernels"])):
        assert hlotool_cli("optimize", "model.mlir", "--target", "cpu", "-o", name, *flags).code == 0
    plain, fused = ((tmp_path / name).read_text() for name in ("plain.mlir", "fused.mlir"))
    assert PREFIX not in text + plain and PREFIX in fused
    assert hlotool_cli("verify", "model.mlir", "fused.mlir").code == 0

    for edited in (fused.replace("x360", "x300"), fused.replace("[2,\\22rows", "[3,\\22rows")):
        (tmp_path / "edited.mlir").write_text(edited)
        assert_refused(hlotool_cli("verify", "model.mlir", "edited.mlir"), "generated kernels")


@pytest.mark.slow
def test_a_new_process_loads_object_code_and_generates_what_is_gone(tmp_path):
    script = processes.write_script(
        tmp_path / "script.py",
        """
        from hlotool.kernels.cpu import machine
        generated, generate = [], machine.object_code
        machine.object_code = lambda *args: generated.append(1) or generate(*args)
        x = np.random.default_rng(0).random((240, 360)).astype("complex64")
        function = hlotool.jit(jnp.fft.ifft2, cache=sys.argv[1] == "own")
        np.testing.assert_allclose(function(x), np.fft.ifft2(x), atol=1e-6)
        print(json.dumps([len(generated), len(compiles)]))
        """,
    )
    store = Store.at(tmp_path / "cache")

    def counts(cache="own", **environment):
        return json.loads(processes.run(script, cache, cache=store.folder, **environment))

    assert [counts(), counts()] == [[2, 2], [0, 0]]
    next(file for file in store.files() if store.header(file).key.kind == "kernel").path.unlink()
    assert counts() == [1, 0]
    jax_cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    assert [counts("JAX's", **jax_cache) for _ in range(2)] == [[2, 2]] * 2


@pytest.mark.parametrize(
    ("key", "function", "shape"),
    [
        ("four-step", jnp.fft.fft2, (6, 4608)),
        ("bluestein", jnp.fft.fft2, (240, 37)),
        ("rotate-loop", lambda x: jax.lax.fori_loop(0, 4, lambda _, y: jnp.fft.fft(y) * x / 9, x), (240, 36)),
    ],
)
def test_a_rewrite_stays_off_under_a_tactic_file_that_predates_it(key, function, shape, tmp_path):
    x, path = noise(shape), tmp_path / "tactics.toml"
    lowered = jax.jit(function).lower(x)
    program = Program(lowered.compiler_ir(), LoweredCompiler(lowered), Settings()).id
    sites = {name: {"tactic": tactic} for name, tactic in (("program", "rewrite"), ("fft-kernels", "on"))}
    programs = {program: {"cache_bytes": 1 << 19, "sites": sites}}
    path.write_text(tomlkit.dumps({"format": 1, "device": "cpu", "programs": programs}))

    def fired(**options):
        report = json.loads(hlotool.jit(function, **options).report(x).to_json())
        return {slug(each["subject"]) for each in report["fired"]}

    assert {key, "fft-kernels"} <= fired(kernels=True)
    assert fired(tactics=path) & {key, "fft-kernels"} == {"fft-kernels"}
