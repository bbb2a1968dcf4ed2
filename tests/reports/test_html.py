import shutil

import pytest
from playwright.sync_api import sync_playwright

import conformance
from conformance.reports.html import render


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_the_page_works_offline_and_filters(tmp_path):
    runtimes = ["onnxruntime", "tests.faulty_backends:SwappedGates", "tests.faulty_backends:Markup"]
    report = conformance.run(runtimes=runtimes, exports=["node"], pattern="gru-after-op14-f32 or lstm-op14-f32")
    (path := tmp_path / "report.html").write_text(render(report))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_context(offline=True).new_page()
        events = []
        page.on("request", lambda request: events.append(request.url))
        page.on("pageerror", events.append)
        page.goto(path.as_uri())
        assert events == [path.as_uri()]
        assert page.title() == "Conformance report"
        assert [page.locator(f"figure.{kind}").count() for kind in ("gates", "errors", "heat")] == [1, 1, 1]
        assert page.locator("#counts").bounding_box()["y"] < 200
        assert "gate-order.rzn" in page.locator("li a").first.inner_text()
        page.locator('#matrix td[data-state="wrong"]').click()
        opened = page.locator("dialog").inner_text()
        assert all(
            words in opened for words in ("SwappedGates", "gate-order.rzn", "Smallest failing case", "--reproducers")
        )
        page.keyboard.press("Escape")
        assert page.locator("article:visible").count() == 2
        page.select_option("[name=status]", "mismatch")
        assert page.locator("article:visible").count() == 1
        page.select_option("[name=party]", "tests.faulty_backends:Markup on cpu")
        assert page.locator("article:visible").count() == 0
        assert events == [path.as_uri()]
