"""Each private name of JAX is broken in turn. The program still runs, with one warning that names the version."""

import ast
import functools
import importlib
import json
import re
import types
import warnings
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import processes
import pytest
from cli_support import NEGATE, assert_refused, hlotool_cli  # noqa: F401
from jax._src import compiler
from jax._src.interpreters import pxla
from jit_support import rewrites, work  # noqa: F401
from support import assert_close, grid, noise, placed

import hlotool
from hlotool import fallback
from hlotool.building import executable
from hlotool.cache import sources
from hlotool.cli import diagnosis
from hlotool.xla.intercepting import hook
from hlotool.xla.internals import private

pytestmark = pytest.mark.usefixtures("only_large_kernels")

X = noise((242, 200))  # it gets no kernels, so a rewritten `work` has one FFT
NAMES = [name for name, value in vars(private).items() if isinstance(value, private.Global | private.Member)]
SEAMS = [importlib.import_module(f"hlotool.xla.{name}").SEAM for name in diagnosis._WITH_SEAMS.split()]

WITH_FALLBACK = [name for name in NAMES if name not in ("JOB_STATE", "HLO_BINDINGS")]  # those have tests of their own
# Without each, whether a local and an automatically sharded program are still rewritten.
KEEPS = {"COMPILE": [False, False], "COMPILE_UNCACHED": [True, False], "DEVICE_LIST": [True, False]}


@pytest.fixture(autouse=True)
def unprobed(monkeypatch, tmp_path):
    """As in a new process."""
    for seam in SEAMS:
        monkeypatch.setattr(seam, "_is_probed", False)
        monkeypatch.setattr(seam, "_fault", None)
    monkeypatch.setattr(fallback, "_told", set())
    monkeypatch.setattr(hook, "_installed", None)
    monkeypatch.setattr(hook, "_has_been_called", False)
    monkeypatch.setattr(compiler, "compile_or_get_cached", unhooked())
    monkeypatch.setattr(sources, "_STARTED", float("inf"))
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    monkeypatch.setenv("HLOTOOL_CACHE_DIR", str(tmp_path / "cache"))


def unhooked():
    function = compiler.compile_or_get_cached
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    return function


def move(monkeypatch, name):
    monkeypatch.setattr(private, name, replace(getattr(private, name), name="moved"))


def cube():
    return placed(noise((48, 18, 30)), grid(3, 1))


def use_everything():
    """The second function starts warm."""
    for options in ({"version": "1"}, {"version": "1"}, {"verify": True}):
        function = hlotool.jit(work, **options)
        assert_close([function(X), function(X), function.lower(X).compile()(X)], [np.fft.ifft2(X)] * 3)
    with hlotool.enable():
        assert_close(jax.jit(functools.partial(jnp.fft.fftn))(cube()), np.fft.fftn(cube()))


def caught_by(action):
    with warnings.catch_warnings(record=True, action="always") as caught:
        action()
    return [str(each.message) for each in caught if each.category is hlotool.FallbackWarning]


def assert_one_names_the_version(messages, *words):
    assert len(messages) == 1, messages
    assert all(word in messages[0] for word in (f"jax {jax.__version__}", *words))


def test_there_are_at_most_16_names():
    assert len(NAMES) <= 16


def test_no_other_module_imports_private_jax():
    for path in Path(hlotool.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in (".".join(filter(None, [getattr(node, "module", ""), x.name])) for x in node.names):
                    assert not re.match(r"jax(lib)?\.(.*\.)?_|jaxlib\.xla_client", name), f"{path} imports {name}"


def test_intact_seams_say_nothing():
    assert caught_by(use_everything) == []


def test_probes_do_not_see_the_callers_modes_and_meshes():
    abstract = jax.sharding.AbstractMesh((2,), ("x",), (jax.sharding.AxisType.Explicit,))
    with jax.disable_jit(), jax.no_tracing(), jax.debug_nans(), jax.sharding.use_abstract_mesh(abstract):
        assert [seam.fault for seam in SEAMS] == [None] * len(SEAMS)


def test_a_ticket_that_jax_did_not_keep_does_not_reach_xla(lenient):
    def use():
        assert hook.is_ready() and jax.jit(lambda x: -x, compiler_options={"hlotool": "lost"})(1) == -1

    assert_one_names_the_version(caught_by(use))


@pytest.mark.parametrize("name", WITH_FALLBACK)
def test_a_moved_name_loses_only_what_needs_it_and_raises_if_strict(name, monkeypatch, lenient):
    move(monkeypatch, name)
    assert_one_names_the_version(caught_by(use_everything))
    local = hlotool.counts(hlotool.jit(work).lower(X).compile())
    spread = hlotool.counts(hlotool.jit(jnp.fft.fftn).lower(cube()).compile())
    assert [local.ffts == 1, spread.collectives["all-gather"] == 0] == KEEPS.get(name, [True, True])
    monkeypatch.setenv("HLOTOOL_STRICT", "1")
    with pytest.raises(hlotool.HlotoolError, match=rf"jax {jax.__version__}.*HLOTOOL_STRICT"):
        use_everything()


def test_a_compile_function_with_other_parameters(monkeypatch, lenient, rewrites):
    real = compiler.compile_or_get_cached
    monkeypatch.setattr(
        compiler, "compile_or_get_cached", lambda backend, program, *rest: real(backend, program, *rest)
    )
    assert_one_names_the_version(caught_by(use_everything), "takes no compile_options, computation")
    assert not rewrites


@pytest.mark.parametrize("way", ["decorator", "enable"])
def test_a_compile_function_that_jax_no_longer_calls(way, monkeypatch, lenient, rewrites):
    def use():
        if way == "decorator":
            assert_close(hlotool.jit(work).lower(X).compile()(X), hlotool.jit(work)(X))
        else:
            with hlotool.enable():
                assert_close(jax.jit(lambda x: work(x))(X), np.fft.ifft2(X))

    monkeypatch.setattr(pxla, "compiler", types.SimpleNamespace(**vars(compiler)))
    assert_one_names_the_version(caught_by(use), "without calling")
    assert not rewrites


def test_others_may_patch_the_compile_function_and_undo_that(monkeypatch, rewrites):
    real = compiler.compile_or_get_cached
    hlotool.jit(work, cache=False)(X)
    hooked = compiler.compile_or_get_cached
    for patch in (lambda *args: hooked(*args), functools.wraps(hooked)(lambda *args: hooked(*args)), real):
        monkeypatch.setattr(compiler, "compile_or_get_cached", patch)
        hlotool.jit(work, cache=False)(X)
    assert rewrites == [True] * 4


def test_a_change_that_no_probe_sees(monkeypatch, lenient):
    monkeypatch.setattr(executable, "Fingerprint", None)
    assert_one_names_the_version(caught_by(lambda: [hlotool.jit(work)(X[:rows]) for rows in (20, 30)]), "TypeError")
    monkeypatch.setenv("HLOTOOL_STRICT", "1")
    with pytest.raises(hlotool.HlotoolError, match="TypeError"):
        hlotool.jit(work)(X)


def test_a_jax_under_which_hlotool_cannot_be_imported(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import sys, warnings, jax\n"
        "sys.modules['jax.extend'] = None\n"
        "import hlotool\n"
        "with warnings.catch_warnings(record=True, action='always') as caught, hlotool.enable():\n"
        "    assert hlotool.jit(exact=True, static_argnums=1)(lambda x, n: x * len(n))(2, 'abc') == 6\n"
        "print(__import__('json').dumps([str(each.message) for each in caught]))\n"
    )
    assert_one_names_the_version(json.loads(processes.run(script, cache=tmp_path, HLOTOOL_STRICT="0")), "jax.extend")


HOST = """
    from dataclasses import replace
    from hlotool.xla.internals import private
    private.JOB_STATE = replace(private.JOB_STATE, name="moved")
    x = jax.make_array_from_callback((64, 64, 64), rows, lambda index: np.ones((64, 64, 64), "F")[index])
    with warnings.catch_warnings(record=True, action="always") as caught, hlotool.enable(kernels=False):
        gathers = jax.jit(jnp.fft.fftn).lower(x).compile().as_text().count(" all-gather(")
        ffts = hlotool.counts(jax.jit(by_axis).lower(np.ones((242, 200), "F")).compile()).ffts
    print(json.dumps([gathers, ffts, [str(each.message) for each in caught]]))
"""


def test_without_the_job_state_only_programs_that_span_hosts_stay_as_written(tmp_path):
    script = processes.write_host_script(tmp_path / "host.py", HOST)
    for gathers, ffts, messages in processes.job(script, [tmp_path] * 2, HLOTOOL_STRICT="0"):
        assert (gathers, ffts) == (1, 1)
        assert_one_names_the_version(messages, "span hosts")


def test_commands_name_the_seam_that_they_lack(monkeypatch, hlotool_cli):
    Path("model.hlo").write_text("HloModule m\nENTRY e {\n  ROOT x = f32[4] parameter(0)\n}\n")
    Path("model.mlir").write_text(NEGATE)
    move(monkeypatch, "HLO_BINDINGS")
    assert_refused(hlotool_cli("optimize", "model.hlo"), f"jax {jax.__version__}", "hlotool doctor")
    assert hlotool_cli("optimize", "model.mlir", "--no-cache").code == 0
    ran = hlotool_cli("doctor")
    assert ran.code == 3 and re.search(r"BROKEN  reading HLO: .* is gone.*\n.*pip install", ran.out)
