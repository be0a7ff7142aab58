"""The text of a graph, and the faults that the verifier finds in one."""

from dataclasses import replace

import pytest
from ir_support import lifted

from hlotool.ir import Graph, Groups, Kind, Node, ValueType
from hlotool.ir.printer import printed
from hlotool.ir.verifier import InvalidGraph, verify

STRAIGHT = """
func.func @main(%x: tensor<2x3x5xf32>) -> tensor<5x3x4xcomplex<f32>> {
  %0 = stablehlo.transpose %x, dims = [2, 1, 0] : (tensor<2x3x5xf32>) -> tensor<5x3x2xf32>
  %1 = stablehlo.sine %0 : tensor<5x3x2xf32> loc("solver.py":7:1)
  %2 = stablehlo.concatenate %0, %1, %0, %1, dim = 2
    : (tensor<5x3x2xf32>, tensor<5x3x2xf32>, tensor<5x3x2xf32>, tensor<5x3x2xf32>) -> tensor<5x3x8xf32>
  %3 = stablehlo.slice %2 [0:5, 0:3, 1:7] : (tensor<5x3x8xf32>) -> tensor<5x3x6xf32>
  %4 = stablehlo.fft %3, type = RFFT, length = [6] : (tensor<5x3x6xf32>) -> tensor<5x3x4xcomplex<f32>>
  return %4 : tensor<5x3x4xcomplex<f32>>
}
"""
LOOP = """
func.func @main(%x: tensor<6xf32>, %go: tensor<i1>) -> tensor<2x3xf32> {
  %0:2 = stablehlo.while(%v = %x, %more = %go) : tensor<6xf32>, tensor<i1>
  cond {
    stablehlo.return %more : tensor<i1>
  } do {
    %1 = stablehlo.custom_call @step(%v) : (tensor<6xf32>) -> tensor<6xf32>
    stablehlo.return %1, %more : tensor<6xf32>, tensor<i1>
  }
  %2 = stablehlo.reshape %0#0 : (tensor<6xf32>) -> tensor<2x3xf32>
  return %2 : tensor<2x3xf32>
}
"""


def test_one_op_to_a_line_with_its_fields_and_type():
    with lifted(STRAIGHT) as graph:
        assert printed(graph) == (
            "block(%0: f32[2,3,5])\n"
            "  %1 = transpose %0 axes=[2, 1, 0] : f32[5,3,2]\n"
            "  %2 = sine %1 : f32[5,3,2]\n"
            "  %3 = concatenate %1, %2, %1, %2 axes=[2] : f32[5,3,8]\n"
            "  %4 = slice %3 axes=[2] [(1, 7, 1)] : f32[5,3,6]\n"
            "  %5 = rfft %4 axes=[2] : complex<f32>[5,3,4]\n"
            "  return %5\n"
        )
        assert "  %2 = sine %1 : f32[5,3,2]  # solver.py:7\n" in printed(graph, sources=True)


def test_regions_are_indented_and_walls_are_quoted():
    with lifted(LOOP) as graph:
        assert printed(graph) == (
            "block(%0: f32[6], %1: i1[])\n"
            "  %2 = while %0, %1 : (f32[6], i1[])\n"
            "    block(%3: f32[6], %4: i1[])\n"
            "      return %4\n"
            "    block(%5: f32[6], %6: i1[])\n"
            '      %7 = "stablehlo.custom_call" @step %5 : f32[6]\n'
            "      return %7, %6\n"
            "  %8 = result %2 0 : f32[6]\n"
            "  %9 = reshape %8 : f32[2,3]\n"
            "  return %9\n"
        )


def first(graph, kind):
    return next(node for node in graph.nodes if node.kind is kind)


def assert_invalid(graph, problem):
    with pytest.raises(InvalidGraph, match=problem) as raised:
        verify(graph)
    assert "block(" in str(raised.value)


@pytest.mark.parametrize(
    ("text", "kind", "change", "problem"),
    [
        (STRAIGHT, Kind.TRANSPOSE, {"axes": (1, 2, 0)}, "wrong shape"),
        (STRAIGHT, Kind.TRANSPOSE, {"type": ValueType((5, 3, 2), "f16")}, "changes the element type"),
        (STRAIGHT, Kind.POINTWISE, {"type": ValueType((3, 5, 2), "f32")}, "unequal sizes"),
        (STRAIGHT, Kind.POINTWISE, {"name": "stablehlo.sort"}, "no such op"),
        (STRAIGHT, Kind.POINTWISE, {"payload": 3}, "holds a int"),
        (STRAIGHT, Kind.POINTWISE, {"kind": Kind.PARAMETER}, "stands among the ops"),
        (STRAIGHT, Kind.CONCATENATE, {"type": ValueType((5, 3, 7), "f32")}, "wrong shape"),
        (STRAIGHT, Kind.SLICE, {"payload": ((1, 7, 2),)}, "wrong shape"),
        (STRAIGHT, Kind.FFT, {"payload": None}, "holds a NoneType"),
        (STRAIGHT, Kind.FFT, {"axes": (1, 2)}, "wrong shape"),
        (LOOP, Kind.RESHAPE, {"type": ValueType((2, 2), "f32")}, "wrong shape"),
        (LOOP, Kind.RESULT, {"payload": 1}, "no result of its operand"),
        (LOOP, Kind.RESULT, {"payload": 2}, "no result of its operand"),
        (LOOP, Kind.WHILE, {"result_types": (ValueType((5,), "f32"), ValueType((), "i1"))}, "type of a carry"),
    ],
    ids=lambda value: value if isinstance(value, Kind) else "",
)
def test_a_broken_op_is_found(text, kind, change, problem):
    with lifted(text) as graph:
        verify(graph)
        ((field, value),) = change.items()
        setattr(first(graph, kind), field, value)
        assert_invalid(graph, problem)


def test_values_are_defined_once_and_before_they_are_read():
    with lifted(STRAIGHT) as graph:
        assert_invalid(replace(graph, nodes=graph.nodes[::-1]), "not yet defined")
        assert_invalid(replace(graph, nodes=(graph.nodes[0], *graph.nodes)), "defined twice")
        assert_invalid(replace(graph, nodes=graph.nodes[:-1]), "(?s)a result is not defined.*return %undefined")


def test_a_loop_must_agree_with_its_regions_and_its_readers():
    with lifted(LOOP) as graph:
        loop = first(graph, Kind.WHILE)
        first(graph, Kind.RESHAPE).operands = (loop,)
        assert_invalid(graph, "in place of one of its results")
        loop.regions[1].nodes[0].operands = graph.parameters[:1]  # a region sees nothing outside itself
        assert_invalid(graph, "not yet defined")
        loop.operands = loop.operands[::-1]
        assert_invalid(graph, "other types than its region takes")


def test_an_exchange_has_one_index_for_each_peer():
    def exchanging(rows):
        x = Node(Kind.PARAMETER, (), ValueType((3, 5), "f32"), payload=False)
        sent = Node(Kind.EXCHANGE, (x,), x.type, (0,), Groups(rows, True))
        return Graph((x,), (sent,), (sent,))

    verify(sound := exchanging(((0, 1, 2),)))
    assert "%1 = exchange %0 groups=[[0, 1, 2]] : f32[3,5]" in printed(sound)
    assert_invalid(exchanging(((0, 1),)), "wrong shape")
