"""One entry in the table is all that an op needs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ir_support import lifted
from jax import lax
from support import check_per_device, exchange, plan_with

from hlotool.ir import Fusion, Kind, ValueType, constants, declared, table
from hlotool.ir.printer import printed
from hlotool.ir.verifier import InvalidGraph, verify

CBRT = """
func.func @main() -> tensor<f32> {
  %0 = stablehlo.constant dense<27.0> : tensor<f32>
  %1 = stablehlo.cbrt %0 : tensor<f32>
  return %1 : tensor<f32>
}
"""


def test_every_kind_of_node_has_an_entry():
    assert set(Kind) - set(table.TABLE) == {Kind.POINTWISE, Kind.DECLARED}  # those go by the op's name


def test_a_new_pointwise_op_is_one_entry(monkeypatch):
    def exchanges_left():
        def body(x):
            return exchange(lax.cbrt(exchange(x, "z", 1, 0)), "z", 0, 1)

        return check_per_device(body, (4, 15), dtype="float32", using=plan_with(simplify=True)).count(Kind.EXCHANGE)

    monkeypatch.delitem(table.TABLE, "stablehlo.cbrt")
    assert exchanges_left() == 2
    with lifted(CBRT) as graph:
        assert table.is_wall(graph.results[0]) and constants.value_of(graph.results[0]) is None

    monkeypatch.setitem(table.TABLE, "stablehlo.cbrt", table.pointwise(7, np.cbrt))
    assert exchanges_left() == 0
    with lifted(CBRT) as graph:
        verify(graph)
        entry = table.entry_of(root := graph.results[0])
        assert (entry.fusion, entry.flops(root), constants.value_of(root)) == (Fusion.ELEMENTWISE, 7, pytest.approx(3))


SEVERAL = {
    "argsort": (lambda x: jnp.argsort(x, axis=1), ((0, 1, 2),) * 4, (1,)),
    "top_k": (lambda x: lax.top_k(x, 2), ((0, 1, 2),) * 3, (2,)),
    "argmax": (lambda x: jnp.argmax(x, axis=1), ((0, 1, 2),) * 2 + ((),) * 2 + ((0, 2),) * 2, (1,)),
}


@pytest.mark.parametrize(("function", "ports", "acted"), SEVERAL.values(), ids=SEVERAL)
def test_an_op_with_several_results_has_a_relation_and_stays_a_wall(function, ports, acted):
    with lifted(jax.jit(function).lower(jax.ShapeDtypeStruct((3, 5, 7), "float32")).as_text()) as graph:
        (op,) = (node for node in graph.nodes if node.result_types)
        relation = declared.relation_of_several(op)
        assert (relation.ports, relation.acted) == (ports, acted)
        assert table.is_wall(op) and f"axes={list(acted)} : (" in printed(graph)

        verify(graph)
        values, indices = op.result_types
        op.result_types = (values, ValueType((4, *indices.shape[1:]), indices.element))
        with pytest.raises(InvalidGraph, match="unequal sizes"):
            verify(graph)
