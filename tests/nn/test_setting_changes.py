"""A change to a model that already has weights takes effect, or raises and changes nothing."""

import pickle

import numpy as np
import pytest

from nnfs_cli import nn
from nnfs_cli.nn import CategoryEmbedding, Dense, Model, Residual
from nnfs_cli.utils.errors import InputError


@pytest.fixture
def trained_model(build_model, make_dataset):
    layers = [Dense(4, init="normal"), "leaky_relu", Residual([Dense(4)]), "layer_norm", Dense(3)]
    model, (x, y) = (
        build_model(layers, "huber", nn.SGD(0.1, momentum=0.9), "step"),
        make_dataset("mse"),
    )
    model.train(x, y, epochs=3)
    model.forward(x[:2])  # records the forward pass
    return model, x, y


def test_learning_rate_factor_freezes_and_unfreezes_trained_layer(trained_model):
    model, x, y = trained_model
    first, last = model.layers[0], model.layers[-1]
    first_weights, last_weights = first.weights.copy(), last.weights.copy()
    first.learning_rate_factor = 0
    model.train(x, y, epochs=2)
    np.testing.assert_equal(first.weights, first_weights)
    assert (last.weights != last_weights).all()
    first.learning_rate_factor = 1
    model.train(x, y, epochs=2)
    assert (first.weights != first_weights).all()


def test_copy_and_new_loss_keep_optimizer_state_after_factor_change(trained_model):
    model, x, y = trained_model
    model.layers[-1].learning_rate_factor = 0.5
    copies = [model.copy(), pickle.loads(pickle.dumps(model)), model.copy()]
    model.train(x, y, epochs=2)
    copies[-1].set(loss="huber")
    for clone in copies:
        clone.train(x, y, epochs=2)
        np.testing.assert_equal(clone.tensors(), model.tensors())


def test_penalty_follows_assigned_setting(trained_model):
    model, *_ = trained_model
    model.layers[0].weight_l2 = 0.5
    assert model.penalty() == pytest.approx(0.5 * np.square(model.layers[0].weights).sum())


def test_forward_follows_assigned_setting_like_saved_model(trained_model, tmp_path):
    model, x, _ = trained_model
    before = model.forward(x[:2])
    model.layers[1].slope = 0.9
    model.save(tmp_path / "model")
    assert not np.allclose(model.forward(x[:2]), before)
    np.testing.assert_equal(model.forward(x[:2]), Model.load(tmp_path / "model").forward(x[:2]))


def test_assigned_loss_and_optimizer_act_like_set(trained_model):
    model, x, y = trained_model
    expected = model.copy()
    expected.set(loss="mae", optimizer=nn.Adam(0.02))
    model.loss, model.optimizer = nn.MeanAbsoluteError(), nn.Adam()
    model.optimizer.learning_rate = np.float64(0.02)
    np.testing.assert_equal(model.train(x, y, epochs=2), expected.train(x, y, epochs=2))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("model.layers[-1] = Dense(2)", "model.layers cannot be changed"),
        ("model.layers.pop()", "model.layers cannot be changed"),
        ("model.layers += [Dense(2)]", "model.layers cannot be changed"),
        ("model.layers = [Dense(3)]", "model.layers cannot be changed"),
        ("model.layers[2].layers.append(Dense(4))", "Residual.layers cannot be changed"),
        ("model.layers[2].layers = [Dense(4)]", "Residual.layers cannot be changed"),
        ("model.layers[-1].units = 2", "Dense.units cannot change from 3 to 2"),
        ("model.layers[0].init = 'he'", "Dense.init cannot be changed"),
        ("model.layers[0].init.std = 1", "Dense.init.std cannot be changed"),
        ("model.layers[0].weight_l2 = -1", "Dense.weight_l2 is -1, but must be at least 0"),
        ("model.layers[3].learning_rate_factor = 0", "is not a setting of LayerNorm"),
        ("model.optimizer.learning_rate = -1", "SGD.learning_rate is -1, but must be above 0"),
        ("model.optimizer.lr = 1", "SGD.lr is not a setting"),
        ("model.schedule.every = 0", "Step.every is 0"),
        ("model.schedule = None", "model.schedule is None"),
        ("model.loss.delta = float('nan')", "Huber.delta is nan"),
        ("model.precision = 'float32'", "model.precision cannot be changed"),
        ("model.finalize(inputs=7)", "inputs is 7"),
    ],
)
def test_model_rejects_change_and_stays_intact(statement, message, trained_model):
    model, x, _ = trained_model
    description, outputs = model.get_config(), model.forward(x)
    with pytest.raises(InputError, match=message):
        exec(statement, {"model": model, "Dense": Dense})
    assert model.get_config() == description
    np.testing.assert_equal(model.forward(x), outputs)


def test_model_keeps_loss_if_new_loss_is_rejected(build_model):
    model = build_model([Dense(2), "sigmoid"])
    model.finalize(2)
    with pytest.raises(InputError, match="requires softmax"):
        model.set(loss="categorical_crossentropy")
    assert model.loss.name == "mse"


def test_layer_rejects_initialization_setting_once_bound(build_model):
    model = build_model([embedding := CategoryEmbedding([3]), Dense(1)])
    embedding.std = 0.5
    model.finalize(2)
    with pytest.raises(InputError, match="determines the initial weights"):
        embedding.std = 1


def test_finalize_applies_earlier_changes(build_model):
    model = build_model([Dense(4), Dense(3)])
    model.layers[-1] = Dense(2)
    model.layers[0].units, model.layers[0].biases = 5, 7
    model.finalize(1)
    assert model.layers[-1].weights.shape == (5, 2) and (model.layers[0].biases == 7).all()


def test_finalize_rejects_unknown_layer_attribute(build_model):
    model = build_model([Dense(1)])
    model.layers[0].unit = 2
    with pytest.raises(InputError, match="Did you mean units"):
        model.finalize(1)


@pytest.mark.parametrize("seed", [[Dense(3)], Dense(3), -1, 1.5, None])
def test_model_rejects_invalid_seed(seed):
    with pytest.raises(InputError, match=r"must be an integer .* model.add\(layer\)"):
        Model(seed)


def test_category_embedding_requires_levels_for_arrays(build_model):
    with pytest.raises(InputError, match=r"layers\.0: levels is empty"):
        build_model([CategoryEmbedding(), Dense(1)]).train([[0.0], [1.0]], [0, 1])


def test_category_embedding_without_category_columns_trains_and_loads(train, nnet):
    config = "dataset: iris\nlayers: [category_embedding, {type: dense, units: 3}]"
    assert "accuracy" in nnet("eval", train(config, "training.epochs=1")).stdout
