import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, f1_score, precision_score, recall_score

import nnfs_cli
from nnfs_cli.commands.evaluate import evaluate_run
from nnfs_cli.metrics.scores import Ranking
from nnfs_cli.metrics.thresholds import ThresholdCurve, ThresholdGoal
from nnfs_cli.nn import Dense, EarlyStopping, Model
from nnfs_cli.reports.scores import format_metric
from nnfs_cli.store import RunDirectory

CONFIG = """
dataset: {path: loans.csv, target: bad}
split: {validation: 0.3, test: 0.3}
layers: [{type: dense, units: 1}]
optimizer: {learning_rate: 0.05}
training: {epochs: 5}
"""


@pytest.fixture
def loans(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=8000)
    probability = np.minimum(1 / (1 + np.exp(2 - 1.5 * x)), 0.7)
    frame = pl.DataFrame({"x": x, "bad": np.where(random.random(8000) < probability, "yes", "no")})
    frame.write_csv(tmp_path / "loans.csv")
    return frame


@settings(derandomize=True, deadline=None, max_examples=15)
@given(seed=st.integers(0, 999))
def test_select_threshold_is_optimal_for_each_goal(seed):
    random = np.random.default_rng(seed)
    scores, weights = random.integers(1, 12, 80) / 12, random.uniform(0.5, 2, 80)
    labels = random.random(80) < scores
    ranked = Ranking.from_scores(labels, scores, weights)
    assert ranked.compute_average_precision() == pytest.approx(
        average_precision_score(labels, scores, sample_weight=weights)
    )

    def compute_objectives(threshold):
        flagged = scores > threshold
        scorers = precision_score, recall_score, f1_score
        precision, recall, f1 = (
            scorer(labels, flagged, sample_weight=weights, zero_division=0) for scorer in scorers
        )
        return {
            "f1": f1,
            "precision=0.6": recall * (precision >= 0.6 and flagged.sum() >= 10),
            "recall=0.8": (recall >= 0.8) / (1 + flagged.sum()),
            "cost=3": -weights @ (3 * (labels & ~flagged) + (flagged & ~labels)),
        }

    candidates = [compute_objectives(threshold) for threshold in np.arange(0.5, 12) / 12]
    for goal in candidates[0]:
        chosen = ThresholdCurve.from_ranking(ranked).select_threshold(
            ThresholdGoal.from_config(goal)
        )
        assert compute_objectives(chosen)[goal] == pytest.approx(
            max(objectives[goal] for objectives in candidates)
        )


def test_config_threshold_applies_to_eval_predict_and_export(train, nnet, loans, metrics_of):
    run = train(CONFIG, "threshold=recall=0.9", "training.class_weights=balanced")
    scores, predictor = metrics_of(run), nnfs_cli.load(run)
    assert scores["validation"]["recall"] == pytest.approx(0.9, abs=0.005)
    assert scores["test"]["recall"] == pytest.approx(0.9, abs=0.05)
    assert json.loads(nnet("eval", run, "--json").stdout)["test"] == scores["test"]
    flagged = predictor.predict_proba(loans)[:, 1] > scores["test"]["threshold"]
    written = pl.read_csv(nnet("predict", run, "loans.csv").stdout.encode())["prediction"]
    assert ((written == "yes") == flagged).all()
    assert ((predictor.predict(loans) == "yes") == flagged).all()

    onnxruntime = pytest.importorskip("onnxruntime")
    for options, expected in [
        ((), written),
        (("--threshold", "f1"), predictor.predict(loans, "f1")),
    ]:
        nnet("export", run, "-o", "model.onnx", *options)
        session = onnxruntime.InferenceSession("model.onnx")
        (exported,) = session.run(["prediction"], {"x": loans["x"].to_numpy()})
        assert (exported == np.asarray(expected)).all()


def test_threshold_goal_needs_no_source_file_and_ignores_test_rows(train, nnet, loans):
    run = train(CONFIG)
    scores = json.loads(nnet("eval", run, "--json", "--threshold", "precision=0.5").stdout)
    assert 0.5 <= scores["validation"]["precision"] < 0.51
    loans.with_columns(pl.col("bad").reverse()).write_csv("other.csv")
    Path("loans.csv").unlink()
    other = nnet("eval", run, "--data", "other.csv", "--json", "--threshold", "precision=50%")
    assert json.loads(other.stdout)["data"]["threshold"] == scores["test"]["threshold"]


def test_unreachable_threshold_goal_fails_and_keeps_checkpoint(nnet, loans, metrics_of):
    Path("config.yaml").write_text(CONFIG + "threshold: precision=0.999")
    message = nnet("train", "config.yaml", "--out", "run", status=2).stderr
    best = message.split("predicted positives is ")[1].split(",")[0]
    assert "nnet resume run" in message and Path("run/checkpoint.safetensors").exists()
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("precision=0.999", best))
    nnet("resume", "run")
    assert metrics_of(Path("run"))["validation"]["precision"] >= float(best.split("=")[1])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["threshold=precision"], "must be a probability from 0 to 1, f1"),
        (["threshold=recall=90"], "must be a probability"),
        (["threshold=f1", "dataset.target=x"], "requires two classes"),
        (["threshold=f1", "split.validation=0"], "Set split.validation"),
    ],
)
def test_check_rejects_invalid_threshold(nnet, loans, overrides, message):
    Path("config.yaml").write_text(CONFIG)
    assert message in nnet("check", "config.yaml", *overrides, status=2).stderr


def test_cv_selects_threshold_per_fold(nnet, loans):
    Path("config.yaml").write_text(CONFIG + "threshold: recall=0.95")
    nnet("cv", "config.yaml", "--folds", 2, "--out", "cv")
    positives = pl.read_csv("cv/predictions.csv").filter(actual="yes")
    assert (positives["prediction"] == "yes").mean() > 0.9


def test_early_stopping_monitors_roc_auc():
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 20))
    y = x[:, 0] + random.normal(size=300) > 0

    def train_and_score(epochs, stopping=None):
        model = Model()
        for layer in Dense(32), "relu", Dense(1):
            model.add(layer)
        model.set(loss="binary_crossentropy", optimizer={"type": "adam", "learning_rate": 0.1})
        validation_options = {"validation_data": (x[100:], y[100:]), "early_stopping": stopping}
        model.train(x[:100], y[:100], epochs=epochs, **validation_options)
        return Ranking.from_scores(
            y[100:], model.logits(x[100:])[:, 0], np.ones(200)
        ).compute_roc_auc()

    scores_by_epoch = [train_and_score(epochs) for epochs in range(1, 26)]
    assert (
        train_and_score(25, EarlyStopping("roc_auc")) == max(scores_by_epoch) > scores_by_epoch[-1]
    )


def test_multilabel_threshold_goal_error_suggests_probability(nnet, train, loans):
    loans.head(200).with_columns(late=pl.col("bad").reverse()).write_csv("loans.csv")
    settings = "dataset.target=[bad, late]", "layers.0.units=2"
    run = train(CONFIG, *settings, "threshold=0.3")
    error = nnet("predict", run, "loans.csv", "--threshold=f1", status=2).stderr
    assert "pass a probability" in error


def test_threshold_table_counts_match_displayed_thresholds(nnet, train):
    x = np.linspace(-1, 1, 1000)
    pl.DataFrame({"x": x, "bad": np.where(x > 0, "yes", "no")}).write_csv("loans.csv")
    run = train(CONFIG, "optimizer.learning_rate=0.5")  # probabilities reach 0.99999
    table = nnet("eval", run).stdout.split("Thresholds for yes")[1].splitlines()[3:]
    counts = {float(line.split()[0]): int(line.split()[1]) for line in table}
    assert len(counts) == len(table) and 0.99995 < max(counts) < 1
    probabilities = evaluate_run(RunDirectory.open(run)).predictions["validation"].outputs[:, 1]
    assert counts == {threshold: (probabilities > threshold).sum() for threshold in counts}
    assert format_metric("threshold", 0.999987) == "0.99999"
    assert format_metric("threshold", 0.3) == "0.3000"
