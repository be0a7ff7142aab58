"""Small reports, and programs to report on."""

from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
from cli_support import round_trip_lowered
from jit_support import work
from support import noise

import hlotool
from hlotool.driver import pipeline
from hlotool.report import making
from hlotool.settings import Settings
from hlotool.xla.compiling.lowered import LoweredCompiler

X = noise((240, 200))


def optimize(lowered):
    compiler = LoweredCompiler(lowered)
    return pipeline.optimize(compiler.module, compiler, Settings()), compiler


@cache
def _round_trip():
    return optimize(round_trip_lowered())


def report_of(name="step", **changes):
    outcome, compiler = _round_trip()
    return making.of_outcome(replace(outcome, **changes), name, compiler, Settings())


def three_programs():
    def hostile(x):
        return work(x)

    hostile.__name__ = "<b>&_bold"
    jax.jit(hostile)(X)
    hlotool.jit(lambda x: x + 1)(X)
    jax.jit(lambda x: jnp.fft.fft(x))(X[:4])
