"""What only a process of its own can show."""

import os
import signal
import subprocess
import sys

import pytest
from cli_support import hlotool_cli, round_trip_lowered  # noqa: F401

import hlotool

COMMAND = [sys.executable, "-m", "hlotool"]
PLAIN = {
    name: value for name, value in os.environ.items() if name not in ("TF_CPP_MIN_LOG_LEVEL", "JAX_NUM_CPU_DEVICES")
}


def python(script, **options):
    return subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


@pytest.mark.parametrize("command", [[], ["optimize"], ["diff"], ["verify"]])
def test_help_has_examples(hlotool_cli, command):
    assert f"Examples:\n    hlotool {command[0] if command else ''}" in hlotool_cli(*command, "--help").out


def test_version(hlotool_cli):
    assert hlotool_cli("--version").out == f"hlotool {hlotool.__version__}\n"


def test_help_imports_nothing_slow():
    ran = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"jax", "jaxlib", "numpy", "jinja2"}


def test_a_pipe_gets_plain_text_and_no_logs(tmp_path):
    (tmp_path / "model.mlir").write_text(round_trip_lowered().as_text())
    environment = {**PLAIN, "PYTHONIOENCODING": "ascii"}
    command = [*COMMAND, "optimize", "model.mlir", "--target", "cpu"]
    ran = subprocess.run(command, capture_output=True, cwd=tmp_path, env=environment)
    assert (ran.returncode, ran.stderr) == (0, b"")
    assert ran.stdout.startswith(b"Rewritten")
    assert b"\x1b" not in ran.stdout


@pytest.mark.parametrize(("no_color", "is_red"), [("", True), ("1", False)])
def test_no_color_is_respected_on_a_terminal(hlotool_cli, monkeypatch, tmp_path, no_color, is_red):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": no_color}.items():
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name, raising=False)
    for name in ("abs", "negate"):
        (tmp_path / name).write_text(
            f"HloModule m, is_scheduled=true\nENTRY e {{\n x = f32[] parameter(0)\n ROOT y = f32[] {name}(x)\n}}\n"
        )
    assert ("\x1b[31m" in hlotool_cli("diff", "abs", "negate").out) == is_red


def test_xlas_last_words_get_past_the_filter():
    script = r"""
import os
from hlotool.cli import noise
with noise.filtered():
    os.write(2, b"I0000 00:00:1.5 7 stub.cc:31] chatter\nF0000 00:00:1.5 7 shape.cc:9] Check failed\n")
    os._exit(134)
"""
    assert python(script, env=PLAIN).communicate()[1] == b"F0000 00:00:1.5 7 shape.cc:9] Check failed\n"


@pytest.mark.parametrize("work", ["time.sleep(200)", "hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)"])
def test_ctrl_c_exits_quietly_even_inside_native_code(work):
    script = f"""
import hashlib, signal, threading, time
from hlotool.cli import interrupts
signal.signal(signal.SIGINT, signal.default_int_handler)
with interrupts.exiting_cleanly():
    threading.Timer(0.2, print, ["ready"], dict(flush=True)).start()
    {work}
"""
    with python(script) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 130)
        finally:
            process.kill()
