import numpy as np
import polars as pl
from matplotlib.backends.backend_agg import FigureCanvasAgg

from nnfs_cli.reports.figures import canvas


def test_long_column_name_does_not_shrink_axes(nnet, train, monkeypatch):
    x, z = np.random.default_rng(0).normal(size=(2, 100))
    pl.DataFrame({"WIDE" * 30: x, "z": z, "y": x + z}).write_csv("t.csv")
    run = train("dataset: {path: t.csv, target: y}\nlayers: [{type: dense, units: 1}]")
    figures = []
    monkeypatch.setattr(
        canvas, "FigureCanvasAgg", lambda f: figures.append(f) or FigureCanvasAgg(f)
    )
    nnet("explain", run, "--data", "t.csv", "--row", 1)
    nnet("explain", run)
    nnet("plot", run)
    titles = "Row 1", "Column importance", "SHAP values"
    plots = [f.axes[0] for f in figures if f.axes[0].get_title("left").startswith(titles)]
    assert len(plots) == len(titles) + 1  # report.html has an aggregated copy of the SHAP figure
    for axes in plots:
        assert axes.bbox.width / axes.figure.dpi > 4.5
