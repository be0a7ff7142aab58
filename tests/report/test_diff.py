"""What is a structural change, and what is none."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cli_support import NEGATE, assert_refused, function_text, hlotool_cli, round_trip_lowered  # noqa: F401
from hypothesis import given, strategies as st
from jaxlib import xla_client
from jaxlib.mlir import ir

from hlotool.report.diff import align, from_hlo, from_mlir, rows
from hlotool.xla.compiling.compiler import new_context
from hlotool.xla.hlo import parser
from hlotool.xla.hlo.sources import Sources

OLD = (Path(__file__).parents[1] / "samples" / "old_gpu.hlo").read_text()
BYTES = 6 * 10 * 16 * 8
GROUPS = "replica_groups={{0,2},{1,3}}"


def hlo_diff(*texts):
    return rows.compare(*(from_hlo.structure(parser.parse(text), Sources(text)) for text in texts))


def mlir_diff(*texts):
    return rows.compare(*(from_mlir.structure(ir.Module.parse(text, new_context())) for text in texts))


def changes(diff):
    return [row for row in diff.rows if row.status != "same"]


def edited(text, old, new):
    assert old in text
    return text.replace(old, new)


def synchronous(text):
    lines = [line for line in text.splitlines() if "%sent =" not in line]
    exchange = f"  %received = c64[6,10,16]{{1,0,2}} all-to-all(%bitcast.3), channel_id=1, {GROUPS}, dimensions={{2}}"
    return "\n".join(exchange if "%received =" in line else line for line in lines)


def wrapped(text):
    """The generic spelling of an async op."""
    inner = "%inner (a: c64[6,10,16]) -> c64[6,10,16] {\n  %a = c64[6,10,16]{1,0,2} parameter(0)\n"
    inner += f"  ROOT %b = c64[6,10,16]{{1,0,2}} all-to-all(%a), {GROUPS}, dimensions={{2}}\n}}\n\nENTRY"
    text = re.sub(r"all-to-all-start(\(.*?\)).*", r"async-start\1, calls=%inner", text)
    return text.replace("all-to-all-done", "async-done").replace("ENTRY", inner)


def short_form(text):
    options = xla_client.hlo.HloPrintOptions.short_parsable()
    short = xla_client.hlo.hlo_module_from_text(text).to_string(options)
    assert "%" not in short
    return short


@pytest.mark.parametrize("respell", [str, synchronous, wrapped, lambda text: short_form(synchronous(text))])
def test_counts_of_optimized_hlo_text(hlotool_cli, respell):
    Path("old.hlo").write_text(OLD)
    Path("new.txt").write_text(respell(OLD))
    figures = hlotool_cli("diff", "old.hlo", "new.txt", "--json").json["figures"]
    expected = {"ffts": 2, "all-to-all": 1, "transposes": 2, "wire_bytes": BYTES // 2, "memory_bytes": 12 * BYTES}
    expected |= {"passes": 6, "argument_bytes": BYTES, "output_bytes": BYTES, "scratch_bytes": None}
    for side in ("before", "after"):
        assert {key: figures[key][side] for key in expected} == expected


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("%fft.1", "%other.77"),
        ("%pack ", "%pack  "),
        ("source_line=6", "source_line=60"),
        (', metadata={op_name="x"}', ""),
        ("jit_step", "jit_other"),
        ("channel_id=1", "channel_id=9"),
        (GROUPS, "replica_groups={{1,3},{0,2}}"),
        (GROUPS, "replica_groups=[2,2]<=[2,2]T(1,0)"),
        (GROUPS, "replica_groups=mesh['a'=2,'b'=2] {'a'}"),
        (GROUPS, "replica_groups=mesh['a'=2,'b'=2], device_ids=(0,2,1,3) {'b'}"),
        ("[2,2,1]<=[4]", "[2,2,1]0,1,2,3"),
        ('"operation_queue_id":"0",', '"force_earliest_schedule":false,'),
    ],
)
def test_no_change_in_hlo(old, new):
    assert changes(hlo_diff(OLD, edited(OLD, old, new))) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("%fft.1 = c64[6,10,16]{2,1,0}", "%fft.1 = c64[6,10,16]{2,0,1}"),
        ("[2,2,1]<=[4]", "[2,2,1]<=[2,2]T(1,0)"),
        (GROUPS, "replica_groups={{2,0},{1,3}}"),
        (GROUPS, "replica_groups=mesh['a'=2,'b'=2] {'b'}"),
        ("channel_id=1, ", ""),
        ("dimensions={2,1,0}", "dimensions={1,2,0}"),
        ('"is_sync":true', '"is_sync":false'),
        ("num_partitions=4", "input_output_alias={ {}: (0, {}, may-alias) }"),
    ],
)
def test_one_change_in_hlo(old, new):
    assert [row.status for row in changes(hlo_diff(OLD, edited(OLD, old, new)))] == ["changed"]


def test_a_tuple_element_is_the_same_in_both_spellings():
    start = "ENTRY %e {\n%t = (f32[2]{0}, (s8[], s8[]), /*index=2*/f32[3]{0}) parameter(0)\n"
    spelled = start + "%g = f32[3]{0} get-tuple-element(%t), index=2\nROOT %y = f32[3]{0} abs(%g)\n}"
    assert not hlo_diff(spelled, start + "ROOT %y = f32[3]{0} abs(%t#2)\n}").has_changes


def test_the_schedule_is_no_change_and_the_wiring_is_one():
    def program(*lines):
        return "\n".join(["ENTRY %e {", "%x = f32[] parameter(0)", *lines, "}"])

    sine, cosine = "%s = f32[] sine(%x)", "%c = f32[] cosine(%x)"
    original = program(sine, cosine, "ROOT %y = f32[] divide(%s, %c)")
    assert not hlo_diff(original, program(cosine, sine, "ROOT %y = f32[] divide(%s, %c)")).has_changes
    assert hlo_diff(original, program(sine, cosine, "ROOT %y = f32[] divide(%c, %s)")).has_changes


SINE, COSINE = "%s = stablehlo.sine %x : T\n", "%c = stablehlo.cosine %x : T\n"
DIVIDE = "%y = stablehlo.divide %s, %c : T"


def test_order_names_calls_and_locations_are_no_change_in_stablehlo():
    helper = function_text("%y = stablehlo.sine %x : T", "helper")
    other = function_text(f'{COSINE}%s = call @helper(%x) : (T) -> T loc("a.py":3:1)\n{DIVIDE}'.replace("%c", "%9"))
    assert not mlir_diff(function_text(SINE + COSINE + DIVIDE), helper + other).has_changes


def test_the_order_of_side_effects_is_a_change():
    first, second = (f"stablehlo.custom_call @{x}(%x) {{has_side_effect = true}} : (T) -> ()\n" for x in "ab")
    texts = (function_text(f"{calls}%y = stablehlo.abs %x : T") for calls in (first + second, second + first))
    assert mlir_diff(*texts).has_changes


def test_an_insertion_changes_only_its_reader():
    chain = "".join(f"%{i + 1} = stablehlo.{('sine', 'abs')[i % 2]} %{i} : T\n" for i in range(300))
    before = function_text(f"%0 = stablehlo.abs %x : T\n{chain}%y = stablehlo.abs %300 : T")
    after = edited(before, "%8 = stablehlo.abs %7", "%n = stablehlo.negate %7 : tensor<4xf32>\n%8 = stablehlo.abs %n")
    assert [row.status for row in changes(mlir_diff(before, after))] == ["added", "changed"]


@pytest.mark.parametrize(
    ("old", "new"),
    [("[[0, 2, 4], [1, 3, 5]]", "[[0, 4, 2], [1, 3, 5]]"), ('[{"z"}, {"y"}, {}]>}', '[{"y"}, {"z"}, {}]>}')],
)
def test_groups_and_shardings_are_changes_in_stablehlo(old, new):
    text = round_trip_lowered().as_text()
    by_axes = r'#stablehlo.replica_group_mesh_axes<mesh = @\w+, axes = \[#stablehlo.axis_ref<name = "z">\]>'
    listed = re.sub(by_axes, "dense<[[0, 2, 4], [1, 3, 5]]> : tensor<2x3xi64>", text)
    assert not mlir_diff(text, listed).has_changes
    assert {row.status for row in changes(mlir_diff(text, edited(listed, old, new)))} == {"changed"}


@pytest.mark.parametrize(("dtype", "element"), [("float32", "f32"), ("complex64", "complex<f32>")])
def test_one_element_of_a_large_constant_is_a_change(dtype, element):
    def program(last):
        table = np.append(np.arange(999), last).astype(dtype)
        constant = f'%y = stablehlo.constant dense<"0x{table.tobytes().hex()}"> : T'
        return function_text(constant, type_=f"tensor<1000x{element}>")

    assert not mlir_diff(program(1), program(1)).has_changes
    (row,) = changes(mlir_diff(program(1), program(2)))
    assert len(row.after) < 200


def test_a_large_function_with_several_callers_is_listed_once():
    @jax.jit
    def layer(x):
        for _ in range(70):
            x = jnp.sin(x)
        return x

    text = jax.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, y: layer(y) + x, layer(x))).lower(1.0).as_text()
    diff = mlir_diff(text, text.replace("sine", "cosine", 1))
    assert sum("sine" in row.before for row in diff.rows if row.before) == 70
    assert 1 <= len(changes(diff)) <= 3


@given(st.text("abc", max_size=14), st.text("abc", max_size=14))
def test_alignment_is_a_longest_common_subsequence(left, right):
    longest = np.zeros((len(left) + 1, len(right) + 1), int)
    for i, j in np.ndindex(len(left), len(right)):
        longest[i + 1, j + 1] = max(longest[i, j] + (left[i] == right[j]), longest[i, j + 1], longest[i + 1, j])
    pairs = align.common(left, right)
    assert len(pairs) == longest[-1, -1]
    assert all(left[i] == right[j] for i, j in pairs)
    assert all(list(side) == sorted(set(side)) for side in zip(*pairs, strict=True))


def test_fail_on_exits_with_3_only_for_what_it_watches(hlotool_cli):
    Path("slow.mlir").write_text(round_trip_lowered().as_text())
    hlotool_cli("optimize", "slow.mlir", "-o", "fast.mlir")
    assert hlotool_cli("diff", "slow.mlir", "fast.mlir", "--fail-on", "regression").code == 0
    assert hlotool_cli("diff", "fast.mlir", "slow.mlir", "--fail-on", "all-gather").code == 0
    ran = hlotool_cli("diff", "fast.mlir", "slow.mlir", "--fail-on", "ffts,all-to-all", "--json")
    assert (ran.code, ran.err) == (3, "regression: all-to-all grew from 0 to 2\n")
    assert set(ran.json["diffs"]) == {"stablehlo", "hlo"}


def test_tolerance_and_change(hlotool_cli):
    Path("a").write_text(edited(OLD, "IFFT", "FFT"))
    Path("b").write_text(OLD)
    assert hlotool_cli("diff", "a", "b", "--fail-on", "memory_bytes", "--tolerance", 49).code == 3
    assert hlotool_cli("diff", "a", "b", "--fail-on", "memory_bytes", "--tolerance", 51).code == 0
    assert hlotool_cli("diff", "b", "a", "--fail-on", "change").code == 3
    assert hlotool_cli("diff", "b", "b", "--fail-on", "change").out.startswith("No structural change.")


def test_a_check_that_cannot_be_made_does_not_pass(hlotool_cli):
    Path("old.hlo").write_text(OLD)
    Path("a.mlir").write_text(NEGATE)
    Path("b.mlir").write_text(function_text("%y = stablehlo.custom_call @mine(%x) : (T) -> T"))
    assert_refused(hlotool_cli("diff", "old.hlo", "old.hlo", "--fail-on", "allgather"), "all-gather")
    assert_refused(hlotool_cli("diff", "old.hlo", "old.hlo", "--fail-on", "scratch_bytes"), "does not hold")
    assert_refused(hlotool_cli("diff", "a.mlir", "b.mlir", "--fail-on", "regression"), "both programs compiled")
    assert "b.mlir was not compiled" in hlotool_cli("diff", "a.mlir", "b.mlir").out


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (OLD[:-40], "truncated"),
        (edited(OLD, "%packed =", "%renamed ="), "uses %packed, which is not defined"),
        (edited(OLD, "calls=%pack", "calls=%main.9_spmd"), "recursive"),
        (edited(OLD, "%packed =", "%odd = 3\n  %packed ="), "line 17"),
    ],
)
def test_damaged_hlo_is_refused(hlotool_cli, text, cause):
    Path("old.hlo").write_text(text)
    assert_refused(hlotool_cli("diff", "old.hlo", "old.hlo"), "old.hlo", cause)


def test_optimized_dumps_as_text_and_proto_are_the_same_program(hlotool_cli):
    dumping = {"xla_dump_to": str(Path("d").absolute()), "xla_dump_hlo_as_proto": True, "xla_dump_hlo_as_text": True}
    round_trip_lowered().compile(dumping)
    text, proto = (next(Path("d").glob(f"*after_optimizations.{suffix}")) for suffix in ("txt", "hlo.pb"))
    report = hlotool_cli("diff", text, proto, "--json").json
    assert (report["status"], report["figures"]["all-to-all"]["after"]) == ("same", 2)
