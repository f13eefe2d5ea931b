"""Every declared layer and loss, against finite differences and against PyTorch."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nnfs_cli.engine import tape
from nnfs_cli.nn import (
    Dense,
    Layer,
    Loss,
    MaxPool,
    Optimizer,
    ReLU,
    Schedule,
    Tanh,
    backprop,
    check_gradients,
)
from nnfs_cli.training.gradcheck import compute_gradients

# Fields that have no default, or whose default would hide part of the formula.
FIELDS = {
    "dense": {"units": 6, "weight_l1": 0.01, "weight_l2": 0.02, "bias_l1": 0.03, "bias_l2": 0.04},
    "category_embedding": {"levels": [3, 5], "size": 2, "weight_l2": 0.01},
    "conv2d": {"filters": 5, "weight_l2": 0.01},
    "rescale": {"mean": 0.3, "std": 2},
    "dropout": {"rate": 0.3},
    "radial_basis": {"units": 6},
    "residual": {"layers": [{"type": "dense", "units": 6}, "tanh"]},
    "leaky_relu": {"slope": 0.2},
    "elu": {"alpha": 0.7},
    "periodic_embedding": {"columns": 4, "std": 1.0},
    "piecewise_linear_embedding": {"columns": 4, "bins": 3},
    "huber": {"delta": 0.5},
    "quantile": {"quantile": 0.8},
    "tweedie": {"power": 1.3},
    "binary_crossentropy": {"label_smoothing": 0.1},
    "categorical_crossentropy": {"label_smoothing": 0.1},
}
BUILT_IN = {name: c for name, c in Layer.members.items() if c.__module__.startswith("nnfs_cli")}
LAYERS = [name for name, layer in BUILT_IN.items() if not layer.requires_images]
IMAGE_LAYERS = [name for name, layer in BUILT_IN.items() if layer.takes_pictures]


def make_config(name):
    return {"type": name, **FIELDS.get(name, {})}


def add_category_codes(x):
    rows = np.arange(len(x))
    return np.column_stack([x[:, :-2], rows % 3, rows % 5])


@pytest.fixture(params=["finite differences", "torch", "float32"])
def assert_gradients(request):
    def assert_gradients(model, *batch):
        if request.param == "finite differences":
            checks = check_gradients(model, *batch)
            assert checks and all(check.passed for check in checks), checks
        elif request.param == "torch":
            pytest.importorskip("torch")
            from nnfs_cli.interop.torch_reference import compare_with_torch

            result = compare_with_torch(model, *batch)
            assert result.is_close and result.loss == pytest.approx(result.torch_loss, rel=1e-12)
            assert max(result.differences.values()) < 1e-12
        else:
            model.ensure_network(batch[0])
            single = model.copy("float32")
            for candidate in (model, single):
                candidate.set(optimizer={"type": "sgd", "learning_rate": 1})
                candidate.train(*batch[:2], epochs=1)
            for name, tensor in model.tensors().items():
                np.testing.assert_allclose(single.tensors()[name], tensor, 1e-4, 1e-5)

    return assert_gradients


@pytest.mark.parametrize("name", LAYERS)
def test_layer_gradients_match_reference(name, build_model, make_dataset, assert_gradients):
    wide = Dense(6, init={"type": "normal", "std": 1})
    x, y = make_dataset("mse")
    if name == "category_embedding":  # codes must reach the embedding unchanged
        x, wide = add_category_codes(x), {"type": "periodic_embedding", "columns": 2}
    assert_gradients(build_model([wide, make_config(name), Dense(3)]), x, y)


def make_images(rows, height=7, width=6, channels=2):
    random = np.random.default_rng(0)
    return random.normal(size=(rows, height, width, channels)), random.normal(size=(rows, 3))


@pytest.mark.parametrize("name", IMAGE_LAYERS)
def test_layer_gradients_match_reference_on_images(name, build_model, assert_gradients):
    first, layer = {"type": "conv2d", "filters": 19}, make_config(name)
    if name == "residual":
        layer = {"type": name, "layers": [first, "tanh"]}
    assert_gradients(build_model([first, layer, "flatten", Dense(3)]), *make_images(4))


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(
    ("size", "stride"), [(1, 1), (2, 1), (5, 1), (1, 2), (3, 2), (4, 3), (2, 7)]
)
def test_conv2d_gradients_match_reference(size, stride, padding, build_model, assert_gradients):
    layer = {"type": "conv2d", "filters": 4, "size": size, "stride": stride, "padding": padding}
    assert_gradients(
        build_model([make_config("conv2d"), layer, "flatten", Dense(3)]), *make_images(3)
    )


def test_max_pool_routes_tied_gradient_to_first_pixel():
    x = np.array([[0.0, 1, 2, 2], [1, 1, 2, 2]]).reshape(1, 2, 4, 1)
    y, dy, dx = np.empty((1, 1, 2, 1)), np.array([3.0, 5]).reshape(1, 1, 2, 1), np.zeros_like(x)
    layer = MaxPool(2)
    layer.forward(x, y)
    layer.backward(x, y, dy, dx, None)
    assert dx[0, :, :, 0].tolist() == [[0, 3, 5, 0], [0, 0, 0, 0]]


def test_max_pool_gradients_match_reference_on_ties(build_model, assert_gradients):
    x, y = make_images(3)
    x[:, :4] = 1
    assert_gradients(build_model([make_config("conv2d"), "max_pool", "flatten", Dense(3)]), x, y)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", Loss.members)
def test_loss_gradients_match_reference(
    name, weighted, build_model, make_dataset, assert_gradients
):
    weights = np.linspace(0, 3, 12) if weighted else None
    assert_gradients(build_model([Dense(3)], make_config(name)), *make_dataset(name), weights)


@pytest.mark.parametrize("name", ["poisson", "tweedie"])
def test_deviance_gradients_accept_zero_targets(name, build_model, make_dataset, assert_gradients):
    x, y = make_dataset(name)
    assert_gradients(build_model([Dense(3)], make_config(name)), x, np.floor(y))


def test_loss_gradients_accept_soft_labels(build_model, make_dataset, assert_gradients):
    x, _ = make_dataset("mse")
    soft_labels = np.random.default_rng(0).dirichlet(np.ones(3), len(x))
    assert_gradients(build_model([Dense(3)], "categorical_crossentropy"), x, soft_labels)


@pytest.mark.parametrize("factor", [-1, 1.01, 0.99, 0, np.nan])
def test_check_gradients_detects_incorrect_gradient(factor, build_model, make_dataset):
    class Wrong(Tanh):
        def backward(self, x, y, dy, dx, grad):
            super().backward(x, y, dy, dx, grad)
            dx *= factor

    checks = check_gradients(build_model([Dense(4), Wrong(), Dense(3)]), *make_dataset("mse"))
    assert [check.passed for check in checks] == [False, False, True, True, False]


@pytest.mark.parametrize("scale", [1, 255])
@pytest.mark.parametrize("factor", [1, 0.9])
def test_check_gradients_checks_layer_before_first_trainable(
    factor, scale, build_model, make_dataset
):
    class Scaled(Tanh):
        def backward(self, x, y, dy, dx, grad):
            super().backward(x, y, dy, dx, grad)
            dx *= factor

    x, y = make_dataset("mse", rows=16, inputs=784)
    model = build_model([{"type": "rescale", "mean": 0, "std": scale}, Scaled(), Dense(3)])
    checks = {check.name: check.passed for check in check_gradients(model, scale * x, y)}
    assert checks == {"layers.2.weights": True, "layers.2.biases": True, "input": factor == 1}


def test_check_gradients_checks_dx_of_first_trainable_layer(build_model, make_dataset):
    class Negated(Dense):
        def backward(self, x, y, dy, dx, grad):
            super().backward(x, y, dy, dx, grad)
            dx *= -1

    checks = check_gradients(build_model([Negated(3)]), *make_dataset("mse"))
    assert [check.name for check in checks if not check.passed] == ["input"]


def test_check_gradients_skips_non_differentiable_points(build_model, make_dataset):
    x, y = make_dataset("mse", rows=200)
    x[::2] = 0  # with zero biases, these rows put every ReLU input at exactly 0
    hidden = [{"type": "dense", "units": 50, "init": "he", "bias_l1": 0.1}, ReLU()]
    assert all(c.passed for c in check_gradients(build_model([*hidden * 2, Dense(3)], "mae"), x, y))


def test_check_gradients_does_not_modify_model(build_model, make_dataset):
    model, (x, y) = build_model([Dense(4), "batch_norm", Dense(3)]), make_dataset("mse")
    before = model.forward(x)
    check_gradients(model, x, y)
    compute_gradients(model, x, y)
    np.testing.assert_array_equal(model.forward(x), before)


@st.composite
def generate_layer_lists(draw):
    layers = [make_config("category_embedding")] * draw(st.booleans())
    others = [name for name in LAYERS if name != "category_embedding"]
    for name in draw(st.lists(st.sampled_from(others), min_size=1, max_size=4)):
        width = 6 if name in ("residual", "gate") else draw(st.integers(4, 20))
        layers += [{"type": "dense", "units": width}, make_config(name)]
    return [*layers, {"type": "dense", "units": 3}]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    layers=generate_layer_lists(),
    loss=st.sampled_from(list(Loss.members)),
    optimizer=st.sampled_from(list(Optimizer.members)),
    schedule=st.sampled_from(list(Schedule.members)),
    batch_size=st.integers(1, 14),
)
def test_execution_modes_agree_on_random_networks(
    layers, loss, optimizer, schedule, batch_size, build_model, make_dataset
):
    x, y = make_dataset(loss, rows=13)
    models = (build_model(layers, make_config(loss), optimizer, schedule) for _ in range(4))
    assert_all_modes_agree(*models, add_category_codes(x), y, batch_size)


@settings(derandomize=True, deadline=None, max_examples=12)
@given(
    names=st.lists(st.sampled_from(IMAGE_LAYERS), min_size=2, max_size=2, unique=True),
    size=st.integers(1, 4),
    stride=st.integers(1, 2),
    batch_size=st.integers(1, 6),
)
def test_execution_modes_agree_on_random_image_networks(
    names, size, stride, batch_size, build_model
):
    convolution = {"type": "conv2d", "filters": 3, "size": size, "stride": stride}
    layers = [make_config("conv2d"), "random_shift", "batch_norm", convolution, "max_pool"]
    layers[2:2] = [
        make_config(n) for n in names if n not in ("residual", "flatten", "global_average_pool")
    ]
    models = (build_model([*layers, "flatten", Dense(3)]) for _ in range(4))
    assert_all_modes_agree(*models, *make_images(5, 13, 12), batch_size)


def assert_all_modes_agree(replayed, eager, interpreted, reference_model, x, y, batch_size):
    assert all(check.passed for check in check_gradients(replayed, x, y))

    options = {
        "threads": 1,
        "epochs": 2,
        "batch_size": batch_size,
        "validation_data": (x[:5], y[:5]),
    }
    history = replayed.train(x, y, **options)
    np.testing.assert_equal(eager.train(x, y, eager=True, **options), history)
    np.testing.assert_equal(eager.tensors(), replayed.tensors())

    losses = backprop.train(reference_model, x, y, epochs=2, batch_size=batch_size)
    np.testing.assert_equal(losses, history["train_loss"])
    np.testing.assert_equal(reference_model.tensors(), replayed.tensors())

    with patch.object(
        tape, "get_kernel_address", side_effect=AssertionError("machine code was run")
    ):
        actual = interpreted.train(x, y, mode="interpreted", **options) | interpreted.tensors()
    for name, expected in (history | replayed.tensors()).items():
        np.testing.assert_allclose(actual[name], expected, 1e-6, 1e-8, err_msg=name)
