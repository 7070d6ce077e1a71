"""The page in a real browser, opened from disk, on a desk and on a phone."""

import shutil
from itertools import combinations

import pytest
from playwright.sync_api import expect, sync_playwright

from bp_zoo.analysis.boards import make_boards
from bp_zoo.analysis.rows import speed_key
from bp_zoo.attention import BLOCKS
from bp_zoo.reporting.report import write_report
from bp_zoo.training.run_folder import RunFolder

HOSTILE = '</script><img src=x onerror="document.title=1">'
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
RANKING = [*BLOCKS, "plain", HOSTILE]
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium")


@pytest.fixture(scope="module")
def report(tmp_path_factory, finished_run):
    """A board of one run, then one of every block in the order of RANKING, then a listed graft."""
    record = RunFolder(finished_run).record() | {"options": {}}
    runs, speeds = [record | {"dataset": "a", "recipe_name": "alone"}], {}
    for place, block in enumerate(RANKING):
        run = record | {"block": block, "architecture": f"net_{block}", "params": 270_000 + 100 * (place % 7) ** 4}
        runs += [run | {"seed": seed, "top1": 70 - place / 20 + seed / 10} for seed in (0, 1)]
        latency = 1 + place % 5 / 3
        speeds[speed_key(run)] = {"latency_ms": latency, "images_per_second": 9, "peak_mb": 9, "speed_hardware": "CPU"}
    runs[1 + 2 * RANKING.index("se")]["weights"] = "net_se.tag"
    score = record | {"model": HOSTILE, "data": HOSTILE, "untrained_attention": True, "precision": "fp32"}
    folder = tmp_path_factory.mktemp("report")
    write_report(folder, make_boards(runs, [score], speeds), title="Board")
    return (folder / "index.html").as_uri()


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=BROWSER, args=flags) as launched:
        yield launched


@pytest.fixture(params=[1280, 375])
def page(request, browser, report):
    screen, permissions = {"width": request.param, "height": 700}, ["clipboard-read", "clipboard-write"]
    with browser.new_context(viewport=screen, permissions=permissions) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda sent: sent.url.startswith((report, "data:")) or problems.append(sent.url))
        page.goto(report)
        yield page
        assert not problems and page.title() == "Board"
        assert page.evaluate("document.documentElement.scrollWidth") <= request.param


def shown(page):
    return page.locator(".results tbody tr:visible").evaluate_all("rows => rows.map(row => row.dataset.block)")


def boxes(locator):
    return locator.evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())")


def overlap(a, b):
    return a["left"] < b["right"] and b["left"] < a["right"] and a["top"] < b["bottom"] and b["top"] < a["bottom"]


def test_it_opens_on_the_ranking_with_each_blocks_paper(page):
    assert shown(page) == RANKING
    expect(page.locator("[data-column=difference]:visible").nth(1)).to_have_text("+" + f"{len(BLOCKS) / 20:.2f}")
    assert page.locator("cite:visible").all_inner_texts() == [block.paper for block in BLOCKS.values()]


def test_filters_find_names_titles_and_kinds(page):
    search, kind = page.get_by_label("Filter by name"), page.get_by_label("Attends to")
    for words, expected in ((" PLAIN", ["plain"]), ("binary pooling", ["bp", "bp_lite", "bp_spatial"]), ("qq", [])):
        search.fill(words)
        assert shown(page) == expected
    expect(page.get_by_text("No model matches.").locator("visible=true")).to_have_count(1)
    search.fill("")
    kind.select_option(label="kernels")
    kernels = [name for name, block in BLOCKS.items() if block.kind == "kernels"]
    assert kernels and shown(page) == [*kernels, "plain"]
    assert page.locator(".blocks strong:visible").all_inner_texts() == kernels
    assert page.locator("svg:visible").first.locator("g:not(.filtered) text").all_text_contents() == shown(page)


def test_the_address_keeps_the_view_and_back_returns_to_it(page):
    page.get_by_label("Filter by name").fill("bp")
    page.get_by_label("Attends to").select_option(label="channels")
    for _ in range(2):
        page.get_by_role("button", name="Top-1", exact=False).nth(1).press("Enter")
    assert shown(page) == ["bp_lite", "bp"]
    page.reload()
    assert shown(page) == ["bp_lite", "bp"]
    page.locator("#board").press("ArrowDown")
    assert shown(page) == ["bp"]
    page.locator("#board").press("ArrowDown")
    page.get_by_label("Filter by name").fill("")
    expect(page.locator(".model:visible")).to_have_text(HOSTILE)
    page.go_back()
    expect(page.locator("h2:visible").first).to_contain_text("recipe alone")
    page.go_back()
    expect(page.locator(".model:visible")).to_have_text(["net_bp_lite", "net_bp"])
    page.goto(page.url.partition("#")[0] + "#gone?sort=gone&kind=gone")
    expect(page.locator(".model:visible")).to_have_count(len(RANKING))
    assert shown(page) == RANKING


def test_copying_says_what_it_gives_and_moves_nothing(page):
    assert page.locator(".has-weights .model:visible").all_inner_texts() == ["net_se.tag"]
    page.get_by_label("Copy the code for net_se.tag").click()
    expect(page.locator("#status")).to_contain_text('timm.create_model("net_se.tag", pretrained=True)')
    low = page.get_by_label("Copy the code for net_tsa")
    low.evaluate("button => button.scrollIntoView({block: 'end'})")
    before = low.bounding_box()
    for _ in range(2):
        page.mouse.click(before["x"] + 9, before["y"] + 9)
        expect(page.locator("#status")).to_contain_text("net_tsa")
        expect(page.locator("#status")).to_be_in_viewport(ratio=1)
        assert low.bounding_box() == before
    line = page.evaluate("navigator.clipboard.readText()")
    assert 'timm.create_model("net_tsa", num_classes=3)  # untrained' in line


def test_without_a_clipboard_the_line_is_selected(page):
    page.evaluate("Object.defineProperty(navigator, 'clipboard', {value: undefined})")
    page.get_by_label("Copy se as a layer").click()
    expect(page.locator("#status")).to_contain_text("create_block")
    assert page.evaluate("String(getSelection())") == 'import bp_zoo; layer = bp_zoo.create_block("se", channels=64)'


@pytest.mark.parametrize("board", [0, 2])
def test_tab_brings_every_column_into_view(page, board):
    page.locator("#board").select_option(index=board)
    headers = page.locator(".results thead button:visible")
    [frame], count = boxes(page.get_by_role("region", name="Results")), headers.count()
    headers.first.focus()
    for key in ["Tab"] * (count - 1) + ["Shift+Tab"] * (count - 2):
        page.keyboard.press(key)
        [pinned], [column] = boxes(headers.first.locator("..")), boxes(page.locator("th:has(:focus)"))
        assert pinned["right"] - 1 <= column["left"] and column["right"] <= frame["right"] + 1


def test_every_point_has_its_name_and_no_name_covers_another(page):
    for cost in ("Latency", "Parameters"):
        names = page.get_by_role("img", name=f"against {cost}").locator("g text")
        assert names.all_text_contents() == RANKING
        found = names.evaluate_all(
            "all => all.map(each => each.getBBox()).map(b => new DOMRect(b.x, b.y + 1, b.width, b.height - 2).toJSON())"
        )
        assert not any(overlap(a, b) for a, b in combinations(found, 2))
