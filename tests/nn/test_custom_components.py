"""Components that a user writes are run, checked and saved as what they are."""

import numpy as np
import pytest

from nnfs_cli import nn
from nnfs_cli.nn import Dense, check_gradients, component
from nnfs_cli.utils.errors import InputError, NnetWarning


class Descent(nn.SGD):
    def update(self, w, g, state, now):
        w -= now.rate * g


class Squares(nn.MeanSquaredError):
    def evaluate(self, y, targets):
        return (y - targets) ** 2, 2 * (y - targets)


class Delegating(nn.MeanSquaredError):
    def evaluate(self, y, targets):
        return super().evaluate(y, targets)


class Steady(nn.Constant):
    def set_rate(self, optimizer, step, run, state, out):
        out[0] = optimizer.learning_rate


class Close(nn.RegressionAccuracy):
    def accumulate_correct_count(self, outputs, targets, logits, total):
        total[0] += (np.abs(outputs - targets) < self.tolerance).mean(axis=1).sum()


@pytest.mark.parametrize(
    "components",
    [
        {"optimizer": Descent()},
        {"loss": Squares()},
        {"loss": Delegating()},
        {"schedule": Steady()},
        {"accuracy": Close(1)},
    ],
)
def test_numpy_component_matches_builtin_and_cannot_be_saved_as_builtin(
    components, build_model, make_dataset
):
    builtin_model, custom_model = (build_model([Dense(3)], optimizer="sgd") for _ in range(2))
    builtin_model.set(accuracy=nn.RegressionAccuracy(1))
    custom_model.set(**{"accuracy": nn.RegressionAccuracy(1)} | components)
    expected, actual = (
        m.train(*make_dataset("mse"), epochs=5, batch_size=5) for m in (builtin_model, custom_model)
    )
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name])
    with pytest.raises(InputError, match="cannot be saved until it is declared"):
        custom_model.get_config()


def test_initializer_adapt_method_is_called(build_model, make_dataset):
    class Sevens(nn.He):
        def adapt(self, layer, x, rng):
            layer.biases = 7

    model = build_model([Dense(3, init=Sevens(), learning_rate_factor=0)])
    model.train(*make_dataset("mse"), epochs=1)
    assert (model.layers[0].biases == 7).all()


@pytest.mark.parametrize("declare", [component, nn.kernel_component])
def test_check_gradients_detects_incorrect_numpy_layer(declare, build_model, make_dataset):
    @declare
    class Square(nn.Layer):
        __module__ = "nnfs_cli.nn.layers.square"

        def forward(self, x, workspace):
            return x * x

        def backward(self, x, y, dy, workspace):
            return dy * x

    checks = check_gradients(build_model([Dense(4), Square(), Dense(3)]), *make_dataset("mse"))
    assert [check.passed for check in checks[:2]] == [False, False]
    assert all(check.replay_matches for check in checks) == (declare is component)


def test_registry_keeps_builtin_on_name_collision(build_model, tmp_path):
    for _ in range(2):  # as when a notebook's cell is run again
        with pytest.warns(NnetWarning, match="renamed to custom_relu"):

            @component
            class ReLU(nn.Layer):
                def forward(self, x, workspace):
                    return x + 1

    model = build_model([Dense(1), nn.ReLU(), ReLU()])
    model.finalize(1)
    model.save(tmp_path / "model")
    assert list(map(type, nn.Model.load(tmp_path / "model").layers)) == [Dense, nn.ReLU, ReLU]


def test_export_is_not_inherited():
    class Silent(nn.Tanh):
        pass

    class Negative(nn.Layer):
        def export(self, graph, x):
            return graph("Neg", x)

    assert nn.export_layers("{}({})".format, "x", [nn.Tanh(), Negative()]) == "Neg(Tanh(x))"
    with pytest.raises(InputError, match="no ONNX export"):
        nn.export_layers("{}({})".format, "x", [Silent()])
