import sys
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest

import nnfs_cli

MARKUP_NAMES = ["<script>alert(1)</script>", '"><img src=//x>', "</table>&amp;", "{{ 7*7 }}$x^$"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.urls, self.texts = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_report_escapes_names_and_has_no_external_urls(nnet, train):
    classes = np.arange(120) % 4
    x = np.random.default_rng(0).normal(classes, 0.5)
    names = np.array(MARKUP_NAMES)
    columns = {
        MARKUP_NAMES[0]: x,
        MARKUP_NAMES[1]: names[np.arange(120) % 3],
        "<b>y": names[classes],
    }
    pl.DataFrame(columns).write_csv("t.csv")
    config = "dataset: {path: t.csv, target: <b>y}\nlayers: [{type: dense, units: 4}]"
    name = "&lt;run" if sys.platform == "win32" else "<i>run"  # Windows allows no < in a name
    run = train(config, "--out", name)
    nnet("explain", run)
    assert nnet("plot", run).stdout.endswith("report.html\n")

    page = Page(run / "report.html")
    assert not page.tags & {"script", "b", "i"}
    assert {*MARKUP_NAMES, "<b>y", name} <= set(page.texts)
    assert all(url.startswith(("data:", "#")) for url in page.urls)
    image_urls = [url for url in page.urls if url.startswith("data:image/png")]
    assert len(image_urls) == len(list(run.glob("*.png")))
    assert any(text.startswith("By log loss on") for text in page.texts)


@pytest.mark.parametrize("overrides", [["split.test=0.3"], ["split.train=1", "ensemble.folds=3"]])
def test_report_identifies_worst_row_by_line_number(nnet, train_houses, houses, overrides):
    """Every third price has an error that grows with the row index, and the first is missing."""
    prices = houses["price"].to_numpy() + np.arange(300) * 1e5 * (np.arange(300) % 3 == 0)
    houses.with_columns(price=pl.Series(prices).scatter(0, None)).write_csv("houses.csv")
    run = train_houses("price", "training.epochs=1", *overrides)
    nnet("plot", run, "--keep", "area", "--keep", "town", "--keep", "price")

    texts = Page(run / "report.html").texts
    start = next(index for index, text in enumerate(texts) if text.startswith("line "))
    location, area, town, actual, predicted, residual = texts[start : start + 6]
    row = int(location.removeprefix("line ")) - 2
    assert row % 3 == 0 and row > 250
    assert (float(area), town) == houses["area", "town"].row(row)
    assert float(actual.replace(",", "")) == pytest.approx(prices[row], rel=1e-6)
    difference = prices[row] - float(predicted.replace(",", ""))
    assert float(residual.replace(",", "")) == pytest.approx(difference, abs=1)
    if len(overrides) == 1:
        expected = nnfs_cli.load(run).predict(houses[row])[0]
        assert float(predicted.replace(",", "")) == pytest.approx(expected, rel=1e-5)
