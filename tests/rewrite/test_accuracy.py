"""On data of a wide range, a rewrite that reorders arithmetic stays within 10 times the error of jax.jit."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import noise, plan_with, respelling

from hlotool.ir.emit import emit
from hlotool.ir.lift import lift
from hlotool.rewrite.common.log import Log
from hlotool.rewrite.passes import apply_plan
from hlotool.xla.compiling.lowered import LoweredCompiler

SHAPE = (256, 384)
KY, KX = (np.fft.fftfreq(n, 1 / n).astype("float32") for n in SHAPE)
KY = KY[:, None]
K2 = KX**2 + KY**2
PLAN = plan_with(simplify=True, scales_inverse_fft=True, smallest_fused_sum=1 << 18, reads_edge_bins=True)

SMALL = noise(SHAPE, "float32") / 1000
DATA = {
    "a large mean": (np.full(SHAPE, 101325, "float32"), SMALL),
    "a steep spectrum": (np.fft.ifft2(np.fft.fft2(SMALL) * 1e9 / (1 + K2) ** 3).real.astype("float32"), SMALL),
}


def derivatives(xp, a, b):
    field, rows = a + 1j * b, xp.arange(SHAPE[0], dtype="float32")[:, None]
    return [xp.fft.fft(field), xp.fft.fft(field * rows)]


# Each with the rewrite that it must meet, if any.
PROGRAMS = {
    "a sum of spectra": (None, lambda xp, a, b: xp.fft.ifft2(1j * KY * (xp.fft.fft2(a) + xp.fft.fft2(b))).real),
    "the same, reversed": (None, lambda xp, a, b: xp.fft.fft2(1j * KY * (xp.fft.ifft2(a) + xp.fft.ifft2(b))).real),
    "the same, real": (None, lambda xp, a, b: xp.fft.irfft2(KY * (xp.fft.rfft2(a) - xp.fft.rfft2(b)) * 1j)),
    "a divergence": (
        "linearity",
        lambda xp, a, b: xp.fft.ifft2(1j * KY * xp.fft.fft2(a + 0j)) + xp.fft.ifft2(1j * KX * xp.fft.fft2(b + 0j)),
    ),
    "a Laplacian": ("real FFTs", lambda xp, a, b: xp.fft.ifft2(K2 * xp.fft.fft2(a + b)).real),
    "axis by axis": ("merge FFTs", lambda xp, a, b: K2 * xp.fft.fft(xp.fft.fft(a + 1j * b, axis=0), axis=1)),
    "siblings": ("shared stages", derivatives),
    "there and back": ("cancel FFTs", lambda xp, a, b: K2 * xp.fft.fft2(xp.fft.ifft2(K2 * xp.fft.fft2(a + 1j * b)))),
    "a shift": ("fold into copies", lambda xp, a, b: xp.fft.fftshift(xp.fft.fft2(a * (1 + 1j * b)))),
    "an energy": ("fuse sum", lambda xp, a, b: ((a + 1j * b) * (a - 2j * b)).sum()),
    "a few modes": ("DFT as product", lambda xp, a, b: KX[:6] * (xp.fft.rfft(a)[:, :6] + xp.fft.rfft(b)[:, :6])),
    "a few complex modes": ("DFT as product", lambda xp, a, b: xp.fft.ifft(a + 1j * b)[:, 1:6]),
    "a convolution": ("fast length", lambda xp, a, b: xp.fft.irfft(xp.fft.rfft(a, 802) * xp.fft.rfft(b, 802))),
    "its valid part": (
        "needed length",
        lambda xp, a, b: xp.fft.irfft(xp.fft.rfft(a, 600) * xp.fft.rfft(b[:, :200], 600))[:, 199:384],
    ),
    "a short filter": (
        "overlap-save",
        lambda xp, a, b: xp.fft.irfft(xp.fft.rfft(a.ravel(), 98400) * xp.fft.rfft(b[0, :90], 98400)),
    ),
    "an intensity": ("squared modulus", lambda xp, a, b: xp.abs(a + 1j * b) ** 2),
}
RESPELLINGS = ("DFT as product", "fast length", "needed length", "squared modulus")


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_error_is_of_the_order_of_jax_jits(name, data):
    (rewrite, program), arguments = PROGRAMS[name], DATA[data]
    truth = np.array(program(np, *(x.astype(float) for x in arguments)))
    compiler, log = LoweredCompiler(jax.jit(lambda a, b: program(jnp, a, b)).lower(*arguments)), Log()
    with compiler.module.context:
        plan = respelling() if rewrite in RESPELLINGS else PLAN
        if rewrite == "overlap-save":
            plan = respelling(rewrite, smallest_kernel_bytes=1)
        module = emit(apply_plan(lift(compiler.module), plan, log), compiler.module)
    stock, ours = (np.abs(np.array(compiler.compile(m)(*arguments)) - truth).max() for m in (compiler.module, module))
    assert rewrite is None or log.has(rewrite)
    assert ours <= 10 * max(stock, np.finfo("float32").eps * np.abs(truth).max())
