"""Tunes a program with two identical transforms, pins another tactic for one of them, and rebuilds."""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
import numpy as np

import hlotool


def transform(x):
    return jnp.fft.ifft(jnp.fft.ifft(x, axis=0), axis=1)


def both(a, b):
    return transform(a), transform(b)


def ffts(tactics):
    """The lengths of the FFTs that a build from the file runs."""
    compiled = hlotool.jit(both, tactics=tactics, strict_tactics=True, cache=False).lower(a, b).compile()
    for actual, expected in zip(compiled(a, b), jax.jit(both)(a, b), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
    return Counter(re.findall(r"fft_length=\{(.*?)\}", compiled.as_text()))


def command(*args):
    subprocess.run([sys.executable, "-m", "hlotool", "tactics", *map(str, args)], check=True)


a, b = np.random.default_rng(0).standard_normal((2, 384, 320)).astype("complex64")

with tempfile.TemporaryDirectory() as folder:
    tactics = Path(folder, "both.tactics.toml")
    # Generated kernels would replace the FFTs, merged or not.
    hlotool.jit(both, tune=True, tune_budget=2, tactics=tactics, cache=False, kernels=False)(a, b)
    (program,) = tomllib.loads(tactics.read_text())["programs"].values()
    first, second = (key for key in program["sites"] if key.startswith("merge-ffts"))

    # Timings differ between machines, so start from a known state.
    for site, tactic in (("program", "rewrite"), (first, "merge"), (second, "merge")):
        command("set", tactics, site, tactic)
    before = ffts(tactics)

    command("set", tactics, second, "none")
    after = ffts(tactics)
    command("show", tactics)

print("FFT lengths with both merged:", dict(before))
print("with the second left alone:  ", dict(after))
if (before.total(), after.total()) != (2, 3):
    sys.exit("more than the pinned site changed")
