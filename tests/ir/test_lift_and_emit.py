"""Reading a module and writing it back changes no result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import check, noise

from hlotool.ir.emit import emit
from hlotool.ir.graph import Kind
from hlotool.ir.lift import lift
from hlotool.xla.compiling.lowered import LoweredCompiler


def unchanged(graph, log):
    return graph


CONSTANTS = {
    "bool": [True, False],
    "int8": [-128, 127],
    "uint8": [255],
    "uint32": [2**32 - 1],
    "int64": [-(2**63), 2**63 - 1],
    "uint64": [2**64 - 1, 2**63 - 1],
    "bfloat16": [1 / 3, np.inf],
    "float8_e4m3fn": [448, -0.0],
    "float32": [0.0, -0.0, 1e-45, 0.1, np.inf, np.nan, 16777217],
    "float64": [0.1, 5e-324, -np.inf],
    "complex64": [0.1 - 0.7j, complex(0.0, -0.0), 0j, complex(np.inf, 1), complex(1, np.nan), 1e38 + 123456792j],
    "complex128": [1 / 3 + 1e-300j, complex(-0.0, 2**53 + 2)],
}


def test_constants_keep_their_bits(x64):
    values = [np.array(value, jnp.dtype(dtype)) for dtype, listed in CONSTANTS.items() for value in listed]
    compiler = LoweredCompiler(jax.jit(lambda: [jnp.asarray(value) for value in values]).lower())
    with compiler.module.context:
        results = compiler.compile(emit(lift(compiler.module), compiler.module))()
    assert [np.asarray(result).tobytes() for result in results] == [value.tobytes() for value in values]


OPAQUE = {
    "several results": lambda x: lax.sort((x, -x), num_keys=1),
    "reduction with its own body": lambda x: jnp.argmax(x, 1),
    "branches that capture": lambda x: lax.switch((x[0, 0] > 0) * 2, [lambda: x, lambda: x + 1, lambda: x * x[0]]),
    "nested loops that capture": lambda x: lax.fori_loop(
        0, 2, lambda i, a: lax.fori_loop(0, 3, lambda j, b: b + x[i] * j, a), x
    ),
    "empty arrays": lambda x: jnp.concatenate([x[:0], x, jnp.zeros((0, 7))]).sum(0) + x[:0].sum(),
    "change of element width": lambda x: lax.bitcast_convert_type(x, "uint8"),
    "scatter out of range": lambda x: x.at[jnp.array([1, 9])].set(0, mode="drop"),
}


@pytest.mark.parametrize("case", OPAQUE)
def test_ops_that_no_pass_looks_into_survive(case):
    assert check(OPAQUE[case], noise((5, 7), "float32"), using=unchanged, tolerance=0).after.has(
        Kind.OPAQUE, Kind.WHILE
    )


def test_assignment_to_a_slice_is_read_as_a_window():
    rewritten = check(lambda x: x.at[1:3, 2:].set(x[:2, :5]), noise((5, 7)), using=unchanged, tolerance=0)
    assert rewritten.count(Kind.WRITE_WINDOW) == 1
