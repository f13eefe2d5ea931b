"""A mistyped target counts in every held-out score, and affects nothing that is fitted."""

import json
import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from nnfs_cli.commands import train as train_command
from nnfs_cli.commands.jobs import DataSource, run_trial
from nnfs_cli.config import load_raw_config
from nnfs_cli.pipeline.plan import make_plan
from nnfs_cli.utils.errors import NnetWarning

pytestmark = pytest.mark.filterwarnings("ignore::nnfs_cli.utils.errors.NnetWarning")

ROW_COUNT, TYPO = 200, 99999.0
ROWS = {"train": 150, "validation": 170, "test": 190}  # one of each split
DATA = "dataset: {path: table.csv, target: y}\nsplit: {kind: column, column: part}\n"
NETWORK = """
layers: [{type: dense, units: 8}, relu, {type: dense, units: 1}]
optimizer: {learning_rate: 0.02}
training: {epochs: 30, early_stopping: {patience: 5}}
"""
MODELS = {"single": NETWORK, "ensemble": "preset: fast\ntraining: {epochs: 10}"}


def write_table(row, value=TYPO, model=NETWORK):
    random = np.random.default_rng(0)
    x = random.normal(size=ROW_COUNT)
    y = 100 + 10 * x + random.normal(size=ROW_COUNT)
    y[row] = value
    part = np.repeat(list(ROWS), [160, 20, 20])
    pl.DataFrame({"x": x, "part": part, "y": y}).write_csv("table.csv")
    Path("config.yaml").write_text(DATA + model)
    return Path("config.yaml")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("split", ROWS)
def test_train_scores_held_out_outliers_and_eval_agrees(model, split, train, nnet, metrics_of):
    run = train(write_table(ROWS[split], model=MODELS[model]))
    scores = metrics_of(run)
    validation_count = 180 if model == "ensemble" else 20
    assert (scores["validation"]["rows"], scores["test"]["rows"]) == (validation_count, 20)
    scored_split = "validation" if model == "ensemble" and split == "train" else split
    for name in ROWS:
        if name == scored_split != "train":
            expected = (TYPO - 100) / math.sqrt(scores[name]["rows"])
            assert scores[name]["rmse"] == pytest.approx(expected, rel=1e-3)
        else:
            assert scores[name]["rmse"] < 3
    evaluated = json.loads(nnet("eval", run, "--json").stdout)
    assert evaluated == {name: scores[name] for name in ROWS}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("split", ["train", "validation"])
def test_model_does_not_depend_on_the_outlier_value(model, split, train, nnet):
    def predict_after_training(value):
        run = train(write_table(ROWS[split], value, MODELS[model]))
        return nnet("predict", run, "table.csv", "--interval", 0.8).stdout

    assert predict_after_training(TYPO) == predict_after_training(1e300)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("split", ["train", "validation"])
def test_resume_agrees_with_train(model, split, train, nnet, metrics_of):
    config = write_table(ROWS[split], model=MODELS[model])
    expected = metrics_of(train(config))
    with train_command.TrainingRun.create(load_raw_config(config), Path("unfinished")):
        pass
    nnet("resume", "unfinished")
    resumed = metrics_of(Path("unfinished"))
    assert [resumed[name] for name in ROWS] == [expected[name] for name in ROWS]


@pytest.mark.parametrize("split", ["train", "validation"])
def test_cv_scores_an_outlier_in_one_fold_and_trains_on_it_in_none(split, nnet, metrics_of):
    nnet("cv", write_table(ROWS[split]), "--folds", 3, "--out", "cv")
    assert pl.read_csv("cv/predictions.csv")["row"].to_list() == list(range(1, 181))
    errors = sorted(fold["rmse"] for fold in metrics_of(Path("cv"))["folds"])
    assert errors[1] < 3 and errors[2] > 10_000


def test_sweep_trial_scores_a_validation_outlier(nnet):
    raw_config = load_raw_config(write_table(ROWS["validation"]))
    scores = run_trial(DataSource.from_config(raw_config.to_partial_config()), raw_config).scores
    assert scores["rows"] == 20 and scores["rmse"] > 10_000


@pytest.mark.parametrize(("row", "is_scored"), [(5, False), (175, True)])
def test_time_folds_score_an_outlier_only_after_their_first_time(row, is_scored, train, metrics_of):
    config = write_table(row)
    pl.read_csv("table.csv").with_columns(part=pl.int_range(ROW_COUNT)).write_csv("table.csv")
    scores = metrics_of(train(config, "split.kind=time", "ensemble.folds=3"))
    assert (scores["validation"]["rmse"] > 1000) == is_scored


def test_outlier_warning_is_redacted(nnet):
    with pytest.warns(NnetWarning, match="99999") as caught:
        make_plan(load_raw_config(write_table(ROWS["test"])))
    assert "line 192" in caught[0].message.redacted
    assert "99999" not in caught[0].message.redacted
