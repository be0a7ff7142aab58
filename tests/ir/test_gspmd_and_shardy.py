"""The same per-device program in both spellings of manual sharding, as a file would hold it."""

import numpy as np
import pytest
from jax.sharding import PartitionSpec as P
from support import assert_close, grid, noise, parsed, placed, plan_with, rewrite_module, run_module

from hlotool.driver import pipeline
from hlotool.ir import query
from hlotool.ir.graph import Kind
from hlotool.settings import Settings
from hlotool.target import Target
from hlotool.xla.compiling.compiler import ModuleCompiler

WHOLE, BLOCK, RECEIVED = (f"tensor<{shape}xcomplex<f32>>" for shape in ("12x62x18", "4x31x18", "12x31x6"))
TILED = '{mhlo.sharding = "{devices=[3,2,1]<=[6]}"}'
MANUAL = '{mhlo.sharding = "{manual}"}'
PENCILS = '<@mesh, [{"z"}, {"y"}, {}]>'


def collective(op, x, handle, types, attributes):
    channel = f"channel_handle = #stablehlo.channel_handle<handle = {handle}, type = 1>"
    groups = "replica_groups = dense<[[0, 2, 4], [1, 3, 5]]> : tensor<2x3xi64>"
    return f'"stablehlo.{op}"({x}) {{{channel}, {groups}, {attributes}}} : ({types[0]}) -> {types[1]}'


def all_to_all(x, handle, split, join):
    axes = f"split_dimension = {split} : i64, concat_dimension = {join} : i64, split_count = 3 : i64"
    return collective("all_to_all", x, handle, (BLOCK, RECEIVED) if split else (RECEIVED, BLOCK), axes)


GATHERED = "tensor<12x31x18xcomplex<f32>>"
TRANSFORMS = f"""
  %0 = stablehlo.fft %x, type = IFFT, length = [18] : ({BLOCK}) -> {BLOCK}
  %1 = {all_to_all("%0", 2, 2, 0)}
  %2 = stablehlo.fft %1, type = IFFT, length = [6] : ({RECEIVED}) -> {RECEIVED}
  %3 = stablehlo.reverse %2, dims = [0] : {RECEIVED}
  %4 = {all_to_all("%3", 3, 0, 2)}
  %5 = {collective("all_gather", "%4", 1, (BLOCK, GATHERED), "all_gather_dim = 0 : i64, use_global_device_ids")}
  %r = stablehlo.slice %5 [3:7, 0:31, 0:18] : ({GATHERED}) -> {BLOCK}"""
ROUND_TRIP = f"""
  %0 = {all_to_all("%x", 1, 2, 0)}
  %1 = stablehlo.iota dim = 0 : {RECEIVED}
  %2 = stablehlo.multiply %0, %1 : {RECEIVED}
  %r = {all_to_all("%2", 2, 0, 2)}"""


def module_of(main, body, signature, mesh=""):
    return parsed(f"""
      module @pencils attributes {{mhlo.num_partitions = 6 : i32, mhlo.num_replicas = 1 : i32}} {{
        {mesh}
        func.func public @main(%x: {WHOLE} {signature}) -> ({WHOLE} {signature}) {{
          {main}
          return %r : {WHOLE}
        }}
        func.func private @body(%x: {BLOCK}) -> {BLOCK} {{
          {body}
          return %r : {BLOCK}
        }}
      }}""")


def gspmd(body, before=f"%in = stablehlo.custom_call @Sharding(%x) {TILED} : ({WHOLE}) -> {WHOLE}"):
    main = f"""{before}
      %1 = stablehlo.custom_call @SPMDFullToShardShape(%in) {MANUAL} : ({WHOLE}) -> {BLOCK}
      %2 = func.call @body(%1) : ({BLOCK}) -> {BLOCK}
      %3 = stablehlo.custom_call @Sharding(%2) {MANUAL} : ({BLOCK}) -> {BLOCK}
      %r = stablehlo.custom_call @SPMDShardToFullShape(%3) {TILED} : ({BLOCK}) -> {WHOLE}"""
    return module_of(main, body, TILED)


def shardy(body):
    main = f"""
      %r = sdy.manual_computation(%x) in_shardings=[{PENCILS}] out_shardings=[{PENCILS}] manual_axes={{"z", "y"}}
          (%block: {BLOCK}) {{
        %0 = func.call @body(%block) : ({BLOCK}) -> {BLOCK}
        sdy.return %0 : {BLOCK}
      }} : ({WHOLE}) -> {WHOLE}"""
    return module_of(main, body, f"{{sdy.sharding = #sdy.sharding{PENCILS}}}", 'sdy.mesh @mesh = <["z"=3, "y"=2]>')


def assert_same_answer_and_signature(rewritten, original):
    x = placed(noise((12, 62, 18)), grid(), P("z", "y"))
    assert_close(run_module(rewritten, grid(), x), run_module(original, grid(), x))
    signatures = [query.attributes_of(query.entry_function(module)) for module in (rewritten, original)]
    assert signatures[0] == signatures[1]


@pytest.mark.parametrize("spelling", [gspmd, shardy])
def test_tiled_and_unscaled(spelling):
    original = spelling(TRANSFORMS)
    rewritten, module = rewrite_module(original, plan_with(simplify=True, cache_bytes=4 << 10, scales_inverse_fft=True))
    assert rewritten.fired("tiling")
    assert rewritten.fired("unscaled inverse FFT")
    assert_same_answer_and_signature(module, original)


@pytest.mark.parametrize("spelling", [gspmd, shardy])
def test_cancelled_exchanges_leave_each_device_its_own_part_of_a_ramp(spelling):
    original = spelling(ROUND_TRIP)
    rewritten, module = rewrite_module(original, plan_with(simplify=True))
    assert not rewritten.count(Kind.EXCHANGE)
    assert_same_answer_and_signature(module, original)


def test_gspmd_module_with_automatic_parts_is_partitioned_first():
    resharded = f"""
      %a = stablehlo.custom_call @Sharding(%x) {{mhlo.sharding = "{{devices=[1,2,3]<=[3,2]T(1,0)}}"}}
        : ({WHOLE}) -> {WHOLE}
      %b = stablehlo.multiply %a, %a : {WHOLE}
      %in = stablehlo.custom_call @Sharding(%b) {TILED} : ({WHOLE}) -> {WHOLE}"""
    original = gspmd(ROUND_TRIP, resharded)
    outcome = pipeline.optimize(original, ModuleCompiler(Target.of(tuple(np.ravel(grid().devices)))), Settings())
    assert (outcome.original.hlo.count("all-to-all"), outcome.chosen.hlo.count("all-to-all")) == (4, 0)
    assert_same_answer_and_signature(outcome.chosen.module, original)


def test_equal_values_inside_and_outside_a_gspmd_manual_region_stay_apart():
    def ramp(name):
        return f"%{name}0 = stablehlo.iota dim = 0 : {BLOCK}\n%{name} = stablehlo.sine %{name}0 : {BLOCK}"

    corner = f"""{ramp("outside")}
      %a = stablehlo.slice %x [0:4, 0:31, 0:18] : ({WHOLE}) -> {BLOCK}
      %b = stablehlo.multiply %a, %outside : {BLOCK}
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %c = stablehlo.dynamic_update_slice %x, %b, %zero, %zero, %zero
        : ({WHOLE}, {BLOCK}, tensor<i32>, tensor<i32>, tensor<i32>) -> {WHOLE}
      %in = stablehlo.custom_call @Sharding(%c) {TILED} : ({WHOLE}) -> {WHOLE}"""
    original = gspmd(f"{ramp('inside')}\n%r = stablehlo.add %x, %inside : {BLOCK}", corner)
    _, module = rewrite_module(original, plan_with())
    assert [query.name_of(op) for op in query.nested(module.operation)].count("stablehlo.sine") == 2
    assert_same_answer_and_signature(module, original)
