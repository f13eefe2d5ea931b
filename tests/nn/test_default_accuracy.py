"""The accuracy metric follows the output layer, whatever the loss."""

import numpy as np
import pytest

from nnfs_cli import load, nn


def declare_loss(link):
    """Binary cross-entropy of each output, from probabilities or, with a link, from logits."""

    @nn.component
    class CustomEntropy(nn.Loss):
        def evaluate(self, y, targets):
            p = np.clip(link.transform(y), 1e-6, 1 - 1e-6)
            losses = -targets * np.log(p) - (1 - targets) * np.log(1 - p)
            return losses, (p - targets) / (p * (1 - p) if link is nn.Linear else 1)

    CustomEntropy.link = link
    return CustomEntropy()


@pytest.mark.parametrize("has_link", [False, True])
@pytest.mark.parametrize(("head", "units"), [(nn.Softmax, 2), (nn.Sigmoid, 1)])
def test_evaluate_scores_classes_under_custom_loss(head, units, has_link, build_model):
    x = np.linspace(-1, 1, 40)[:, None]
    y = (x[:, 0] > 0).astype(int)
    loss = declare_loss(head if has_link else nn.Linear)
    model = build_model([nn.Dense(units), head()], loss, nn.Adam(0.1))
    model.train(x, y, epochs=30)
    expected = (model.predict(x).ravel() == y).mean()
    assert model.evaluate(x, y)["accuracy"] == expected > 0.9
    model.set(loss=loss)
    assert model.evaluate(x, y)["accuracy"] == expected


def test_finalize_keeps_explicit_accuracy(build_model):
    model = build_model([nn.Dense(1), "sigmoid"])
    model.set(accuracy=nn.RegressionAccuracy(0.1))
    model.finalize(1)
    assert model.accuracy == nn.RegressionAccuracy(0.1)


@pytest.mark.parametrize("link", [nn.Linear, nn.Softmax])
def test_config_scores_classes_under_custom_loss(link, train):
    declare_loss(link)
    config = "dataset: iris\nlayers: [{type: dense, units: 3}, softmax]\nloss: custom_entropy"
    run = train(config, "optimizer.learning_rate=0.1", "training.epochs=20")
    assert np.genfromtxt(run / "history.csv", delimiter=",", names=True)["train_accuracy"][-1] > 0.8


def test_config_keeps_regression_accuracy_after_sigmoid(train):
    config = "dataset: vertical\nlayers: [{type: dense, units: 1}, sigmoid]\nloss: mse"
    run = train(config, "dataset.task=regression", "preprocess.target=none", "training.epochs=1")
    assert isinstance(load(run).ensemble.members[0].model.accuracy, nn.RegressionAccuracy)
