"""Every form of one program gives the result of the clean file."""

import gzip
import io
import json
import sys
from functools import cache
from pathlib import Path

import jax
import jax.extend.mlir
import jax.numpy as jnp
import numpy as np
import pytest
from cli_support import NEGATE, function_text, hlotool_cli, round_trip_function, round_trip_lowered  # noqa: F401
from programs import pencils
from support import assert_close, grid, noise, placed, shaped, sharded

from hlotool.files import content, exported, loading
from hlotool.files.content import Form
from hlotool.ir import query
from hlotool.report.diff import from_mlir


@cache
def module():
    return round_trip_lowered().compiler_ir()


def text(**options):
    return module().operation.get_asm(**options)


def bytecode():
    file = io.BytesIO()
    module().operation.write_bytecode(file)
    return file.getvalue()


def artifact():
    return jax.extend.mlir.serialize_portable_artifact(text(), "1.12.0", True)


def markdown(code):
    return (
        f"# Notes\n\n```python\nf = jax.jit(g)\n```\n\n~~~\nHloModule m\n~~~\n\n- It gives:\n\n  ```mlir\n{code}  ```\n"
    )


def indented(code):
    return "".join(f"  {line}\n" for line in code.splitlines())


def structure(path):
    return from_mlir.structure(loading.load(Path(path)).module).digest


SPELLINGS = {
    "crlf": lambda: text().replace("\n", "\r\n").encode(),
    "cr": lambda: ("// saved\n" + text()).replace("\n", "\r").encode(),
    "bom": lambda: text().encode("utf-8-sig"),
    "utf-16": lambda: text().replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian with no mark": lambda: text().encode("utf-16-be"),
    "latin-1 comment": lambda: ("// déjà vu\n" + text()).encode("latin-1"),
    "pasted from a web page": lambda: text().replace("  ", "\N{NO-BREAK SPACE} ").encode(),
    "gzip": lambda: gzip.compress(text().encode()),
    "gzip of utf-16": lambda: gzip.compress(text().encode("utf-16")),
    "generic": lambda: text(print_generic_op_form=True).encode(),
    "debug information": lambda: text(enable_debug_info=True).encode(),
    "no module": lambda: "\n".join(text().strip().splitlines()[1:-1]).encode(),
    "other entry": lambda: text().replace("@main", "@step").encode(),
    "markdown": lambda: markdown(indented(text())).encode(),
    "bytecode": bytecode,
    "artifact": artifact,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_reads_as_the_clean_file(spelling, tmp_path):
    (clean := tmp_path / "clean.mlir").write_text(text())
    (other := tmp_path / "mon modèle (1).mlir").write_bytes(SPELLINGS[spelling]())
    assert structure(other) == structure(clean)


def test_output_is_the_same_from_a_windows_file_and_a_pipe(hlotool_cli, monkeypatch):
    Path("clean.mlir").write_text(text())
    Path("é b.mlir.gz").write_bytes(SPELLINGS["gzip of utf-16"]())
    assert "Rewritten" in hlotool_cli("optimize", "clean.mlir").out
    expected = Path("clean.opt.mlir").read_text()
    assert "all_to_all" not in expected

    assert hlotool_cli("optimize", "é b.mlir.gz").code == 0
    assert gzip.decompress(Path("é b.opt.mlir.gz").read_bytes()).decode() == expected

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text().encode())))
    piped = hlotool_cli("optimize", "-")
    assert piped.out == expected
    assert "Rewritten" in piped.err


def test_lines_are_those_of_the_markdown_file(tmp_path):
    document = markdown(indented(NEGATE))
    (path := tmp_path / "notes.md").write_text(document)
    loaded = loading.load(path)
    (negate,) = (op for op in query.nested(loaded.module.operation) if query.name_of(op) == "stablehlo.negate")
    assert "negate" in document.splitlines()[int(query.source_line(negate.location).removeprefix(f"{path}:")) - 1]


@pytest.mark.parametrize(("make", "form"), [(bytecode, Form.BYTECODE), (artifact, Form.ARTIFACT)])
def test_binary_forms_are_written_back_as_they_came(hlotool_cli, make, form):
    Path("model.mlir").write_bytes(make())
    assert hlotool_cli("optimize", "model.mlir").code == 0
    written = loading.load(Path("model.opt.mlir"))
    assert (written.form, written.version) == (form, content.artifact_version(make()))
    assert "all_to_all" not in str(written.module)


def test_the_outputs_name_can_ask_for_another_form(hlotool_cli):
    Path("model.mlir").write_text(NEGATE)
    hlotool_cli("optimize", "model.mlir", "-o", "model.mlirbc")
    hlotool_cli("optimize", "model.mlirbc", "-o", "back.mlir")
    assert [content.read(Path(name)).form for name in ("model.mlirbc", "back.mlir")] == [Form.BYTECODE, Form.TEXT]


def test_an_exported_object_is_rewritten_and_still_runs(hlotool_cli):
    function, shape = round_trip_function()
    Path("step.jax").write_bytes(jax.export.export(function)(shape).serialize())
    assert "Rewritten" in hlotool_cli("optimize", "step.jax").out
    restored = jax.export.deserialize(bytearray(Path("step.opt.jax").read_bytes()))
    assert "stablehlo.all_to_all" not in restored.mlir_module()
    x = placed(noise(shape.shape, "float32"), grid())
    assert_close(restored.call(x), np.sin(x))


def test_an_exported_object_takes_a_longer_module_and_keeps_its_derivative():
    x = np.arange(4, dtype="float32")
    short = bytes(jax.export.export(jax.jit(jnp.negative))(x).serialize(vjp_order=1))
    long = jax.export.export(jax.jit(lambda x: x * jnp.cumsum(x) + jnp.sort(x)))(x).mlir_module_serialized
    assert len(long) > len(exported.module_in(short))
    patched = jax.export.deserialize(bytearray(exported.with_module(short, long)))
    assert_close(patched.call(x), x * np.cumsum(x) + x)
    assert patched.has_vjp()


@pytest.mark.parametrize("suffix", ["txt", "hlo.pb"])
def test_unoptimized_dumps_compute_the_same(hlotool_cli, suffix):
    mesh = grid()
    lowered = jax.jit(sharded(lambda x: pencils(x).real, mesh)).lower(shaped((12, 12, 6), "complex64", mesh))
    lowered.compile(
        {"xla_dump_to": str(Path("dump").absolute()), "xla_dump_hlo_as_proto": True, "xla_dump_hlo_as_text": True}
    )
    (dump,) = Path("dump").glob(f"*.before_optimizations.{suffix}")
    Path("model.mlir").write_text(lowered.as_text())
    assert hlotool_cli("optimize", dump, "-o", "out.mlir").code == 0
    assert hlotool_cli("verify", "model.mlir", "out.mlir").code == 0


def test_a_dump_is_rewritten_like_the_stablehlo(hlotool_cli):
    round_trip_lowered().compile({"xla_dump_to": str(Path("dump").absolute()), "xla_dump_hlo_as_text": True})
    (dump,) = Path("dump").glob("*.before_optimizations.txt")
    Path("model.mlir").write_text(text())
    hlotool_cli("optimize", dump, "-o", "out.mlir", "--report", "r.json")
    exchanges = json.loads(Path("r.json").read_text())["figures"]["all-to-all"]
    assert (exchanges["before"], exchanges["after"]) == (2, 0)
    assert hlotool_cli("verify", "model.mlir", "out.mlir").code == 0


def test_hlo_groups_by_mesh_axes_keep_their_device_order(tmp_path):
    (path := tmp_path / "m.hlo").write_text(
        "HloModule m, replica_count=4\nENTRY e {\n  x = f32[4] parameter(0)\n"
        "  ROOT y = f32[4] all-to-all(x), dimensions={0}, "
        "replica_groups=mesh['a'=2,'b'=2], device_ids=(3,1,0,2) {'b'}\n}\n"
    )
    loaded = loading.load(path)
    assert "dense<[[0, 2], [3, 1]]>" in str(loaded.module)
    assert query.device_counts(loaded.module) == (4, 1)


def test_an_entry_function_keeps_its_name(hlotool_cli):
    Path("model.mlir").write_text(SPELLINGS["other entry"]().decode())
    assert "Rewritten" in hlotool_cli("optimize", "model.mlir").out
    assert "@step(" in Path("model.opt.mlir").read_text()
    assert "@main" not in Path("model.opt.mlir").read_text()


def test_entry_chooses_among_functions_and_loses_none(hlotool_cli):
    Path("model.mlir").write_text(NEGATE + function_text("%y = call @main(%x) : (T) -> T", "outer"))
    assert hlotool_cli("optimize", "model.mlir", "--entry", "outer").code == 0
    assert str(loading.load(Path("model.opt.mlir")).module) == str(loading.load(Path("model.mlir")).module)


def test_a_bare_function_shows_its_devices_in_its_shardings(tmp_path):
    sharded_argument = '%x: tensor<4xf32> {mhlo.sharding = "{devices=[2,3]<=[6] last_tile_dim_replicate}"}'
    (path := tmp_path / "f.mlir").write_text(NEGATE.replace("%x: tensor<4xf32>", sharded_argument))
    assert query.device_counts(loading.load(path).module) == (1, 6)


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (function_text("%y = stablehlo.negate %x : T", type_="tensor<?xf32>"), "dynamic shapes"),
        (function_text("%y = stablehlo.custom_call @my_kernel(%x) : (T) -> T"), "@my_kernel at model.mlir:2"),
        (
            function_text(
                "%y = stablehlo.custom_call @ffi_op(%x) {api_version = 4 : i32, backend_config = {}} : (T) -> T"
            ),
            "@ffi_op",
        ),
    ],
)
def test_what_xla_cannot_compile_passes_through(hlotool_cli, program, cause):
    Path("model.mlir").write_text(program)
    ran = hlotool_cli("optimize", "model.mlir", "--report", "r.json", "--report", "r.html")
    assert ran.code == 0, ran.err
    assert cause in ran.out
    assert json.loads(Path("r.json").read_text())["status"] == "uncompiled"
    assert structure("model.opt.mlir") == structure("model.mlir")


def test_a_shape_polymorphic_export_passes_through(hlotool_cli):
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 8"), "complex64")
    Path("f.jax").write_bytes(jax.export.export(jax.jit(jnp.fft.fft))(shape).serialize())
    assert "dynamic shapes" in hlotool_cli("optimize", "f.jax").out
    x = noise((3, 8))
    assert_close(jax.export.deserialize(bytearray(Path("f.opt.jax").read_bytes())).call(x), np.fft.fft(x))
