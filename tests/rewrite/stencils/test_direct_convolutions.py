"""Convolutions with few channels."""

from functools import partial

import jax
import numpy as np
import pytest
from jax import lax
from jaxlib.mlir import ir
from kernel_support import check_alone, kernels_in
from stencil_support import PLAN, field, stenciled, stencils_of
from support import assert_close, rewrite_module

from hlotool.ir import query
from hlotool.xla.compiling.lowered import LoweredCompiler


def convolve(x, weights, window_strides=(1, 1), padding="SAME", **options):
    return lax.conv_general_dilated(x, weights, window_strides, padding, **options)


CASES = {
    "small": ((2, 2, 30, 37), (3, 2, 2, 3), {}),
    "wide": ((1, 2, 13, 150), (2, 2, 6, 7), {}),
    "strided rows": ((1, 1, 30, 37), (1, 1, 3, 4), {"window_strides": (2, 1)}),
    "dilated and cropped": ((1, 1, 30, 40), (2, 1, 3, 2), {"rhs_dilation": (2, 3), "padding": ((-1, 7), (2, -2))}),
    "depthwise": ((2, 3, 9, 37), (3, 1, 6, 5), {"feature_group_count": 3}),
    "channels last": ((1, 9, 37, 2), (3, 4, 2, 3), {"dimension_numbers": ("NHWC", "HWIO", "NHWC")}),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_one_kernel_and_a_nan_stays_in_its_window(name):
    shape, window, options = CASES[name]
    x = field(shape)
    x.flat[x.size // 2] = np.nan
    (kernel,) = kernels_in(stenciled(partial(convolve, **options), x, field(window, seed=1)))
    if name == "wide":
        check_alone(kernel)


@pytest.mark.parametrize("window", [(2, 3), (5, 6)])
def test_a_window_may_be_reversed(window):
    x, weights = field((1, 1, 30, 37)), field((1, 1, *window), seed=1)
    compiler = LoweredCompiler(jax.jit(convolve).lower(x, weights))
    (op,) = (x for x in query.nested(query.entry_function(compiler.module)) if "convolution" in query.name_of(x))
    with compiler.module.context:
        op.attributes["window_reversal"] = ir.DenseBoolArrayAttr.get([False, True])
    rewritten, module = rewrite_module(compiler.module, PLAN)
    assert kernels_in(rewritten)
    assert_close(compiler.compile(module)(x, weights), convolve(x, weights[..., ::-1]))


@pytest.mark.parametrize(
    ("shape", "window", "options"),
    [
        ((1, 8, 30, 37), (8, 8, 3, 3), {}),
        ((1, 1, 30, 74), (1, 1, 3, 3), {"window_strides": (1, 2)}),
        ((1, 1, 30, 37), (1, 1, 3, 3), {"lhs_dilation": (2, 2), "padding": ((1, 1), (1, 1))}),
        ((1, 4, 30, 37), (4, 2, 3, 3), {"feature_group_count": 2}),
    ],
    ids=["many channels", "strided columns", "transposed", "grouped"],
)
def test_others_are_left_to_xla(shape, window, options):
    assert not stencils_of(partial(convolve, **options), field(shape), field(window))
