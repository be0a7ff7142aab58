"""A distributed inverse 3-D FFT, made faster by changing only the decorator.

python examples/pencil_ifft.py                                   checks and times it on 8 virtual CPU devices
python examples/pencil_ifft.py --save examples/pencil_ifft.mlir  saves it at 2048³, for `hlotool optimize`
"""

import argparse
import statistics
import sys
import timeit
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

import hlotool

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 8)

MESH = Mesh(np.reshape(jax.devices(), (4, 2)), ("rows", "columns"))
PENCILS = P("rows", "columns")
SAVED_EDGE = 2048


@jax.shard_map(mesh=MESH, in_specs=PENCILS, out_specs=PENCILS)
def pencil_ifft(block):
    """Each exchange makes one more axis whole. The result's axes are (z, x, y)."""
    block = jnp.fft.ifft(block)
    for peers in ("rows", "columns"):
        block = jax.lax.all_to_all(block, peers, split_axis=2, concat_axis=0, tiled=True)
        block = jnp.fft.ifft(jnp.moveaxis(block, 0, -1))
    return block


def compare(edge):
    parts = np.random.default_rng(0).standard_normal((edge, edge, 2 * edge), np.float32)
    modes = jax.device_put(parts.view(np.complex64), NamedSharding(MESH, PENCILS))
    functions = {"jax.jit": jax.jit(pencil_ifft), "hlotool.jit": hlotool.jit(pencil_ifft)}

    expected, actual = (np.asarray(function(modes)) for function in functions.values())
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    print(f"{edge}³ on 4×2 devices: relative difference from jax.jit {error:.1e}")
    if not error < 1e-5:
        sys.exit("hlotool.jit and jax.jit disagree")

    for name, function in functions.items():
        seconds = timeit.repeat(lambda run=function: run(modes).block_until_ready(), number=1, repeat=5)
        print(f"{name:12} {statistics.median(seconds) * 1e3:6.1f} ms")


def save(path):
    """Lowering needs only a shape, so the 64 GiB array never exists."""
    shape = jax.ShapeDtypeStruct((SAVED_EDGE,) * 3, np.complex64, sharding=NamedSharding(MESH, PENCILS))
    path.write_text(jax.jit(pencil_ifft).lower(shape).as_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=192, help="the grid's edge, a multiple of 4")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write StableHLO in place of running")
    arguments = parser.parse_args()
    if arguments.size < 4 or arguments.size % 4:
        parser.error("--size must be a positive multiple of 4")
    if arguments.save:
        save(arguments.save)
    else:
        compare(arguments.size)
