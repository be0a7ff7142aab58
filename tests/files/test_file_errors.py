"""Bad input gets one short message, and nothing is lost."""

import errno
import gzip
import io
import itertools
from pathlib import Path

import jax
import jax.extend.mlir
import jax.numpy as jnp
import numpy as np
import pytest
from cli_support import NEGATE, assert_refused, function_text, hlotool_cli, round_trip_lowered  # noqa: F401

from hlotool.errors import HlotoolError
from hlotool.files import limits, loading, saving

HLO = "HloModule m\n\nENTRY e {\n  x = f32[4] parameter(0)\n  ROOT y = f32[4] negate(x)\n}\n"


def artifact():
    return jax.extend.mlir.serialize_portable_artifact(NEGATE, "1.12.0", True)


def bytecode():
    file = io.BytesIO()
    round_trip_lowered().compiler_ir().operation.write_bytecode(file)
    return file.getvalue()


def elided():
    lowered = jax.jit(lambda x: x + np.arange(99.0)).lower(np.ones(99))
    return lowered.compiler_ir().operation.get_asm(large_elements_limit=8)


def nested_regions(depth):
    opening = '%y = "stablehlo.case"(%x) ({\n'.replace("%y", "%y{}").replace("({\n", "({{\n")
    body = "stablehlo.return %x : T\n"
    for level in range(depth):
        body = f"{opening.format(level)}{body}}}) : (T) -> T\nstablehlo.return %y{level} : T\n"
    return function_text(f'%y = "stablehlo.case"(%x) ({{\n{body}}}) : (T) -> T', type_="tensor<i32>")


def nested_calls(depth):
    calls = (function_text(f"%y = call @f{i + 1}(%x) : (T) -> T", f"f{i}") for i in range(depth))
    return "".join(calls) + NEGATE.replace("main", f"f{depth}")


BAD = {
    "empty": (lambda: "", "is empty"),
    "only a mark and comments": (lambda: "\ufeff// nothing\n", "is empty"),
    "truncated text": (lambda: NEGATE[:75], "model.mlir:2: the file is truncated"),
    "truncated locations": (lambda: round_trip_lowered().as_text(debug_info=True).rpartition(" loc(")[0], "truncated"),
    "truncated gzip": (lambda: gzip.compress(NEGATE.encode())[:-20], "truncated or damaged gzip"),
    "truncated bytecode": (lambda: bytecode()[:200], "truncated"),
    "truncated artifact": (lambda: artifact()[:80], "truncated"),
    "truncated export": (lambda: bytes(jax.export.export(jax.jit(jnp.sin))(1.0).serialize())[:-12], "truncated"),
    "truncated HLO": (lambda: HLO[:-12], "model.mlir:5: the file is truncated"),
    "truncated proto": (lambda: b"\n\x90\x01\n\x01m\x12\x01e\x1a", "truncated"),
    "unknown dialect": (lambda: function_text("%y = tosa.abs %x : (T) -> T"), ":2: unknown dialect `tosa`"),
    "unknown generic op": (lambda: function_text('%y = "acme.op"(%x) : (T) -> T'), ":2: unknown dialect `acme`"),
    "invalid op": (lambda: function_text("%y = stablehlo.negate %z : T"), "model.mlir:2: not valid StableHLO"),
    "invalid HLO": (lambda: HLO.replace("negate(x)", "negate(z)"), "model.mlir:5: this JAX cannot read it as HLO"),
    "elided constant": (elided, "model.mlir:3: a constant's values were elided"),
    "elided HLO constant": (lambda: HLO.replace("parameter(0)", "constant({...})"), "xla_dump_hlo_as_proto"),
    "newer artifact": (lambda: artifact().replace(b"v1.12.0", b"v9.12.0"), "StableHLO 9.12.0, which is newer"),
    "jaxpr": (lambda: str(jax.make_jaxpr(jnp.sin)(1.0)), "holds a jaxpr"),
    "compiled HLO": (lambda: HLO.replace("HloModule m", "HloModule m, is_scheduled=true"), "hlotool diff"),
    "two modules": (lambda: f"module {{\n{NEGATE}}}\n" * 2, "model.mlir:7: there are several modules"),
    "two modules of one name": (lambda: f"module @m {{\n{NEGATE}}}\n" * 2, "several modules"),
    "two HLO modules": (lambda: HLO * 2, "model.mlir:7: there are several modules"),
    "two fences": (lambda: f"```\n{NEGATE}```\n\n```\n{NEGATE.replace('4', '5')}```\n", ":9: there are several"),
    "no fence with a module": (lambda: "Notes\n```\nprint(1)\n```\n", "none of its code fences"),
    "no function": (lambda: "module {}", "has no function"),
    "two entries": (lambda: NEGATE.replace("main", "f") + NEGATE.replace("main", "g"), "--entry: f, g"),
    "zip": (lambda: b"PK\x03\x04\x14\0\0\0", "compressed with zip"),
    "a stray byte": (lambda: NEGATE.replace("stablehlo.negate", '"é.op"').encode("latin-1"), "model.mlir:2"),
    "prose": (lambda: "hello there\n", "model.mlir:1: not valid StableHLO"),
    "noise": (lambda: np.random.default_rng(0).bytes(999), "is not StableHLO"),
    "deep brackets": (lambda: "module attributes {a.b = " + "[" * 10**5 + "]" * 10**5 + "} {}", "limit of 1000"),
    "deep regions": (lambda: nested_regions(limits.REGIONS), "regions nest deeper"),
    "deep calls": (lambda: nested_calls(limits.CALLS), "calls nest deeper"),
    "recursion": (lambda: function_text("%y = call @main(%x) : (T) -> T"), "@main is recursive"),
    "a billion devices": (
        lambda: f"module attributes {{mhlo.num_replicas = 1000000000 : i32}} {{{NEGATE}}}",
        "devices",
    ),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_is_named_and_the_old_output_stays(hlotool_cli, case):
    make, cause = BAD[case]
    data = make()
    Path("model.mlir").write_bytes(data if isinstance(data, bytes) else data.encode())
    Path("model.opt.mlir").write_text("kept")
    assert_refused(hlotool_cli("optimize", "model.mlir"), "model.mlir", cause)
    assert Path("model.opt.mlir").read_text() == "kept"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.mlir"], "cannot read absent.mlir: No such file"),
        (["."], "Is a directory"),
        (["model.mlir", "--target", "h200"], "unknown target 'h200'"),
        (["model.mlir", "--entry", "other"], "Give --entry one of: main"),
        (["model.mlir", "-o", "absent/out.mlir"], "the folder absent does not exist"),
        (["model.mlir", "-o", "."], "it is a folder"),
        (["model.mlir", "-o", "x" * 300], "cannot write"),
        (["model.mlir", "--report", "report.pdf"], ".html, .md or .json"),
        (["model.mlir", "--report", "absent/r.html"], "does not exist"),
        (["notes.md", "--report", "notes.md"], "would replace the program"),
        (["notes.md", "-o", "notes.md"], "would lose what it holds"),
    ],
)
def test_bad_options_are_named_before_anything_is_written(hlotool_cli, arguments, cause):
    files = {"model.mlir": NEGATE, "notes.md": f"Notes\n```\n{NEGATE}```\n"}
    for name, text in files.items():
        Path(name).write_text(text)
    assert_refused(hlotool_cli("optimize", *arguments), cause)
    assert {path.name: path.read_text() for path in Path().iterdir()} == files


def test_nesting_just_under_the_limits_is_compared(hlotool_cli):
    Path("regions.mlir").write_text(nested_regions(limits.REGIONS - 2))
    Path("calls.mlir").write_text(nested_calls(limits.CALLS - 1))
    assert hlotool_cli("diff", "regions.mlir", "calls.mlir", "--json").json["status"] == "changed"


def test_a_file_over_the_limit_is_refused_unread(hlotool_cli):
    with open("huge.mlir", "wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    assert_refused(hlotool_cli("optimize", "huge.mlir"), "over the limit of 4 GiB")


def test_the_limit_holds_after_decompression(hlotool_cli, monkeypatch):
    monkeypatch.setattr(limits, "STREAM_BYTES", 1 << 20)
    Path("bomb.gz").write_bytes(gzip.compress(b" " * (2 << 20)))
    assert_refused(hlotool_cli("optimize", "bomb.gz"), "after decompression")


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_write_that_stops_halfway_leaves_the_old_file(tmp_path, monkeypatch, error):
    class Failing(io.FileIO):
        def write(self, data):
            if self.tell() > 20:
                raise error
            return super().write(data)

    (path := tmp_path / "model.mlir").write_text(NEGATE)
    source = loading.load(path)
    with monkeypatch.context() as patch, pytest.raises((HlotoolError, KeyboardInterrupt)):
        patch.setattr(Path, "open", lambda path, mode: Failing(path, "w"))
        saving.save(source.module, path, source)
    assert [(found.name, found.read_text()) for found in tmp_path.iterdir()] == [("model.mlir", NEGATE)]


def test_calls_that_double_are_refused_before_xla_expands_them(hlotool_cli):
    def twice(callee):
        return f"%h = call @{callee}(%x) : (T) -> T\n%y = call @{callee}(%h) : (T) -> T"

    names = ["main", *(f"f{depth}" for depth in range(30))]
    text = "".join(function_text(twice(callee), name) for name, callee in itertools.pairwise(names))
    Path("model.mlir").write_text(text + function_text("%y = stablehlo.sine %x : T", names[-1]))
    assert_refused(hlotool_cli("optimize", "model.mlir"), "expand to more than", "Use a loop")
