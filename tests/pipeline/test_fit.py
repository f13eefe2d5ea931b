import pickle
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, root_mean_squared_error

from nnfs_cli.commands.saved_run import evaluate_plan
from nnfs_cli.config import RawConfig
from nnfs_cli.data.io.frames import to_table
from nnfs_cli.ensemble.ensemble import Calibration
from nnfs_cli.evaluation import scoring
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import make_plan
from nnfs_cli.store.model import pack_predictor


def fit_predictor(frame, target, units=1, **config):
    defaults = {
        "dataset": {"target": target},
        "layers": [{"type": "dense", "units": 16}, "relu", {"type": "dense", "units": units}],
        "optimizer": {"learning_rate": 0.01},
        "training": {"epochs": 30},
    }
    plan = make_plan(RawConfig(defaults | config), to_table(frame))
    return plan, Fit(plan).run_to_completion()


def test_plan_and_predictor_round_trip_through_pickle(houses):
    plan, predictor = fit_predictor(houses.drop("id"), "price", ensemble={"folds": 2})
    same_plan, same_predictor = pickle.loads(pickle.dumps((plan, predictor)))
    assert (same_predictor.predict(houses) == predictor.predict(houses)).all()
    assert (Fit(same_plan).run_to_completion().predict(houses) == predictor.predict(houses)).all()


def test_validation_is_out_of_fold_and_members_are_averaged(houses):
    plan, predictor = fit_predictor(
        houses.drop("id"), "price", ensemble={"folds": 3}, split={"train": 1}
    )
    predictions, features = evaluate_plan(plan, predictor).predictions, plan.data.features
    member_outputs = [
        predictor.task.convert_outputs(m.model.forward(features))
        for m in predictor.ensemble.members
    ]
    assert list(predictions) == ["train", "validation"]
    assert not any(np.intersect1d(*fold).size for fold in plan.folds)
    for values, (_, rows) in zip(member_outputs, plan.folds, strict=True):
        assert np.allclose(predictions["validation"].outputs[rows], values[rows])
    assert np.allclose(predictions["train"].outputs, np.mean(member_outputs, axis=0))


def test_calibration_applies_to_ensemble_but_not_single_network(houses):
    frame, loss = houses.drop("id"), {"label_smoothing": 0.4}
    plan, single = fit_predictor(frame, "sold")
    assert np.allclose(
        single.predict_proba(frame)[:, 1:],
        single.ensemble.members[0].model.forward(plan.data.features),
    )

    plan, ensemble = fit_predictor(frame, "sold", loss=loss, ensemble={"folds": 3})
    calibrated = evaluate_plan(plan, ensemble).scores["validation"]["log_loss"]
    members = ensemble.ensemble.members
    members[:] = [replace(member, calibration=Calibration()) for member in members]
    assert calibrated < evaluate_plan(plan, ensemble).scores["validation"]["log_loss"] - 0.02


@pytest.mark.parametrize("target", ["price", "sold"])
def test_predictor_is_repeatable_and_preserves_training_state(houses, target):
    config = {"dataset": {"target": target}, "training": {"epochs": 5}}
    fit = Fit(make_plan(RawConfig(config), to_table(houses.drop("id"))))
    for _ in fit.iter_slices():
        pass
    expected_state = fit.get_state()
    first_predictor = fit.build_predictor()
    expected_bytes = pack_predictor(first_predictor)
    assert pack_predictor(fit.build_predictor()) == expected_bytes
    assert pack_predictor(first_predictor) == expected_bytes
    np.testing.assert_equal(fit.get_state(), expected_state)


def test_intervals_cover_new_rows():
    x, noise = np.random.default_rng(0).normal(size=(2, 6000))
    y = 3 * x + noise
    _, predictor = fit_predictor({"x": x[:1000], "y": y[:1000]}, "y", ensemble={"folds": 3})
    bounds = predictor.predict_frame({"x": x[1000:]}, interval=0.9).to_numpy()
    assert 0.87 < np.mean((bounds[:, 1] <= y[1000:]) & (y[1000:] <= bounds[:, 2])) < 0.93


@pytest.mark.parametrize(("target", "units"), [("price", 1), ("garden", 3)])
def test_linear_baseline_matches_scikit_learn_with_one_hot_categories(houses, target, units):
    plan, predictor = fit_predictor(houses.drop("id"), target, units)
    data, (levels,) = plan.data, plan.data.encoder.shape.levels
    train, test = data.splits["train"], data.splits["test"]
    numbers, codes, y = data.features[:, :-1], data.features[:, -1].astype(int), data.targets[:, 0]
    numbers = (numbers - numbers[train].mean(axis=0)) / numbers[train].std(axis=0)
    x = np.hstack([numbers, np.eye(levels)[codes]])
    linear = evaluate_plan(plan, predictor).baselines.linear.get_metrics()
    if target == "price":
        x[:, :-levels] *= 1e4  # which frees the numbers of the penalty
        error = root_mean_squared_error(y[test], Ridge().fit(x[train], y[train]).predict(x[test]))
        assert linear["rmse"] == pytest.approx(error * data.encoder.task.scale[0], rel=0.02)
    else:
        expected = LogisticRegression().fit(x[train], y[train]).predict_proba(x[test])
        assert linear["log_loss"] == pytest.approx(log_loss(y[test], expected), rel=0.02)


def test_class_weights_move_predictions_towards_the_class(houses):
    def compute_sold_fraction(weights):
        training = {"epochs": 10, "class_weights": weights}
        _, predictor = fit_predictor(
            houses.select("area", "town", "garden", "sold"), "sold", training=training
        )
        return (predictor.predict(houses) == "yes").mean()

    assert (
        compute_sold_fraction({"no": 10})
        < compute_sold_fraction("balanced")
        < compute_sold_fraction({"yes": 10})
    )


@pytest.mark.filterwarnings("ignore::nnfs_cli.utils.errors.NnetWarning")
@pytest.mark.parametrize("y", [["a", "b", "a", "b"], [0.5, 1.5, 2.5, 3.7]])
def test_preset_trains_on_tiny_table(y):
    table = to_table({"x": [0.1, 0.9, 0.2, 0.7], "y": y})
    plan = make_plan(RawConfig({"dataset": {"target": "y"}, "training": {"epochs": 2}}), table)
    assert evaluate_plan(plan, Fit(plan).run_to_completion()).scores["validation"]["rows"] == 3


@pytest.mark.parametrize(("target", "units"), [("price", 1), ("sold", 1), ("garden", 3)])
def test_scored_loss_matches_model_loss(houses, target, units):
    plan, predictor = fit_predictor(houses.drop("id"), target, units, training={"epochs": 2})
    x, y = plan.data.features, plan.data.targets
    weights = np.arange(len(y)) % 4
    expected = predictor.ensemble.members[0].model.evaluate(x, y, weights)["loss"]
    ensemble = predictor.ensemble
    assert scoring.score_ensemble(ensemble, x, y, weights).loss == pytest.approx(expected, 1e-5)
