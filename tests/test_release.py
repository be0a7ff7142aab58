"""What the last release wrote and offered still works.

Commit a00f991 wrote the files in `samples/release`, on jax 0.12.1. The report's lists of changed lines are cut to two.
The files of kernels are read in `kernels/test_formats.py`.
Never write them again with newer code: users hold files like these.
"""

import inspect
import json
import shutil
import tomllib
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

import jaxlib
import pytest
import typer
from cli_support import hlotool_cli  # noqa: F401

import hlotool
from hlotool.building import plans
from hlotool.building.program import Program
from hlotool.cache.store import Store
from hlotool.cli import app
from hlotool.files import compiling
from hlotool.report.counting import Counts
from hlotool.report.report import Report
from hlotool.rewrite import passes
from hlotool.settings import Settings

RELEASE = Path(__file__).parent / "samples" / "release"
MODEL = RELEASE / "model.mlir"
SURFACE = json.loads((RELEASE / "surface.json").read_text())


def tactic_file(target, folder):
    """Gives its path and pins. A program's id hashes MLIR's bytecode, so a JAX that writes other bytes has another."""
    text = (RELEASE / f"{target}.toml").read_text()
    ((written_id, program),) = tomllib.loads(text)["programs"].items()
    if (program_id := SURFACE["program_ids"].get(jaxlib.__version__)) is None:
        source, compiler = compiling.open_file(MODEL, "cpu")
        program_id = Program(source.module, compiler, Settings()).id
    (path := folder / "tactics.toml").write_text(text.replace(written_id, program_id))
    return path, {key: site["tactic"] for key, site in program["sites"].items()}


def paths(value, prefix=""):
    """Of every key in a JSON document."""
    if isinstance(value, list):
        return {path for item in value for path in paths(item, f"{prefix}[]")}
    items = value.items() if isinstance(value, dict) else ()
    return {prefix} | {path for key, item in items for path in paths(item, f"{prefix}/{key}")}


def test_a_cpu_tactic_file_gives_the_same_build_and_a_report_with_every_key(hlotool_cli, tmp_path):
    tactics, pins = tactic_file("cpu", tmp_path)
    shutil.copy(MODEL, tmp_path)
    ran = hlotool_cli(
        "optimize", "model.mlir", "--target", "cpu", "--tactics", tactics, "--strict-tactics", "--report", "report.json"
    )
    assert (ran.code, ran.err) == (0, "")
    old, new = (json.loads((folder / "report.json").read_text()) for folder in (RELEASE, tmp_path))

    assert {site["key"]: site["chosen"] for site in new["tactics"]} == pins
    assert pins["tiling-9520a3-1"] == "tile-8" and pins["merge-exchanges-8e23b0-1"] == "none"  # not the defaults
    fired_then, fired_now = ({(x["subject"], x["source"]) for x in report["fired"]} for report in (old, new))
    assert fired_now == fired_then
    assert new["schema"] == old["schema"]
    assert paths(old) - paths(new) == set()


def test_an_h100_tactic_file_gives_the_same_pins(h100s, tmp_path):
    tactics, pins = tactic_file("h100", tmp_path)
    outcome = compiling.optimize(*compiling.open_file(MODEL, "h100"), Settings(tactics=tactics, strict_tactics=True))
    assert {ranking.site.key: ranking.site.chosen for ranking in outcome.sites} == pins
    assert pins["overlap-21fa73-1"] == "chunks-4" and outcome.chosen.log.has("overlap")


def test_cache_entries_open_whole(hlotool_cli, tmp_path):
    store = Store.at(shutil.copytree(RELEASE / "cache", tmp_path / "cache"))
    verified, listed = (hlotool_cli("cache", command, "--cache-dir", store.folder) for command in ("verify", "list"))
    assert (verified.code, verified.out) == (0, "2 entries, 4.6 KiB, all sound\n")
    assert sorted(line.split()[1] for line in listed.out.splitlines()[:-1]) == ["outcome", "plan"]

    (key,) = (header.key for header in map(store.header, store.files()) if header.key.kind == "plan")
    # The key names the machine that wrote it, so no real fingerprint matches it here.
    tuning = SimpleNamespace(store=store, plan=lambda: key, program=SimpleNamespace(settings=Settings(tune=True)))
    assert plans.load(tuning).record.pins == {"program": "rewrite", "cancel-ffts": "on"}


def test_the_benchmarks_json_has_every_key(hlotool_cli):
    old = json.loads((RELEASE / "bench.json").read_text())
    old["machine"]["versions"].pop("jaxdecomp")  # listed only if it is installed
    arguments = ("round_trip", "calls", "--size", 16, "--runs", 1, "--target", "cpu", "--no-peer", "--format", "json")
    new = hlotool_cli("bench", *arguments).json
    assert new["schema_version"] == old["schema_version"]
    assert paths(old) - paths(new) == set()


@pytest.mark.parametrize(("line", "flags"), SURFACE["flags"].items(), ids=SURFACE["flags"])
def test_every_command_keeps_its_flags_and_arguments(line, flags):
    command = typer.main.get_command(app)
    for word in line.split()[1:]:
        command = command.commands[word]
    offered = [flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)]
    assert set(flags) <= set(offered)
    assert [x for x in offered if not x.startswith("-")] == [x for x in flags if not x.startswith("-")]


def test_every_public_name_and_argument_remains():
    assert set(SURFACE["names"]) <= set(hlotool.__all__)
    assert all(callable(getattr(hlotool, name)) for name in SURFACE["names"])
    for name, arguments in SURFACE["arguments"].items():
        offered = list(inspect.signature(getattr(hlotool, name)).parameters)
        assert set(arguments) <= set(offered) and offered[0] == arguments[0]
    assert set(SURFACE["counts"]) <= {field.name for field in fields(Counts)}
    assert set(SURFACE["report"]) <= set(dir(Report))


def test_every_rewrite_keeps_its_name_key_and_tactics():
    by_name = {name: step for step in passes.registered() if not step.is_helper for name in step.purposes}
    for name, released in SURFACE["rewrites"].items():
        assert passes.slug(name) == released["key"]
        assert set(released["tactics"]) <= set(by_name[name].tactics), name
