"""`optimize` with the cache and a tactic file, and `tune`."""

import jax
import pytest
from programs import pencils
from support import grid, shaped, sharded
from typer.testing import CliRunner

import hlotool
from hlotool.cli import app
from hlotool.rewrite import passes
from hlotool.rewrite.memory.blocked_unpack import block_unpacks
from hlotool.tune.tactic_file import TacticFile
from hlotool.xla.compiling.compiler import ModuleCompiler
from hlotool.xla.execution.trial import Trial

SHAPE = (48, 60, 72)


def command(*args):
    result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def model(tmp_path, small_cache):
    lowered = jax.jit(sharded(pencils, grid())).lower(shaped(SHAPE, "complex64", grid()))
    (tmp_path / "model.mlir").write_text(lowered.as_text())
    return tmp_path / "model.mlir"


def test_a_second_run_compiles_nothing_and_says_the_same(model, tmp_path, monkeypatch):
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    arguments = ("optimize", model, "--target", "cpu", "--cache-dir", tmp_path / "cache")
    said, written = command(*arguments), model.with_suffix(".opt.mlir").read_bytes()
    model.with_suffix(".opt.mlir").unlink()
    with monkeypatch.context() as patch:
        patch.delattr(ModuleCompiler, "compile")
        assert command(*arguments) == said and "tiling" in said
        with pytest.raises(AttributeError):
            command(*arguments, "--no-cache")
    assert model.with_suffix(".opt.mlir").read_bytes() == written
    moved = model.rename(tmp_path / "moved.mlir")
    assert "model.mlir" not in command("optimize", moved, *arguments[2:])


def test_a_tuned_file_serves_the_command_and_the_decorator(model, tmp_path, monkeypatch):
    # Whether it has a site depends on the tiles, which timing chooses.
    monkeypatch.setattr(passes, "PER_DEVICE", [step for step in passes.PER_DEVICE if step is not block_unpacks])
    tactics = model.with_suffix(".tactics.toml")
    assert "timed" in command("tune", model, "--target", "cpu", "--budget", 1)
    (record,) = TacticFile.load(tactics).records().values()
    site = next(key for key in record.sites if key.startswith("tiling"))
    command("tactics", "set", tactics, "program", "rewrite")
    command("tactics", "set", tactics, site, record.sites[site].choices[-1])
    content = tactics.read_text()
    monkeypatch.delattr(Trial, "_run")
    assert "left as it is" in command("tune", model, "--target", "cpu") and tactics.read_text() == content

    outputs = [tmp_path / name for name in ("a.mlir", "b.mlir")]
    for output in outputs:
        command("optimize", model, "--target", "cpu", "--tactics", tactics, "--strict-tactics", "-o", output)
    assert outputs[0].read_bytes() == outputs[1].read_bytes() and "stablehlo.while" in outputs[0].read_text()
    function = hlotool.jit(sharded(pencils, grid()), tactics=tactics, strict_tactics=True)
    assert " while(" in function.lower(shaped(SHAPE, "complex64", grid())).compile().as_text()
