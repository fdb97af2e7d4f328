import shutil

import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import ncekit

AWKWARD = ["<b>x</b>", "<script>alert(1)</script>", "$\\frac$", "_hidden", "鳥", "=1+1", "a&b", '"']


def test_the_report_in_a_browser(model_folder, corpus):
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("there is no chromium on the PATH to open the report in")
    table = pl.read_csv(corpus / "labels.csv").with_columns(path=f"{corpus}/" + pl.col("path"))
    names = dict(zip(table["word"].unique(), AWKWARD, strict=True))
    ncekit.probe(model_folder, table.with_columns(pl.col("word").replace(names)), "word")
    ncekit.probe(model_folder, table, "speaker", regression=True)

    url, events = model_folder.with_suffix(".report.html").as_uri(), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.on("request", lambda r: r.url.startswith("data:") or events.append(r.url))
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(event))
        page.goto(url)
        assert events == [url]
        assert page.locator("body > :first-child h1").inner_text() == "Learned"
        assert page.locator("script").count() == 0
        assert sorted(page.locator(".matrix tbody th").all_inner_texts()) == sorted(AWKWARD)
        assert {"<b>x</b>", "$\\frac$", "_hidden"} < set(
            page.locator("svg text").all_text_contents()
        )
        charts = page.locator("figure svg").all()
        assert len(charts) == 8
        for width in (1200, 380):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert all(chart.bounding_box()["height"] > 150 for chart in charts)
