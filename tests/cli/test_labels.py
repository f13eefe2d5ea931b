"""The type of predicted labels, and labels unseen in training."""

import json
import math

import numpy as np
import onnxruntime
import polars as pl
import pytest

import nnfs_cli
from nnfs_cli.metrics.labeled_predictions import ClassPredictions

WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "xlsx": pl.DataFrame.write_excel,
    "jsonl": pl.DataFrame.write_ndjson,
    "parquet": pl.DataFrame.write_parquet,
}
X = np.sin(np.arange(60))


@pytest.fixture
def train_labels(train):
    def train_labels(labels, extension="csv", targets=("y",)):
        y = [labels[int(value > 0)] for value in X]
        columns = dict(zip(targets, (y, y[::-1]), strict=False))
        WRITERS[extension](pl.DataFrame({"x": X, **columns}), f"table.{extension}")
        return train(f"""
            dataset: {{path: table.{extension}, target: {list(targets)}}}
            layers: [{{type: dense, units: 2}}]
            optimizer: {{learning_rate: 0.1}}
            training: {{epochs: 30}}
        """)

    return train_labels


@pytest.mark.parametrize("extension", WRITERS)
@pytest.mark.parametrize("targets", [("y",), ("y", "z")])
def test_integer_labels_are_integers_in_every_output(extension, targets, train_labels, nnet):
    run = train_labels([0, 1], extension, targets)
    assert nnfs_cli.load(run).predict({"x": X}).dtype == np.int64
    for name, read in (("out.jsonl", pl.read_ndjson), ("out.parquet", pl.read_parquet)):
        nnet("predict", run, f"table.{extension}", "-o", name)
        assert read(name).dtypes[: len(targets)] == [pl.Int64] * len(targets)
    nnet("export", run, "-o", "model.onnx")
    (predictions,) = onnxruntime.InferenceSession("model.onnx").run(["prediction"], {"x": X})
    assert predictions.dtype == np.int64


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["-1.0", "1.0"], [-1, 1]),
        (["007", "8"], ["007", "8"]),
        (["-1", "+1"], ["-1", "+1"]),
        (["1", "9" * 30], ["1", "9" * 30]),
    ],
)
def test_labels_become_integers_only_if_all_convert(labels, expected, train_labels, nnet):
    run = train_labels(labels)
    assert repr(nnfs_cli.load(run).predict({"x": [-1, 1]}).tolist()) == repr(expected)
    assert "unseen in training" not in nnet("eval", run, "--data", "table.csv").stderr


def test_eval_counts_unknown_labels_as_errors_and_omits_empty_targets(train_labels, nnet):
    run = train_labels(["no", "yes"])
    labels = ["no", "yes", "never", "maybe", None]
    pl.DataFrame({"x": [-1, 1, -1, 1, 1], "y": labels}).write_csv("new.csv")
    scores = json.loads(nnet("eval", run, "--data", "new.csv", "--json").stdout)["data"]
    assert (scores["rows"], scores["accuracy"], scores["f1"]) == (4, 0.5, 0.5)
    assert scores["roc_auc"] == pytest.approx(1 / 3)
    assert scores["log_loss"] == pytest.approx(-math.log(1e-15) / 2, abs=0.2)
    assert "(unknown)" in nnet("eval", run, "--data", "new.csv").stdout


def test_class_predictions_count_unknown_label_as_false_positive():
    predicted = np.array([0, 1, 2, 2])
    predictions = ClassPredictions(
        list("abc"), np.arange(4), np.eye(3)[predicted], np.ones(4), predicted
    )
    assert predictions.count_confusions().precision.tolist() == [1, 1, 0.5]
    assert predictions.compute_support().tolist() == [1, 1, 1]
    assert predictions.compute_confusion_matrix()[-1].tolist() == [0, 0, 1]
