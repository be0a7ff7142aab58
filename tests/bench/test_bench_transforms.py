from cli_support import hlotool_cli  # noqa: F401

from hlotool.bench.measuring import timing
from hlotool.bench.output import tables
from hlotool.bench.overheads import transforms
from hlotool.bench.results import Overhead, Results


def test_transforms_are_timed_beside_a_copy(hlotool_cli, monkeypatch):
    monkeypatch.setattr(transforms, "_CASES", {"small": [("float32", (12, 50, 60), 2)]})
    ran = hlotool_cli("bench", "transforms", "--target", "cpu", "--runs", 2, "--format", "markdown")
    header, _, row, mean, _ = (line.split("|")[1:-1] for line in ran.out.splitlines() if line.startswith("|"))
    assert {" jax.jit ", " hlotool ", " copy ", " of a copy's speed "} <= set(header)
    assert row[0] == " 2-D, float32[12, 50, 60] " and row[-1] == mean[-1]


def test_each_group_has_its_own_mean_and_range_against_the_best_library():
    def row(group, fftw, ducc):
        seconds = {"jax.jit": 9, "hlotool": 1, "FFTW": fftw, "ducc0": ducc, "copy": 0.5}
        return Overhead("", {who: timing.times_of([each]) for who, each in seconds.items()}, group=group)

    rows = [row("easy", 2, 3), row("easy", 9, 8), row("hard", 0.5, 1)]
    (table,) = tables.tables_of(Results({}, {"layers": 1}, overheads={"transforms": rows}))
    best = {cells[0]: cells[table.columns.index("over the best library")] for cells in table.rows}
    assert (best["geometric mean, easy 2"], best["geometric mean, hard 1"]) == ("4.00×", "0.50×")
    assert best["range, easy 2"] == "2.00–8.00×"
