"""Optimizing twice is as good as once, and the same input always gives the same bytes."""

import os
from pathlib import Path

import jax
import processes
import pytest
from cli_support import hlotool_cli  # noqa: F401
from jax import lax
from jax.numpy.fft import fft, fft2, fftn, fftshift, ifft2, ifftn, ifftshift
from programs import pencils
from support import assert_close, grid, noise, placed, shaped, sharded

from hlotool.driver.cost import TIE
from hlotool.files import compiling


def local(x, w):
    r = lax.fori_loop(0, 6, lambda _, r: (r + x.real / (2 + r * r)) / 2, x.imag)
    smooth = ifft2(ifftshift(fftshift(fft2(r), 1) * w[:1], 1)).real
    return smooth, (fft(x) - 2 * fft(w))[:9], [fft2(x * x * k[:, :1, :1]) for k in (x, w)]


PROGRAMS = {
    "pencils": lambda mesh: (sharded(lambda x, w: pencils(x) - pencils(w * w), mesh), mesh),
    "automatic": lambda mesh: (lambda x, w: ifftn(fftn(x.real) * w).real, mesh),
    "local": lambda mesh: (local, grid(1, 1, list(mesh.devices.flat))),
}
SHAPES = {"cpu": (36, 60, 42), "h100": (360, 600, 420)}


def write(name, target, devices):
    function, mesh = PROGRAMS[name](grid(devices=devices))
    argument = shaped(SHAPES[target], "complex64", mesh)
    path = Path(f"{name}.mlir")
    path.write_text(jax.jit(function).lower(argument, argument).as_text(debug_info=True))
    return path


def optimize(run, path, target):
    output = path.with_suffix(".opt.mlir")
    ran = run("optimize", path, "-o", output, "--target", target)
    assert ran.code == 0, ran.err
    return output


def compiled(path, target):
    return compiling.compile_original(*compiling.open_file(path, target))


@pytest.mark.parametrize(("name", "target"), [("automatic", "cpu"), ("local", "cpu"), ("pencils", "h100")])
def test_a_second_round_changes_neither_the_answer_nor_the_cost(name, target, hlotool_cli, request):
    path = write(name, target, request.getfixturevalue("h100s") if target == "h100" else None)
    once = optimize(hlotool_cli, path, target)
    original, first, second = (compiled(file, target) for file in (path, once, optimize(hlotool_cli, once, target)))
    assert first.cost < 0.9 * original.cost
    assert second.cost == pytest.approx(first.cost, rel=TIE)
    if target == "cpu":
        mesh = PROGRAMS[name](grid())[1]
        arguments = [placed(noise(SHAPES[target], seed=seed), mesh) for seed in range(2)]
        assert_close(second.executable(*arguments), first.executable(*arguments))


@pytest.mark.slow
def test_another_process_writes_the_same_bytes(hlotool_cli, tmp_path):
    paths = [write(name, "cpu", None) for name in ("pencils", "local")]
    script = processes.write_script(
        tmp_path / "again.py",
        """
        from hlotool import cli
        for path in sys.argv[1:]:
            try:
                cli.run(["optimize", path, "-o", path + ".again.mlir", "--target", "cpu"])
            except SystemExit as exit:
                assert not exit.code
        """,
    )
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    processes.run(script, *paths, cache=tmp_path / "cache", PYTHONHASHSEED=seed)
    for path in paths:
        assert optimize(hlotool_cli, path, "cpu").read_bytes() == Path(f"{path}.again.mlir").read_bytes()
