"""Runs scripts in fresh processes."""

import json
import os
import socket
import subprocess
import sys
import textwrap

PRELUDE = """\
import json, logging, sys, warnings
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
import hlotool
from hlotool.xla.intercepting.request import Request

compiles = []
_compile = Request.compile
Request.compile = lambda self, module: compiles.append(module) or _compile(self, module)
"""


def write_script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(PRELUDE + textwrap.dedent(body))
    return path


HOST_PRELUDE = """\
port, process = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(f"127.0.0.1:{port}", 2, process, coordinator_bind_address=f"127.0.0.1:{port}")
rows = NamedSharding(Mesh(np.array(jax.devices()), ("z",)), P("z"))

def by_axis(x):
    return jnp.fft.fft(jnp.fft.fft(x, axis=1), axis=0)
"""


def write_host_script(path, body):
    return write_script(path, HOST_PRELUDE + textwrap.dedent(body))


def job(script, caches, *args, **options):
    """Runs a script as two hosts with a cache folder each. Gives the JSON that each printed last."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    options = {"JAX_NUM_CPU_DEVICES": "2", "JAX_CPU_COLLECTIVES_IMPLEMENTATION": "gloo", **options}
    hosts = [start(script, port, process, *args, cache=cache, **options) for process, cache in enumerate(caches)]
    try:
        return [json.loads(finish(host)) for host in hosts]
    finally:
        for host in hosts:
            host.kill()


def start(script, *args, cache, launcher=(), **environment):
    variables = {**os.environ, "JAX_PLATFORMS": "cpu", "HLOTOOL_CACHE": "1", "HLOTOOL_CACHE_DIR": str(cache)}
    command = [sys.executable, "-W", "error::UserWarning", *launcher, str(script), *map(str, args)]
    return subprocess.Popen(
        command, env={**variables, **environment}, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def finish(process):
    """The last line that it printed."""
    try:
        out, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return out.splitlines()[-1]


def run(script, *args, **options):
    return finish(start(script, *args, **options))
