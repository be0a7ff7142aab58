"""`report(profile=True)`: where the time goes."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jit_support import QUICKLY, X, work
from support import grid, noise, placed, sharded

import hlotool
from hlotool.report.profiling import lines_of
from hlotool.xla.execution.profiler import Span, shared_out

LIBRARY = {"jnp": jnp}
SOLVE = "def solve(x):\n    x = jnp.fft.ifft(x, axis=0)\n    return jnp.fft.ifft(x, axis=1)"
exec(compile(SOLVE, "/env/site-packages/waves/solver.py", "exec"), LIBRARY)


def step(x):
    return LIBRARY["solve"](x)


def test_a_profile_names_the_librarys_lines_in_every_format_and_spares_donated_arguments():
    x = jnp.array(X)
    report = hlotool.jit(step, donate_argnums=0, **QUICKLY).report(x, profile=True)
    np.testing.assert_array_equal(x, X)

    document, caller = json.loads(report.to_json()), f"{__file__}:{step.__code__.co_firstlineno + 1}"
    profile = document["profile"]
    assert document["status"] == "rewritten" and min(profile["before"], profile["after"]) > 0
    ffts = {(line["source"], line["library"]) for line in profile["lines"] if "fft" in line["ops_before"]}
    assert ffts == {(caller, "waves/solver.py:2"), (caller, "waves/solver.py:3")}
    assert sum(line["after"] for line in profile["lines"] if line["library"]) > 0
    assert document["fired"][0]["source"] == caller and document["fired"][0]["library"].startswith("waves/")
    for text in (str(report), report.to_markdown(), report.to_html()):
        assert "Timed: " in text and "→ waves/solver.py:2" in text.partition("Where the time goes")[2]


def test_an_unchanged_program_on_several_devices_is_timed_once():
    function = hlotool.jit(sharded(jnp.sin, grid()), **QUICKLY)
    report = function.report(placed(noise((6, 12, 10)), grid()), profile=True)
    profile = json.loads(report.to_json())["profile"]
    assert profile["before"] == profile["after"] and profile["lines"][0]["before"] > 0
    assert "Where the time goes" in str(report) and " after " not in str(report)


def test_what_cannot_be_profiled_is_refused(tmp_path):
    function = hlotool.jit(jnp.sin, **QUICKLY)
    with pytest.raises(hlotool.HlotoolError, match="needs arrays"):
        function.report(jax.ShapeDtypeStruct((3,), "float32"), profile=True)
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(tmp_path, profiler_options=options), pytest.raises(hlotool.HlotoolError, match="running"):
        function.report(X, profile=True)
    assert list(tmp_path.rglob("*.xplane.pb"))
    with pytest.raises(hlotool.HlotoolError, match=r"side effects, a print .* at .*test_profile.py:\d+\. Leave"):
        hlotool.jit(lambda x: jax.debug.print("{}", x)).report(1.0, profile=True)


def lines_by_offset(function, *args):
    """The profile's rows, by their distance from the function's first line."""
    lines = json.loads(hlotool.jit(function, **QUICKLY).report(*args, profile=True).to_json())["profile"]["lines"]
    first = function.__code__.co_firstlineno
    return {int(line["source"].rpartition(":")[2]) - first: line for line in lines if line["source"]}


def test_equinoxs_checks_are_profiled_and_one_that_fails_is_quoted():
    equinox = pytest.importorskip("equinox")

    def checked(x):
        x = equinox.error_if(x, x[0, 0].real > 99, "too large")
        return jnp.fft.fft(x)

    assert "fft" in lines_by_offset(checked, X)[2]["ops_before"]
    with pytest.raises(hlotool.HlotoolError, match=r"failed to run: .*too large"):
        lines_by_offset(checked, X + 1000)


def test_a_loop_that_is_one_kernel_is_split_among_its_lines():
    def smoothed(x, window):
        def body(_, x):
            y = jnp.convolve(x, window, "same")
            return jnp.tanh(y)

        return jax.lax.fori_loop(0, 500, body, x)

    lines = lines_by_offset(smoothed, jnp.ones(32), jnp.ones(5))
    assert "convolution" in lines[2]["ops_before"] and "tanh" in lines[3]["ops_before"]
    assert lines[2]["basis"] == "estimated" and not any("call" in line["ops_before"] for line in lines.values())


def test_a_convolution_keeps_the_line_that_xla_drops():
    def filtered(x, window):
        y = jnp.convolve(x, window)
        return jnp.tanh(y)

    line = lines_by_offset(filtered, jnp.ones(4000), jnp.ones(31))[1]
    assert "convolution" in line["ops_before"] and line["basis"] == "timed"


def test_a_functions_own_keywords_keep_their_meaning():
    def named(x, profile=False):
        return work(x) if profile else x

    document = json.loads(hlotool.jit(named, static_argnames="profile", **QUICKLY).report(X, profile=True).to_json())
    assert (document["status"], document["profile"]) == ("rewritten", None)


def test_a_library_line_that_loses_its_caller_keeps_one_row():
    before = {"u.py:1 → a.py:5": {"fft": 4}, "u.py:1 → a.py:6": {"add": 1}, "u.py:2 → a.py:6": {"add": 2}}
    after = {"/site-packages/a.py:5": {"fft": 2}, "/site-packages/a.py:6": {"add": 1}}
    rows = [(line.source, line.before, line.after) for line in lines_of(before, after)]
    assert rows == [("u.py:1 → a.py:5", 4, 2), ("/site-packages/a.py:6", 3, 1)]


def test_time_is_shared_among_ops_that_overlap_and_a_loop_gets_the_rest():
    spans = [Span(0, 10, "while"), Span(1, 5, "fft"), Span(3, 7, "add"), Span(12, 13, "fft")]
    assert shared_out(spans, {"while"}) == {"while": 4, "fft": 4, "add": 3}
