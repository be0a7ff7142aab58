"""The HTML report, in headless Chromium."""

import re
import shutil

import pytest
from cli_support import function_text
from jaxlib.mlir import ir
from report_support import report_of, three_programs

import hlotool
from hlotool.report import making
from hlotool.rewrite.common.log import Event
from hlotool.xla.compiling.compiler import new_context

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
ATTACK = "</script><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_page(browser, tmp_path):
    """Fails if a page asks for anything but itself, or logs anything."""
    events = []

    def open_(text, **options):
        (path := tmp_path / "report.html").write_text(text)
        page = browser.new_page(offline=True, **options)
        page.on("request", lambda request: request.url == path.as_uri() or events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(error))
        page.goto(path.as_uri())
        return page

    yield open_
    assert events == []


def pair(*texts):
    return making.of_pair(*(making.Side("m", ir.Module.parse(text, new_context()), None) for text in texts), "cpu")


def chain(length, opcode_at):
    lines = "".join(f"%{i + 1} = stablehlo.{opcode_at(i)} %{i} : T\n" for i in range(length))
    return function_text(f"%0 = stablehlo.abs %x : T\n{lines}%y = stablehlo.abs %{length} : T")


def luminance(color):
    channels = [int(value) / 255 for value in re.findall(r"\d+", color)[:3]]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_is_readable(open_page, scheme):
    page = open_page(report_of().to_html(), color_scheme=scheme)
    colors = page.evaluate("""() => {
        const behind = (node) => {
            const color = getComputedStyle(node).backgroundColor;
            return color === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : color;
        };
        const ink = (node) => getComputedStyle(node)[node instanceof SVGElement ? "fill" : "color"];
        const nodes = [...document.querySelectorAll("body, h1, p, td, th, button, text, .row > div, .row b, .row i")];
        return nodes.map((node) => [ink(node), behind(node)]);
    }""")
    assert (luminance(colors[0][1]) < 0.1) == (scheme == "dark")
    for pair_ in set(map(tuple, colors)):
        darker, lighter = sorted(map(luminance, pair_))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, pair_
    assert page.locator("figure").first.locator("g.collective").count() == 2
    assert page.locator("figure").last.locator("g.collective").count() == 0


def test_folding_and_search(open_page):
    before, after = (chain(100, lambda i, x=x: {50: x, 90: "tanh"}.get(i, "sine")) for x in ("negate", "cosine"))
    section = open_page(pair(before, after).to_html()).locator("#stablehlo")
    lines = section.locator(".rows .row")
    assert lines.count() == 5
    assert section.locator(".rows b").all_inner_texts() == ["negate", "cosine"]

    section.locator(".fold").first.click()
    assert lines.count() == 56
    section.get_by_role("searchbox").fill("TANH")
    assert (lines.count(), section.locator("mark").all_inner_texts()) == (1, ["tanh", "tanh"])
    section.get_by_role("searchbox").fill("")
    section.get_by_role("checkbox").uncheck()
    assert lines.count() == 105


def test_ten_thousand_changed_ops_draw_few_rows_and_can_all_be_found(open_page):
    before, after = (chain(10_000, lambda i, x=x: x if i < 9_999 else "tanh") for x in ("sine", "cosine"))
    page = open_page(pair(before, after).to_html())
    assert page.locator("body *").count() < 5_000
    page.get_by_role("searchbox").fill("tanh")
    assert page.locator("output").inner_text() == "1 found"


def test_names_stay_text(open_page):
    page = open_page(report_of(ATTACK, declined=[Event(ATTACK, ATTACK, ATTACK)]).to_html())
    assert page.locator("h1").inner_text() == ATTACK
    assert page.title() != "ran"

    quoted = ATTACK.replace('"', "")
    call = function_text(f'%y = stablehlo.custom_call @"{quoted}"(%x) : (T) -> T loc("{quoted}":1:1)')
    page = open_page(pair(chain(1, lambda _: "sine"), call).to_html())
    assert quoted in page.locator(".rows").inner_text()
    assert page.locator("img").count() == 0


def test_a_notebook_shows_it_in_a_frame_of_its_own(open_page):
    page = open_page(f"<!doctype html><meta charset=utf-8><p>cell</p>{report_of()._repr_html_()}")
    assert "all_to_all" in page.frame_locator("iframe").locator("#stablehlo .rows").inner_text()
    assert page.locator("table").count() == 0


def test_the_page_of_a_run_lists_each_program_and_holds_the_diffs(open_page, tmp_path):
    with hlotool.enable(report=tmp_path / "run.html"):
        three_programs()
    page = open_page((tmp_path / "run.html").read_text())
    assert page.locator("#programs tbody tr").count() == 3 and page.locator("main b").count() == 0
    page.locator("#programs a").first.click()
    page.locator("#program-1 summary").click()
    assert "fft" in page.frame_locator("#program-1 iframe").locator("#hlo .rows").inner_text()
