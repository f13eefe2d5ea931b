from pathlib import Path

import numpy as np
import polars as pl
import pytest

import nnfs_cli
from nnfs_cli.preprocessing.drift import DriftCollector
from nnfs_cli.reports import run_figures
from nnfs_cli.reports.figures.forecast import plot_forecast

DAYS = np.arange(400)
ADVICE = "a random split overestimates forecast accuracy"
SETTING = "split: {kind: time, column: 'day: local'}"
CONFIG = """
dataset: {path: t.csv, target: y}
layers: [{type: dense, units: 1}]
training: {epochs: 2}
"""


def write_table(signal, as_classes=False, name="day: local", seed=0):
    random = np.random.default_rng(seed)
    x, noise, other = random.normal(size=(3, len(DAYS)))
    y = x + noise + signal
    start = np.datetime64("2021-01-01")
    columns = {"unrelated": start + (100 * other).astype(int), name: start + DAYS, "x": x}
    frame = pl.DataFrame(columns | {"y": np.where(y > y.mean(), "a", "b") if as_classes else y})
    frame = frame.sample(fraction=1, shuffle=True, seed=seed)
    frame.write_csv("t.csv")
    return frame


@pytest.mark.parametrize("as_classes", [False, True])
def test_trending_target_suggests_valid_time_split(nnet, as_classes):
    write_table(DAYS / 100, as_classes)
    stderr = nnet("init", "t.csv", "--target", "y").stderr
    assert ADVICE in stderr and SETTING in stderr
    assert f"# {SETTING}" in Path("t.yaml").read_text()
    Path("c.yaml").write_text(CONFIG)
    assert SETTING in nnet("train", "c.yaml").stderr
    assert SETTING in nnet("check", "c.yaml", "dataset.drop=['day: local']").stderr
    Path("c.yaml").write_text(CONFIG + SETTING)
    assert ADVICE not in nnet("check", "c.yaml").stderr


@pytest.mark.parametrize("as_classes", [False, True])
def test_stationary_target_suggests_no_time_split(nnet, as_classes):
    Path("c.yaml").write_text(CONFIG)
    for seed in range(10):
        write_table(2 * (DAYS % 7 == 0), as_classes, seed=seed)
        assert ADVICE not in nnet("check", "c.yaml").stderr
    write_table(DAYS / 100, as_classes, "date_of_birth")
    assert ADVICE not in nnet("check", "c.yaml").stderr


@pytest.fixture
def forecast_axes(monkeypatch):
    """A list that receives the axes of forecast.png when it is plotted."""
    plots = []

    def record_axes(*arguments):
        plots.extend(plot_forecast.__wrapped__(*arguments).axes)
        return plot_forecast(*arguments)

    monkeypatch.setattr(run_figures, "plot_forecast", record_axes)
    return plots


def test_forecast_plot_is_in_time_order(nnet, train, forecast_axes):
    frame = write_table(DAYS / 100).sort("day: local").tail(40)
    run = train(CONFIG + SETTING, "split.validation=0.2", "split.test=0.1")
    assert "Warning" not in nnet("plot", run).stderr
    assert "forecast.png draws single rows" in (run / "report.html").read_text(encoding="utf-8")
    (axes,) = forecast_axes
    (target,) = nnfs_cli.load(run).task.columns
    nnet("plot", run, "--keep", "day: local", "--keep", target)
    assert 'alt="forecast.png"' in (run / "report.html").read_text(encoding="utf-8")

    expected = nnfs_cli.load(run).predict_frame(frame, interval=0.9, drift=DriftCollector())
    actual, predicted = axes.lines
    assert (actual.get_xdata() == frame["day: local"].to_numpy()).all()
    assert list(actual.get_ydata()) == frame["y"].to_list()
    assert predicted.get_ydata() == pytest.approx(expected["prediction"].to_numpy(), abs=1e-4)
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert {*band} == {*expected["lower"], *expected["upper"]}


def test_forecast_warns_only_of_distant_dates(nnet, train):
    frame = write_table(DAYS / 100).drop("y")
    run = train(CONFIG + SETTING, "split.validation=0.2", "split.test=0.2")
    assert "day: local" not in nnet("predict", run, "t.csv").stderr
    for day, is_distant in (("2022-12-01", False), ("2202-12-01", True), ("2012-12-01", True)):
        frame.head(2).with_columns(pl.lit(day).alias("day: local")).write_csv("new.csv")
        assert ("Check the year" in nnet("predict", run, "new.csv").stderr) == is_distant


def test_forecast_plot_adds_detail_panel_for_long_numeric_time_axis(nnet, train, forecast_axes):
    write_table(DAYS / 100)
    split = "split: {kind: time, column: x, train: 0.2, test: 0.8}"
    nnet("plot", train(CONFIG + split))
    assert [(len(axes.lines[0].get_xdata()), len(axes.collections)) for axes in forecast_axes] == [
        (160, 0),
        (150, 0),
    ]
