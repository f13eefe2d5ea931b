import numpy as np

from nnfs_cli.commands.plot import inspect_first_member
from nnfs_cli.config import RawConfig
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import make_plan


def make_dense(units, **fields):
    return {"type": "dense", "units": units, **fields}


def fit_predictor(*layers):
    plan = make_plan(RawConfig({"dataset": "iris", "layers": layers, "training": {"epochs": 2}}))
    return plan, Fit(plan).run_to_completion()


def test_activation_statistics_count_dead_and_saturated_units_in_blocks():
    block = {"type": "residual", "layers": [make_dense(5), "tanh"]}
    plan, predictor = fit_predictor(make_dense(5), "relu", block, make_dense(3), "softmax")
    layers = predictor.ensemble.members[0].model.layers
    layers[0].biases = [-99, -99, 1, 1, 1]
    layers[2].layers[0].biases = [99, 0, 0, 0, 0]
    activities = inspect_first_member(plan, predictor).activations
    dead = {name: activity.dead_unit_count for name, activity in activities.items()}
    assert dead == {"1 relu": 2, "2.1 tanh": 1}


def test_weight_statistics_use_initial_weights_of_run():
    frozen = make_dense(5, init="from_data", learning_rate_factor=0)
    weights = inspect_first_member(*fit_predictor(frozen, "relu", make_dense(3))).weights
    assert np.array_equal(*weights["0 dense"])
    assert not np.array_equal(*weights["2 dense"])


def test_gradient_rms_vanishes_through_stacked_sigmoids():
    sizes = inspect_first_member(
        *fit_predictor(*[make_dense(6), "sigmoid"] * 5, make_dense(3))
    ).gradient_rms
    assert sizes["0 dense"][0] < sizes["10 dense"][0] / 100
