"""Counts from XLA's real GPU compiler, which needs no GPU."""

import jax.numpy as jnp
import pytest
from jax import lax
from jax.numpy.fft import fft2, fftn, fftshift, ifft, ifftn, irfft2, rfft2
from support import P, grid, optimized, shaped

CUBE = (240, 360, 500)


def fourier_layer(x):
    return irfft2(jnp.sin(rfft2(x)[:, :12, :14]), CUBE[1:])


@pytest.mark.parametrize(
    ("rewrite", "program", "dtypes", "share"),
    [
        ("merge FFTs", lambda x: ifft(ifft(ifft(x, axis=0), axis=1)), ["complex64"], 0.45),
        ("real FFTs", lambda x, k: ifftn(fftn(x) * k).real, ["float32", "float32"], 0.49),
        ("prune", fourier_layer, ["float32"], 0.8),
        ("fold into copies", lambda x, k: fftshift(fft2(x * k), (1, 2)), ["complex64", "float32"], 0.8),
        ("unroll", lambda x: lax.fori_loop(0, 8, lambda _, r: (r + x / r) / 2, x), ["float32"], 0.1),
    ],
)
def test_memory_traffic_falls(h100s, rewrite, program, dtypes, share):
    outcome = optimized(program, *(shaped(CUBE, dtype, grid(1, 1, h100s), P()) for dtype in dtypes))
    assert outcome.chosen.log.has(rewrite)
    assert outcome.chosen.traffic.memory <= share * outcome.original.traffic.memory


def test_real_data_cuts_the_wire_bytes_of_automatically_sharded_transforms(h100s):
    def wire(dtype):
        mesh = grid(4, 2, h100s)
        outcome = optimized(
            lambda x, k: ifftn(fftn(x) * k).real, shaped(CUBE, dtype, mesh), shaped(CUBE, "float32", mesh)
        )
        return outcome.chosen.traffic.wire

    assert wire("float32") < 0.8 * wire("complex64")
