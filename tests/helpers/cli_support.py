"""Runs the command line in this process, and makes small programs for it."""

import json
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import pytest
from support import exchange, grid, shaped, sharded

from hlotool import cli


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def hlotool_cli(capfd, tmp_path, monkeypatch):
    """Runs in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")  # the commands set it, which must not outlast the test

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as exit_:
            cli.run([str(argument) for argument in arguments])
        return Ran(exit_.value.code or 0, *capfd.readouterr())

    return run


def assert_refused(ran, *words):
    assert ran.code == 1, ran
    assert ran.err.startswith("error: ")
    assert len(ran.err.splitlines()) <= 2, ran.err
    for word in words:
        assert word in ran.err


def round_trip(x):
    return exchange(jnp.sin(exchange(x, "z", 2, 0)), "z", 0, 2)


def round_trip_function(mesh=None):
    """Its two exchanges cancel."""
    mesh = mesh or grid()
    return jax.jit(sharded(round_trip, mesh)), shaped((24, 20, 36), "float32", mesh)


def round_trip_lowered():
    function, argument = round_trip_function()
    return function.lower(argument)


def function_text(body, name="main", type_="tensor<4xf32>"):
    """`body` reads %x and makes %y. T stands for the type."""
    return f"func.func @{name}(%x: T) -> T {{\n{body}\nreturn %y : T\n}}\n".replace("T", type_)


NEGATE = function_text("%y = stablehlo.negate %x : T")
