"""Respells a convolution whose window does not slide over its neighbours as a matrix product.

That is a 1×1 convolution, and the gradient of its weights, whose window is the whole image. XLA's CPU convolution
wants the features last and copies its arrays for that. A product takes part in the choice of axis orders.
"""

from math import prod

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlotool.ir import Builder, Graph, Kind, New, Node, rebuild
from hlotool.ir.graph import DotAxes
from hlotool.layout import view as views
from hlotool.rewrite.common import Context, rewrite
from hlotool.rewrite.indexing.indexed import is_as_read

_IDLE = {"window_strides": 1, "lhs_dilation": 1, "rhs_dilation": 1, "padding": 0, "window_reversal": False}


@rewrite("convolution as product", suits="transposes_for_convolutions", adds_views=True)
def multiply_matrices(graph: Graph, context: Context) -> Graph:
    """Computes a 1×1 convolution and its gradients as matrix products."""

    def multiply(build: Builder, node: Node, new: New) -> Node | None:
        (images, weights), attributes = map(new, node.operands), dict(node.attributes)
        numbers = stablehlo.ConvDimensionNumbers(attributes["dimension_numbers"])
        places, window = numbers.input_spatial_dimensions, numbers.kernel_spatial_dimensions
        sizes = [weights.shape[axis] for axis in window]
        is_whole = sizes == [images.shape[axis] for axis in places]
        is_grouped = any(attributes[f"{kind}_group_count"].value != 1 for kind in ("feature", "batch"))
        is_plain = all((np.array(attributes.get(key, idle)) == idle).all() for key, idle in _IDLE.items())
        if is_grouped or not is_plain or not (is_whole or prod(sizes) == 1):
            return None
        context.fire("a convolution is one matrix product", node)
        batch, feature = numbers.input_batch_dimension, numbers.input_feature_dimension
        outputs, inputs = numbers.kernel_output_feature_dimension, numbers.kernel_input_feature_dimension
        left = _matrix(build, weights, [outputs], [inputs, *window])
        if is_whole:
            right, contracted = _matrix(build, images, [batch], [feature, *places]), 1
        else:
            right, contracted = _matrix(build, images, [feature], [batch, *places]), 0
        swapped = ir.ArrayAttr.get(list(attributes.get("precision_config", ()))[::-1])  # as the operands are
        precision = (("precision_config", swapped),) if len(swapped) else ()
        result = node.type.reshaped((left.shape[0], right.shape[1 - contracted]))
        axes = DotAxes((), ((1, contracted),))
        product = build.add(Node(Kind.DOT, (left, right), result, payload=axes, attributes=precision))
        order = [numbers.output_feature_dimension, numbers.output_batch_dimension, *numbers.output_spatial_dimensions]
        return build.transpose(build.reshape(product, [node.shape[a] for a in order]), views.inverse_permutation(order))

    def is_candidate(node: Node) -> bool:
        if not (is_as_read(node, "stablehlo.convolution") and all(x.type.is_plain for x in node.operands)):
            return False
        return context.target.is_worth_respelling(*(x.type.bytes for x in (node, *node.operands)))

    # Without an FFT to keep the features first, XLA stores them last throughout and copies nothing.
    return rebuild(graph, multiply, filter(is_candidate, graph.nodes)) if graph.has(Kind.FFT) else graph


def _matrix(build: Builder, x: Node, rows: list[int], columns: list[int]) -> Node:
    return build.reshape(build.transpose(x, [*rows, *columns]), (prod(x.shape[axis] for axis in rows), -1))
