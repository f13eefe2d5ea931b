import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics as reference

from nnfs_cli.metrics.labeled_predictions import (
    ClassPredictions,
    MultilabelPredictions,
    RegressionPredictions,
)
from nnfs_cli.metrics.scores import Ranking, compute_wilson_interval

WEIGHTS = np.random.default_rng(1).uniform(0, 3, 200)
WEIGHTED = {"sample_weight": WEIGHTS}


@pytest.mark.parametrize("classes", [2, 5])
def test_class_scores_match_scikit_learn(classes):
    random = np.random.default_rng(0)
    targets = random.integers(classes, size=200)
    outputs = softmax(random.integers(3, size=(200, classes)) + np.eye(classes)[targets], axis=1)
    predictions, predicted = (
        ClassPredictions(
            list("abcde")[:classes], targets, outputs, WEIGHTS, outputs.argmax(1), loss=0.5
        ),
        outputs.argmax(1),
    )
    scores = outputs[:, 1] if classes == 2 else outputs
    assert predictions.get_metrics() == pytest.approx(
        {
            "rows": 200,
            "loss": 0.5,
            "accuracy": reference.accuracy_score(targets, predicted, **WEIGHTED),
            "log_loss": reference.log_loss(targets, outputs, **WEIGHTED),
            "f1": reference.f1_score(
                targets, predicted, average="binary" if classes == 2 else "macro", **WEIGHTED
            ),
            "roc_auc": reference.roc_auc_score(targets, scores, multi_class="ovr", **WEIGHTED),
            "pr_auc": reference.average_precision_score(targets, scores, **WEIGHTED),
        }
    )
    precision, recall, _, _ = reference.precision_recall_fscore_support(
        targets, predicted, average=None, **WEIGHTED
    )
    assert np.allclose(
        [predictions.count_confusions().precision, predictions.count_confusions().recall],
        [precision, recall],
    )
    assert (
        predictions.compute_confusion_matrix() == reference.confusion_matrix(targets, predicted)
    ).all()

    _, true_positives, false_positives, _ = Ranking.from_scores(
        targets == 1, outputs[:, 1], WEIGHTS
    )
    rates = reference.roc_curve(targets == 1, outputs[:, 1], drop_intermediate=False, **WEIGHTED)
    assert np.allclose(false_positives / false_positives[-1], rates[0][1:])
    assert np.allclose(true_positives / true_positives[-1], rates[1][1:])


def test_multilabel_and_regression_scores_match_scikit_learn():
    targets, outputs = np.random.default_rng(0).random((2, 200, 3))
    labels = MultilabelPredictions(
        list("abc"), targets > 0.5, outputs, WEIGHTS, outputs > 0.5
    ).get_metrics()
    assert labels["f1"] == pytest.approx(
        reference.f1_score(targets > 0.5, outputs > 0.5, average="macro", **WEIGHTED)
    )
    assert labels["roc_auc"] == pytest.approx(
        reference.roc_auc_score(targets > 0.5, outputs, **WEIGHTED)
    )
    assert labels["accuracy"] == pytest.approx(
        1 - reference.hamming_loss(targets > 0.5, outputs > 0.5, **WEIGHTED)
    )
    values = RegressionPredictions(list("abc"), targets, outputs, WEIGHTS, np.ones(3)).get_metrics()
    assert values["rmse"] == pytest.approx(
        reference.root_mean_squared_error(targets, outputs, **WEIGHTED)
    )
    assert values["mae"] == pytest.approx(
        reference.mean_absolute_error(targets, outputs, **WEIGHTED)
    )
    assert values["r2"] == pytest.approx(reference.r2_score(targets, outputs, **WEIGHTED))


def test_undefined_scores_are_null():
    one_class = ClassPredictions(
        ["a", "b"], np.zeros(2, int), np.array([[0.9, 0.1]] * 2), WEIGHTS[:2], np.zeros(2, int)
    ).get_metrics()
    assert (one_class["f1"], one_class["roc_auc"], one_class["accuracy"]) == (None, None, 1)
    constant = RegressionPredictions(
        ["y"], np.full((3, 1), 0.1), np.ones((3, 1)), WEIGHTS[:3], np.ones(1)
    )
    assert constant.get_metrics()["r2"] is None


@pytest.mark.parametrize("correct_count", [0, 14, 15])
def test_accuracy_interval_matches_wilson_interval(correct_count):
    expected = binomtest(correct_count, 15).proportion_ci(method="wilson")
    assert compute_wilson_interval(correct_count / 15, 15) == pytest.approx(
        tuple(expected), abs=1e-6
    )
