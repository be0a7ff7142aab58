"""The script of `small_programs`: eager ops and little jitted functions, each at many shapes. It knows no hlotool."""

import json
import sys

import jax
import jax.numpy as jnp
import numpy as np

PROGRAMS = 300
_KINDS = (
    jnp.tanh,
    jnp.sum,
    jnp.sort,
    jnp.cumsum,
    jnp.fft.fft2,
    jax.jit(lambda x: jax.nn.softmax(x @ x.T)),
    jax.jit(lambda x: jnp.fft.irfft(jnp.fft.rfft(x) / 2)),
    jax.jit(lambda x: jax.lax.fori_loop(0, 8, lambda _, y: jnp.sin(y) + x, x)),
    jax.jit(jax.grad(lambda x: (jnp.roll(x, 1, 0) * x).sum())),
    jax.jit(lambda x: x + jax.random.uniform(jax.random.key(0), x.shape)),
)


def main(platform: str, programs: int) -> None:
    compiles, total = [], 0.0
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiles.append(event) if event.endswith("backend_compile_duration") else None
    )
    with jax.default_device(jax.devices(platform)[0]):
        for index in range(programs):
            rows, kind = divmod(index, len(_KINDS))
            x = np.linspace(0, 1, (rows + 2) * 24, dtype="float32").reshape(-1, 24)
            total += float(np.abs(_KINDS[kind](x)).sum())
    print(json.dumps({"programs": len(compiles), "total": total}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
