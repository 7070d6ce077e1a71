import shutil

import pytest
from playwright.sync_api import sync_playwright

from bp_zoo.analysis.boards import make_boards
from bp_zoo.reporting.report import write_report
from bp_zoo.training.run_folder import RunFolder

HOSTILE = '</script><img src=x onerror="document.title=1">'
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_page_works_from_disk_by_keyboard_at_phone_width(tmp_path, finished_run):
    record = RunFolder(finished_run).record() | {"options": {}}
    accuracies = {"plain": 9.0, "se": 100.0, "bp": 20.0}
    runs = [record | {"block": block, "architecture": f"net_{block}", "top1": n} for block, n in accuracies.items()]
    score = record | {"model": HOSTILE, "data": HOSTILE, "untrained_attention": False, "precision": "fp32"}
    write_report(tmp_path, make_boards(runs, [score], {}), title="Board")
    flags = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=flags)
        page = browser.new_context(
            viewport={"width": 360, "height": 700}, permissions=["clipboard-read", "clipboard-write"]
        ).new_page()
        problems, requests = [], []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "index.html").as_uri())

        def shown():
            return page.locator("tbody th:visible").all_inner_texts()

        def press(*keys):
            for key in keys:
                page.keyboard.press(key)

        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        press("Tab", "Tab", "Tab", "Tab", "Tab", "Enter")  # board, filter, table, Model, Top-1
        assert shown() == ["net_se", "net_bp", "net_plain"]
        press("Enter")
        assert shown() == ["net_plain", "net_bp", "net_se"]
        page.get_by_label("Filter by model").fill(" SE")
        assert shown() == ["net_se"]
        page.get_by_label("Copy the code for net_se").press("Enter")
        page.get_by_text("Copied").wait_for()
        assert page.evaluate("navigator.clipboard.readText()").endswith('timm.create_model("net_se", num_classes=3)')
        page.get_by_label("Filter by model").fill("")
        page.locator("#board").press("ArrowDown")
        assert shown() == [HOSTILE] and page.title() == "Board"
        assert not problems and [url for url in requests if not url.startswith("data:")] == [requests[0]]
        browser.close()
