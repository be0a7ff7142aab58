from cli_support import hlotool_cli  # noqa: F401

from hlotool.bench import transforms


def test_transforms_are_timed_beside_a_copy(hlotool_cli, monkeypatch):
    monkeypatch.setattr(transforms, "_CASES", [("float32", (12, 50, 60), 2)])
    ran = hlotool_cli("bench", "transforms", "--target", "cpu", "--runs", 2, "--format", "markdown")
    header, _, row, mean = (line.split("|")[1:-1] for line in ran.out.splitlines() if line.startswith("|"))
    assert {" jax.jit ", " hlotool ", " copy ", " of a copy's speed "} <= set(header)
    assert row[0] == " 2-D, float32[12, 50, 60] " and row[-1] == mean[-1]
