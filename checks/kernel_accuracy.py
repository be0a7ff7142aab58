"""Holds generated kernels to twice XLA's error, at every length and type: `python -m checks.kernel_accuracy`."""

import sys
from itertools import product

import jax
import numpy as np
from jax import lax

import hlotool
from hlotool.kernels import lengths
from hlotool.kernels.description import PREFIX

KINDS = ("FFT", "IFFT", "RFFT", "IRFFT")
LENGTHS = tuple(filter(lengths.supports, range(lengths.LONGEST + 1)))
MOST = 2.0
_POINTS = 1 << 14  # enough for an error to be a steady mean


def error_ratios(length: int, precision: type) -> dict[str, float]:
    """A kernel's error over XLA's, for each kind. Both are in the 2-norm, against NumPy in extended precision."""
    rng, rows = np.random.default_rng(length), _POINTS // length
    real, imaginary = rng.standard_normal((2, rows, length)).astype(precision)
    whole = real + 1j * imaginary
    inputs = {"FFT": whole, "IFFT": whole, "RFFT": real, "IRFFT": whole[:, : length // 2 + 1]}

    def transforms(arrays: dict[str, jax.Array]) -> dict[str, jax.Array]:
        return {kind: lax.fft(x, getattr(lax.FftType, kind), (length,)) for kind, x in arrays.items()}

    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        generated = hlotool.jit(transforms, kernels=True, cache=False).lower(inputs).compile()
        assert generated.as_text().count(f'custom_call_target="{PREFIX}') == len(KINDS)
        ours, theirs = generated(inputs), jax.jit(transforms)(inputs)
    ratios = {}
    for kind, x in inputs.items():
        exact = getattr(np.fft, kind.lower())(x.astype(np.result_type(x, np.longdouble)), length)
        error, allowed = (float(np.linalg.norm(np.asarray(each[kind]) - exact)) for each in (ours, theirs))
        ratios[kind] = error / allowed if error else 0
    return ratios


def main() -> int:
    found = []
    for length, precision in product(LENGTHS, (np.float32, np.float64)):
        ratios = error_ratios(length, precision)
        found += [(ratio, f"{kind} of {length} in {precision.__name__}") for kind, ratio in ratios.items()]
        jax.clear_caches()
    print(f"{len(found)} kernels. The median error is {np.median([ratio for ratio, _ in found]):.2f} times XLA's.")
    for ratio, name in sorted(found, reverse=True)[:5]:
        print(f"{ratio:.2f} {name}")
    return int(not all(ratio <= MOST for ratio, _ in found))


if __name__ == "__main__":
    sys.exit(main())
