"""A default report holds no absolute path, and no cell or figure of single rows."""

import base64
import json
import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml

from nnfs_cli.config.raw_config import RawConfig
from nnfs_cli.inspection.attributions import SampleAttributions
from nnfs_cli.metrics.labeled_predictions import RegressionPredictions
from nnfs_cli.reports.figures.attributions import plot_shap_summary
from nnfs_cli.reports.figures.regression import plot_binned_predictions
from nnfs_cli.reports.redaction import dump_redacted_config
from nnfs_cli.store import load

NETWORK = "\nlayers: [{type: dense, units: 1}]\ntraining: {epochs: 2}"


def read_page(run):
    return (run / "report.html").read_text("utf-8")


def list_embedded_files(run):
    """The figure files whose bytes are in report.html."""
    page, paths = read_page(run), [*run.glob("*.png"), *run.glob("*.svg")]
    return {path.stem for path in paths if base64.b64encode(path.read_bytes()).decode() in page}


def test_reports_hold_no_cell_and_no_absolute_path(nnet, train, tmp_path):
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "email": [f"person{index}@example.org" for index in range(120)],
            "savings": random.integers(10**6, 10**7, 120),
            "dose": [f"{n} {('mg daily', 'ml weekly')[n % 2]}" for n in range(70_001, 70_121)],
            "salary": random.integers(10**6, 10**7, 120),
        }
    )
    frame[:90].write_csv("staff.csv")
    frame[90:].write_csv("new staff.csv")
    paths = (
        f"dataset.path={tmp_path / 'staff.csv'}",
        f"split.test_path={tmp_path / 'new staff.csv'}",
    )
    config = "dataset: {path: staff.csv, target: salary, columns: {dose: mixed}}" + NETWORK
    run = train(config, *paths, "--out", tmp_path / "run")
    with (run / "config.yaml").open("a") as file:
        file.write("# Moved from C:\\Users\\zelda\\staff.csv\n")
    nnet("plot", run)

    salaries = frame["salary"].sort()[1:-1]  # the target's range is allowed
    numbers = [*frame["savings"], *salaries, *range(70_001, 70_121)]
    secrets = [tmp_path.name, "zelda", "@example.org", *map(str, numbers)]
    secrets += [f"{number:,}" for number in numbers]
    for name in ("report.md", "report.html"):
        text = re.sub(r'src="data:[^"]*"', "", (run / name).read_text("utf-8"))
        assert [secret for secret in secrets if secret in text] == []
    assert "test_path: new staff.csv" in " ".join(read_page(run).split())


@pytest.mark.parametrize(
    "path", [r"C:\Users\zelda\a b.csv", r"\\server\zelda\x\a b.csv", "/home/zelda/a b.csv"]
)
def test_redacted_config_has_base_names(path):
    settings = {"dataset": {"path": path, "target": "/y"}, "split": {"validation_path": path}}
    config = yaml.safe_load(
        dump_redacted_config(RawConfig(settings, "config.yaml", {}).to_partial_config())
    )
    assert config["dataset"]["path"] == config["split"]["validation_path"] == "a b.csv"
    assert config["dataset"]["target"] == "/y"


def test_report_removes_cell_from_stored_column_summary(nnet, train_houses):
    path = train_houses("sold", "training.epochs=1") / "run.json"
    record = json.loads(path.read_text())
    record["columns"][1]["why"] = "reads number and words, as in '23 kmpl'; 2 gaps filled"
    path.write_text(json.dumps(record))
    nnet("plot", path.parent)
    assert "reads number and words; 2 gaps filled" in read_page(path.parent)


@pytest.mark.parametrize(
    ("target", "dropped", "figure", "columns", "suffix"),
    [
        ("price", "id, town, garden, sold", "fit", ["area", "price"], "svg"),
        ("sold", "id, town, garden, price", "fit", ["area"], "png"),
        ("sold", "id, town, garden", "regions", ["area", "price"], "png"),
    ],
)
def test_row_figure_needs_all_its_columns_in_keep(
    nnet, train_houses, target, dropped, figure, columns, suffix
):
    run = train_houses(target, f"dataset.drop=[{dropped}]", "training.epochs=1")
    options = [word for column in columns for word in ("--keep", column)]
    nnet("plot", run, "--format", suffix, *options[2:])
    assert (run / f"{figure}.{suffix}").exists() and figure not in list_embedded_files(run)
    assert f"{figure}.{suffix} draws single rows" in read_page(run)
    assert " ".join(options) in read_page(run)

    nnet("plot", run, "--format", suffix, *options)
    assert figure in list_embedded_files(run) and "draws single rows" not in read_page(run)


def test_row_figure_is_embedded_only_if_all_data_is_built_in(nnet, train):
    run = train("dataset: {type: sine, samples: 60}" + NETWORK)
    nnet("plot", run)
    assert {"fit", "predictions", "reasons"} <= list_embedded_files(run)

    pl.DataFrame({"x": np.arange(9) / 9, "y": np.arange(9) / 11}).write_csv("private.csv")
    shutil.rmtree(run)
    nnet("plot", run := train(Path("config.yaml"), "split.test_path=private.csv"))
    assert not {"fit", "predictions", "reasons"} & list_embedded_files(run)


def test_report_aggregates_predictions_and_attributions_by_default(nnet, train_houses):
    run = train_houses("price", "training.epochs=1")
    nnet("plot", run)
    assert 'alt="predictions.png"' in read_page(run) and 'alt="reasons.png"' in read_page(run)
    assert not {"predictions", "reasons"} & list_embedded_files(run)
    nnet("plot", run, "--keep", "price")
    assert {"predictions", "reasons"} & list_embedded_files(run) == {"predictions"}


def test_aggregated_figures_draw_means_of_three_rows(train_houses):
    predictor, values = load(train_houses("price", "training.epochs=1")), np.arange(7.0)[:, None]
    expected = [1.5, 5.0]  # the means of 0 to 3, and of 4 to 6
    attributions = SampleAttributions("price", predictor.encoder.columns[:1], values, values)
    (dots,) = (
        plot_shap_summary.__wrapped__("test", attributions, is_aggregated=True).axes[0].collections
    )
    assert dots.get_offsets()[:, 0].tolist() == expected

    predictions = predictor.task.label_predictions(
        predictor.task.transform(values), values, np.ones(7)
    )
    assert isinstance(predictions, RegressionPredictions)
    left, right = plot_binned_predictions.__wrapped__("test", predictions).axes
    assert left.lines[0].get_ydata().tolist() == pytest.approx(expected, abs=0.05)
    assert not right.collections
