"""What takes the time and was not improved comes first, with the reason and a next step."""

import json

import jax
import jax.numpy as jnp
import pytest
from cli_support import hlotool_cli  # noqa: F401
from support import grid, noise, placed

import hlotool
from hlotool.report import summary
from hlotool.report.report import findings_of


def spectrum(x):
    y = jnp.sin(x)
    return jnp.fft.fft2(y)


def first_left(report):
    return json.loads(report.to_json())["left_alone"][0]


@pytest.mark.parametrize(
    ("shape", "options", "reason", "step"),
    [
        ((240, 200), {"exact": True}, "exact mode", "exact=True"),
        ((240, 200), {"kernels": False}, "turned off", "kernels=False"),
        ((24, 20), {}, "too small", "kernels=True"),
    ],
)
def test_an_fft_without_a_kernel_says_why_in_every_format(shape, options, reason, step):
    report = hlotool.jit(spectrum, **options).report(noise(shape))
    left = first_left(report)
    assert (left["ops"], left["rewrite"], left["basis"]) == (["fft"], "FFT kernels", "estimated")
    assert left["source"] == f"{__file__}:{spectrum.__code__.co_firstlineno + 2}"
    assert reason in left["reason"] and step in left["next_step"]
    for text in (str(report), report.to_markdown(), report.to_html()):
        assert text.index("Left alone") < text.index(reason) < text.index("passes over memory") < text.index("Declined")
    assert "\n".join(summary.lines(findings_of(report))).count(reason) == 1


@pytest.mark.parametrize(("length", "step"), [(8192, "Turn `four-step` on"), (1009, "Turn `Bluestein` on")])
def test_a_length_that_needs_another_rewrite_names_it(length, step, hlotool_cli, tmp_path):
    (tmp_path / "model.mlir").write_text(jax.jit(jnp.fft.fft).lower(noise((16, length))).as_text())
    ran = hlotool_cli("optimize", "model.mlir", "--target", "cpu", "--only", "fft-kernels", "--report", "report.json")
    assert ran.code == 0
    left = json.loads((tmp_path / "report.json").read_text())["left_alone"][0]
    assert f"its length {length}" in left["reason"] and step in left["next_step"]


def test_a_profile_times_the_shares():
    left = first_left(hlotool.jit(lambda x: x @ x).report(jnp.ones((300, 300)), profile=True))
    assert (left["ops"], left["basis"], left["rewrite"]) == (["dot"], "timed", "") and left["next_step"]


def test_generated_kernels_are_not_left_alone():
    report = hlotool.jit(jnp.fft.fft2, kernels=True).report(noise((240, 200)))
    assert json.loads(report.to_json())["left_alone"] == []


def test_a_source_stays_text_on_the_page():
    names = {"jnp": jnp}
    exec(compile("def f(x): return jnp.sort(x)", "/<b>bold.py", "exec"), names)
    page = hlotool.jit(names["f"]).report(jnp.ones(999)).to_html()
    assert "&lt;b&gt;bold.py" in page.partition("Left alone")[2].partition("</table>")[0] and "<b>bold" not in page


def test_only_a_program_with_exchanges_hears_of_them():
    def hint(function, x):
        hints = json.loads(hlotool.jit(function, kernels=False).report(x).to_json())["hints"]
        return next(each["text"] for each in hints if each["subject"] == "data movement")

    assert "exchange" not in hint(jnp.transpose, noise((600, 500)))
    assert "exchange" in hint(jnp.fft.fftn, placed(noise((96, 90, 60)), grid(3, 1)))
