"""A traced step, against arithmetic done by hand and against real training."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nnfs_cli import SGD, Adam, Dense, Layer, Loss, Optimizer, Residual, format_trace, trace_step
from nnfs_cli.training.trace import _get_derivative_docstring

NEEDED = {
    "dense": {"units": 6, "weight_l1": 0.01, "bias_l2": 0.04},
    "category_embedding": {"levels": [3, 5], "size": 2},
    "conv2d": {"filters": 2, "weight_l2": 0.01},
    "dropout": {"rate": 0.3},
    "radial_basis": {"units": 6},
    "residual": {"layers": [{"type": "dense", "units": 6}, "tanh"]},
}


def list_builtins(registry):
    return [
        name for name, kind in registry.members.items() if kind.__module__.startswith("nnfs_cli")
    ]


def assert_trace_matches_training(model, x, y):
    step = trace_step(model, x, y)
    history = model.train(x, y, epochs=1, eager=True)
    assert step.loss.value == pytest.approx(history["train_loss"][0])
    for name, values in model.tensors().items():
        assert_allclose(step.parameters[name].after, values, atol=1e-12)
    assert max(map(len, format_trace(step).splitlines())) <= 80
    return step


def test_trace_matches_documented_arithmetic(capsys):
    page = (Path(__file__).parents[2] / "docs/learning.md").read_text("utf-8")
    code, shown = re.findall(r"(?s)```\w+\n(.*?)```", page.split("## A step by hand")[1])[:2]
    exec(code, names := {})
    assert shown in capsys.readouterr().out

    step = trace_step(names["model"], [[1, 2]], [[1, 0]])
    (hidden, relu, last), parameters = step.layers.values(), step.parameters
    for traced, by_hand in [
        (hidden.y, [[1 * 0.1 + 2 * 0.3 + 0.1, 1 * 0.2 - 2 * 0.4 + 0.1]]),
        (relu.y, [[0.8, 0]]),
        (last.y, [[0.8 * 0.5 + 0.1, 0.8 * -0.5]]),
        (step.loss.value, ((0.5 - 1) ** 2 + (-0.4 - 0) ** 2) / 2),
        (last.dy, [[0.5 - 1, -0.4 - 0]]),
        (parameters["layers.2.weights"].gradient, [[0.8 * -0.5, 0.8 * -0.4], [0, 0]]),
        (last.dx, [[-0.5 * 0.5 + 0.4 * 0.5, -0.5 * 1 - 0.4 * 0.25]]),
        (relu.dx, [[-0.05, 0]]),
        (parameters["layers.0.weights"].gradient, [[1 * -0.05, 0], [2 * -0.05, 0]]),
        (parameters["layers.0.weights"].after, [[0.1 + 0.005, 0.2], [0.3 + 0.01, -0.4]]),
        (parameters["layers.0.biases"].after, [0.1 + 0.005, 0.1]),
        (parameters["layers.2.weights"].after, [[0.5 + 0.04, -0.5 + 0.032], [1, 0.25]]),
        (parameters["layers.2.biases"].after, [0.1 + 0.05, 0.04]),
    ]:
        assert_allclose(traced, by_hand, atol=1e-6)
    assert hidden.dx is None


@pytest.mark.parametrize("registry", [Layer, Loss, Optimizer])
def test_builtin_components_document_equations(registry):
    for name in list_builtins(registry):
        kind = registry.members[name]
        assert kind.__doc__ and (registry is Optimizer or _get_derivative_docstring(kind)), name


@pytest.mark.parametrize("name", list_builtins(Layer))
def test_layer_trace_matches_training(name, build_model, make_dataset):
    x, y = make_dataset("mse", inputs=6)
    layers = [Dense(6), {"type": name, **NEEDED.get(name, {})}, Dense(3)]
    if name == "category_embedding":
        x[:, -2:], layers = np.arange(12)[:, None] % 3, layers[1:]
    if Layer.members[name].requires_images:
        x = np.random.default_rng(0).normal(size=(12, 8, 8, 3))
        layers = [{"type": "conv2d", "filters": 2}, layers[1], "flatten", Dense(3)]
    assert_trace_matches_training(build_model(layers), x, y)


@pytest.mark.parametrize("name", list_builtins(Loss))
def test_loss_trace_matches_training(name, build_model, make_dataset):
    model, (x, y) = build_model([Dense(3)], name), make_dataset(name)
    outputs = model.forward(x)
    assert_allclose(assert_trace_matches_training(model, x, y).loss.outputs, outputs)


@pytest.mark.parametrize("name", list_builtins(Optimizer))
def test_trace_continues_from_optimizer_state(name, build_model, make_dataset):
    optimizer = {"type": name, "decay": 0.5, "clip_norm": 0.1}
    model, (x, y) = build_model([Dense(3, weight_l2=0.1)], optimizer=optimizer), make_dataset("mse")
    model.train(x, y, epochs=2, eager=True)
    step = assert_trace_matches_training(model, x, y)
    assert (step.step, step.rate) == (3, pytest.approx(model.optimizer.learning_rate / 2))


def test_trace_separates_penalties_and_optimizer_state(build_model, make_dataset):
    model = build_model([Dense(3, weight_l2=0.1)], optimizer=Adam())
    step = trace_step(model, *make_dataset("mse"))
    weights = step.parameters["layers.0.weights"]
    assert step.loss.penalty == pytest.approx(0.1 * (weights.before**2).sum())
    assert_allclose(weights.full_gradient, weights.gradient + 0.2 * weights.before)
    assert_allclose(weights.state_after["m"], 0.1 * weights.full_gradient)
    assert_array_equal(model.layers[0].weights, weights.before)
    assert model.updates == 0 and not model.optimizer_state.any()


def test_trace_includes_nested_layers(build_model, make_dataset):
    block = Residual([Residual([Dense(4)]), "tanh"])
    step = trace_step(
        build_model([Dense(4), block, Dense(3)], optimizer=SGD()), *make_dataset("mse")
    )
    outer, inner = step.layers["layers.1"], step.layers["layers.1.0"]
    assert_allclose(outer.y, outer.x + step.layers["layers.1.1"].y)
    assert_allclose(outer.dx, outer.dy + inner.dx)
    assert format_trace(step).count("layers.1.0.0  dense") == 2


def test_format_trace_truncates_large_4d_array(build_model, make_dataset):
    step = trace_step(build_model([Dense(3)]), *make_dataset("mse"))
    step.layers["layers.0"].x = np.arange(2 * 8 * 8 * 3.0).reshape(2, 8, 8, 3)
    lines = format_trace(step).split("2 x 8 x 8 x 3 numbers, from 0 to 383; ")[1].splitlines()
    assert lines[0] == "[0, :, :, 0] is"
    assert lines[1].split() == ["0", "3", "6", "...", "18", "21"]
    assert lines[6].split() == ["168", "171", "174", "...", "186", "189"]
