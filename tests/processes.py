"""Runs scripts in fresh processes."""

import os
import subprocess
import sys
import textwrap

PRELUDE = """\
import json, logging, sys
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
import hlotool
from hlotool.xla.request import Request

compiles = []
_compile = Request.compile
Request.compile = lambda self, module: compiles.append(module) or _compile(self, module)
"""


def write_script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(PRELUDE + textwrap.dedent(body))
    return path


def start(script, *args, cache, **environment):
    variables = {**os.environ, "JAX_PLATFORMS": "cpu", "HLOTOOL_CACHE": "1", "HLOTOOL_CACHE_DIR": str(cache)}
    command = [sys.executable, "-W", "error::UserWarning", str(script), *map(str, args)]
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
