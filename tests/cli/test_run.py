"""`hlotool run` against `python`, and the report of a whole run."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import jax.numpy as jnp
import processes
import pytest
from cli_support import assert_refused, hlotool_cli  # noqa: F401
from report_support import X, three_programs

import hlotool
from hlotool.xla.compiling import meter

RUN = ["-m", "hlotool", "run"]

CURIOUS = """
    import atexit, os, signal, sys
    atexit.register(lambda: print(sys.modules["__main__"].__dict__.get("MARK")))
    MARK = "still the main module"
    print(sys.argv, sys.path, __name__, __package__, globals().get("__file__"), sys.stdin.read(), "jax" in sys.modules)
    print([signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)], signal.set_wakeup_fd(-1))
    os.write(2, b"I0000 00:00:1.0 1 xla.cc:1] a line that other commands would filter\\n")
    exec(sys.argv[-1])
"""
ENDINGS = {
    "return": "pass",
    "exit code": "sys.exit(7)",
    "exception": "1 / 0",
    "interrupt": "raise KeyboardInterrupt",
    "signal": "os.kill(os.getpid(), signal.SIGTERM)",
}


def python(*words, folder, **environment):
    ran = subprocess.run(
        [sys.executable, *words], cwd=folder, env={**os.environ, **environment}, input=b"piped", capture_output=True
    )
    return ran.returncode, ran.stdout.decode(), ran.stderr.decode()


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(text))


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_script_ends_as_under_python(ending, tmp_path):
    write(tmp_path / "a folder" / "script.py", CURIOUS)
    words = ["a folder/script.py", "--report", "--help", "--", "-m", "", "é", ENDINGS[ending]]
    assert python(*RUN, *words, folder=tmp_path) == python(*words, folder=tmp_path)


@pytest.mark.parametrize(
    "words", [["-m", "package"], ["-mpackage"], ["-m", "missing"], ["package"], ["missing.py"], ["-c", "print(1)"]]
)
def test_modules_folders_and_mistakes_are_as_under_python(words, tmp_path):
    write(tmp_path / "package" / "__main__.py", CURIOUS)
    words = [*words, "--exact", "pass"]
    assert python(*RUN, "--no-cache", *words, folder=tmp_path) == python(*words, folder=tmp_path)


def test_a_script_without_jax_gets_an_empty_report(tmp_path):
    assert python(*RUN, "--report", "out.html", "-c", "pass", folder=tmp_path) == (0, "", "")
    assert "No program was compiled" in (tmp_path / "out.html").read_text()


def test_the_users_own_sitecustomize_still_runs(tmp_path):
    write(tmp_path / "site" / "sitecustomize.py", "MARK = 'theirs'")
    words = ["-c", "import sys; print(sys.modules['sitecustomize'].MARK)"]
    assert python(*RUN, *words, folder=tmp_path, PYTHONPATH=str(tmp_path / "site")) == (0, "theirs\n", "")


SOLVER = """
    import os, subprocess, sys
    os.environ.update(JAX_ENABLE_X64="1", JAX_NUM_CPU_DEVICES="3")
    import jax, jax.numpy as jnp, numpy as np
    jax.config.update("jax_num_cpu_devices", 4)  # this raises once a backend has started
    rows = jax.NamedSharding(jax.sharding.Mesh(np.array(jax.devices("cpu")), "z"), jax.P("z"))
    data = np.random.default_rng(0).random((24, 20, 36)) + 0j
    np.testing.assert_allclose(jnp.fft.fftn(jax.device_put(data, rows)), np.fft.fftn(data), atol=1e-9)
    os.chdir("/")
    jnp.tanh(np.ones(3))
    if sys.argv[1:]:
        subprocess.run([sys.executable, __file__], check=True)
        os.kill(os.getpid(), 9)
"""


@pytest.mark.slow
def test_a_script_sets_its_flags_first_and_a_killed_one_and_its_child_leave_reports(tmp_path):
    write(tmp_path / "solver.py", SOLVER)
    code, _, errors = python(*RUN, "--report", "out.json", "solver.py", "parent", folder=tmp_path)
    assert code == -signal.SIGKILL and "Traceback" not in errors, errors
    (of_child,) = tmp_path.glob("out.*.json")
    parent, child = (json.loads(path.read_text())["programs"] for path in (tmp_path / "out.json", of_child))
    assert [(each["name"], each["status"]) for each in child] == [("fft", "rewritten"), ("tanh", "skipped")]
    assert parent[0]["arguments"] == "c128[24,20,36]" and parent[0]["source"] == f"{tmp_path / 'solver.py'}:8"
    assert parent[0]["report"]["figures"]["all-gather"]["after"] == 0


HOST = """
    data = np.random.default_rng(0).random((32, 24, 48)).astype("F")
    x = jax.make_array_from_callback(data.shape, rows, lambda index: data[index])
    if process == 1:  # left alone, this host would keep the original, and deadlock against the other's exchanges
        from hlotool.driver import cost
        cost.why_it_loses = lambda *candidates: "this host disagrees"
        import time; time.sleep(2)
    function = jax.jit(jnp.fft.fftn, out_shardings=rows)
    for shard in function(x).addressable_shards:
        np.testing.assert_allclose(shard.data, np.fft.fftn(data)[shard.index], atol=1e-2)
    print(json.dumps(hlotool.counts(function.lower(x).compile()).collectives))
"""


@pytest.mark.slow
def test_two_hosts_use_one_plan(tmp_path):
    script = processes.write_host_script(tmp_path / "host.py", HOST)
    launcher = [*RUN, "--report", str(tmp_path / "report.html")]
    first, second = processes.job(script, [tmp_path / "a", tmp_path / "b"], launcher=launcher)
    assert first == second
    assert "Programs of this run" in (tmp_path / "report.html").read_text()


def test_mistakes_are_refused_before_the_script_starts(hlotool_cli, monkeypatch):
    monkeypatch.delattr(os, "execve")
    Path("bad.toml").write_text("format = ")
    assert_refused(hlotool_cli("run", "--report", "out.txt", "s.py"), ".html")
    assert_refused(hlotool_cli("run", "--report", "no/out.html", "s.py"), "does not exist")
    assert_refused(hlotool_cli("run", "--tactics", "missing.toml", "s.py"), "cannot read")
    assert_refused(hlotool_cli("run", "--tune", "--tactics", "bad.toml", "s.py"), "not valid TOML")
    assert_refused(hlotool_cli("run", "--strict-tactics", "s.py"), "needs a tactic file")
    assert [hlotool_cli("run", *words).code for words in ([], ["--reprot", "a.html", "s.py"], ["-I", "s.py"])] == [
        2
    ] * 3


def test_a_report_says_what_became_of_each_program_and_the_same_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    monkeypatch.setenv("HLOTOOL_CACHE_DIR", str(tmp_path / "cache"))
    reports, compiles = [], []
    for name in (None, "first.json", "second.json"):
        with hlotool.enable(kernels=False, report=name and tmp_path / name), meter.compilations() as seconds:
            three_programs()
        compiles.append(len(seconds))
        reports += [json.loads((tmp_path / name).read_text())] if name else []
    untimed = dict.fromkeys(["compile_seconds", "over_run"])
    first, second = ([{**each, **untimed} for each in report["programs"]] for report in reports)
    assert first == second and reports[0]["run_schema"] == 1 and compiles[2] == 1
    assert [each["status"] for each in first] == ["rewritten", "unchanged", "skipped"]
    assert first[0]["report"]["fired"][0]["subject"] == "merge FFTs"
    assert first[0]["report"]["figures"]["ffts"] == {"before": 2, "after": 1, "unit": "count", "basis": "counted"}
    assert "no rewrite applies" in first[1]["verdict"] and "less than 256 KiB" in first[2]["verdict"]


def test_each_report_lists_a_function_that_ran_under_an_earlier_one(tmp_path):
    for name in ("first.json", "second.json"):
        with hlotool.enable(report=tmp_path / name):
            jnp.tanh(X)
        assert len(json.loads((tmp_path / name).read_text())["programs"]) == 1


def test_a_forked_worker_leaves_a_report(tmp_path):
    script = "import os\nif os.fork() == 0:\n import jax\n jax.numpy.tanh(1.0)\n os._exit(0)\nos.wait()"
    assert python(*RUN, "--report", "out.md", "-c", script, folder=tmp_path)[0] == 0
    (of_worker,) = tmp_path.glob("out.*.md")
    assert "tanh" in of_worker.read_text() and "tanh" not in (tmp_path / "out.md").read_text()


def test_a_report_as_markdown(tmp_path):
    with hlotool.enable(report=tmp_path / "report.md"):
        three_programs()
    text = (tmp_path / "report.md").read_text()
    assert all(words in text for words in ("1 of 3 programs was rewritten", "## Not tried", "merge FFTs"))
    assert "<b>" not in text


def test_a_report_that_cannot_be_written_stops_nothing(tmp_path):
    (folder := tmp_path / "gone").mkdir()
    with pytest.warns(RuntimeWarning, match="cannot write") as caught, hlotool.enable(report=folder / "report.html"):
        folder.rmdir()
        three_programs()
    assert len(caught) == 1
