"""Uses an installed hlotool in an empty folder: the decorator, then `optimize` and `run` with reports."""

import importlib
import pkgutil
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

import hlotool

assert Path(hlotool.__file__).is_relative_to(sys.prefix), f"{hlotool.__file__} is not the installed package"
warnings.simplefilter("error", hlotool.FallbackWarning)
jax.config.update("jax_num_cpu_devices", 2)
mesh = Mesh(np.array(jax.devices("cpu")), "rows")


@jax.shard_map(mesh=mesh, in_specs=P("rows"), out_specs=P("rows"))
def round_trip(block: jax.Array) -> jax.Array:
    """Its two exchanges cancel."""
    turned = jax.lax.all_to_all(block, "rows", 1, 0, tiled=True)
    return jax.lax.all_to_all(jnp.sin(turned), "rows", 0, 1, tiled=True)


values = np.random.default_rng(0).random((60, 50), np.float32)
x = jax.device_put(values, NamedSharding(mesh, P("rows")))
function = hlotool.jit(round_trip)
np.testing.assert_allclose(function(x), np.sin(values), atol=1e-6)
assert hlotool.counts(function.lower(x).compile()).collectives["all-to-all"] == 0
assert hlotool.counts(jax.jit(round_trip).lower(x).compile()).collectives["all-to-all"] == 2

Path("model.mlir").write_text(hlotool.export(function.lower(x)))
command = [Path(sys.executable).with_name("hlotool"), "optimize", "model.mlir", "--report", "report.html"]
subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
assert "stablehlo.all_to_all" in Path("model.mlir").read_text()
assert "stablehlo.all_to_all" not in Path("model.opt.mlir").read_text()
assert "Rewritten for 2 × cpu" in Path("report.html").read_text(encoding="utf-8")

spectrum = hlotool.jit(jnp.fft.rfft2, kernels=True)
np.testing.assert_allclose(spectrum(values), np.fft.rfft2(values), atol=1e-3)
assert "hlotool_kernel_" in spectrum.lower(values).compile().as_text()

Path("script.py").write_text("import jax.numpy as j\nj.fft.ifft(j.ones((600, 500), 'complex64'))")
subprocess.run([command[0], "run", "--report", "run.html", "script.py"], check=True)
assert "c64[600,500]" in Path("run.html").read_text(encoding="utf-8")

# This finds a dependency that only the extras bring. The benchmark loads a library's programs only if it is there.
for module in pkgutil.walk_packages(hlotool.__path__, "hlotool."):
    if module.name != "hlotool.__main__" and not module.name.startswith("hlotool.bench.libraries.on_"):
        importlib.import_module(module.name)
