from pathlib import Path

import numpy as np
import polars as pl
import pytest

from nnfs_cli.commands.cross_validate import FoldedTable
from nnfs_cli.config import load_raw_config

CONFIG = """
dataset: {path: houses.csv, target: price, drop: [id, sold]}
layers: [{type: dense, units: 16}, relu, {type: dense, units: 1}]
optimizer: {learning_rate: 0.01}
training: {epochs: 20, early_stopping: {patience: 5}}
"""


@pytest.fixture
def run_cv(nnet, houses):
    """Cross-validate on houses.csv, and return the out-of-fold predictions."""
    Path("config.yaml").write_text(CONFIG)

    def run_cv(*arguments):
        directory = nnet("cv", "config.yaml", *arguments).stdout.strip()
        return pl.read_csv(Path(directory, "predictions.csv"))

    return run_cv


def make_fold_splits(*overrides):
    return FoldedTable(load_raw_config(Path("config.yaml"), overrides), 4).splits


def test_cv_holds_out_each_row_once_and_scores_match_predictions(nnet, configs, metrics_of):
    result = nnet("cv", configs / "iris.yaml", "training.epochs=30", "--folds", 3, "--out", "cv")
    assert result.stdout == "cv\n"
    rows, scores = pl.read_csv("cv/predictions.csv"), metrics_of(Path("cv"))
    assert rows["row"].to_list() == list(range(1, 151))
    assert set(rows.group_by("fold", "actual").len()["len"]) == {16, 17}
    by_fold = rows.group_by("fold").agg(accuracy=(pl.col("actual") == pl.col("prediction")).mean())
    accuracies = by_fold.sort("fold")["accuracy"]
    assert [fold["accuracy"] for fold in scores["folds"]] == pytest.approx(accuracies.to_list())
    assert scores["mean"]["accuracy"] == pytest.approx(accuracies.mean())
    assert scores["std"]["accuracy"] == pytest.approx(accuracies.std())


def test_cv_fold_model_is_independent_of_held_out_row(run_cv, houses):
    before = run_cv("dataset.keep_outliers=true")
    is_first = pl.int_range(pl.len()) == 0
    outliers = [
        pl.when(is_first).then(1e7).otherwise(name).alias(name) for name in ("area", "price")
    ]
    houses.with_columns(outliers).write_csv("houses.csv")
    changed = (run_cv("dataset.keep_outliers=true")["prediction"] != before["prediction"])[1:]
    assert changed.to_list() == (before["fold"] != before["fold"][0])[1:].to_list()


def test_cv_predictions_are_independent_of_thread_count(run_cv):
    wide = "layers.0.units=512", "training.batch_size=full"
    assert run_cv(*wide, "training.threads=1").equals(run_cv(*wide, "training.threads=4"))


def test_cv_group_folds_have_disjoint_groups(run_cv, houses):
    for splits in make_fold_splits("split={kind: group, column: town}"):
        towns = [set(houses["town"].gather(rows)) for rows in splits.values()]
        assert all(towns)
        assert sum(map(len, towns)) == len(set.union(*towns)) == 12


def test_cv_time_folds_train_and_validate_on_earlier_rows(run_cv, houses):
    for splits in make_fold_splits("split={kind: time, column: area}"):
        train, validation, test = (houses["area"].gather(rows) for rows in splits.values())
        assert train.max() < validation.min() <= validation.max() < test.min()


def test_cv_excludes_test_rows(run_cv, houses):
    assert run_cv("split.test_path=not-even-there.csv").equals(run_cv())
    part = np.resize(["train", "train", "validation", "test"], len(houses))
    houses.with_columns(part=part).write_csv("houses.csv")
    for splits in make_fold_splits("split={kind: column, column: part}"):
        assert sorted(np.concatenate(list(splits.values()))) == list(np.flatnonzero(part != "test"))


def test_cv_of_preset_keeps_row_numbers_with_missing_targets(run_cv, houses):
    with_missing = pl.when(pl.int_range(pl.len()) != 1).then("sold")
    houses.with_columns(with_missing).write_csv("houses.csv")
    rows = run_cv("layers=", "preset=fast", "dataset.target=sold", "dataset.drop=id", "--folds", 2)
    assert rows["row"].to_list() == [1, *range(3, 301)]
    assert (rows["actual"] == rows["prediction"]).mean() > 0.75


def test_cv_errors_name_fold_and_unfinished_run_resumes(run_cv, nnet):
    by_garden = "split={kind: group, column: garden}"
    assert (
        "--folds is 4, but must be at least 2 and at most"
        in nnet("cv", "config.yaml", by_garden, "--folds", 4, status=2).stderr
    )
    diverging = "optimizer={type: sgd, learning_rate: 1000}"
    assert "in fold" in nnet("cv", "config.yaml", diverging, status=1).stderr
    expected = run_cv("--folds", 2, "--out", "cv")
    for name in ("metrics.json", "predictions.csv"):
        Path("cv", name).unlink()
    nnet("resume", "cv")
    assert pl.read_csv("cv/predictions.csv").equals(expected)
