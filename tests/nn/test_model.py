import copy
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from nnfs_cli.nn import Dense, Initializer, Layer, Model, ReLU, Residual, summarize
from nnfs_cli.utils import tensor_file
from nnfs_cli.utils.errors import InputError

CROSSENTROPY = "categorical_crossentropy"


@pytest.fixture
def trained_model(build_model, make_dataset):
    layers = [Dense(8), "batch_norm", Residual([ReLU(), Dense(8)]), Dense(3), "softmax"]
    model, (x, y) = (
        build_model(layers, CROSSENTROPY, precision="float32"),
        make_dataset(CROSSENTROPY),
    )
    model.train(x, y, epochs=5)
    return model, x, y


@pytest.mark.parametrize(
    ("loss", "head"), [(CROSSENTROPY, "softmax"), ("binary_crossentropy", "sigmoid")]
)
def test_output_activation_is_applied_once(loss, head, build_model, make_dataset):
    x, y = make_dataset(loss)
    listed, implied = build_model([Dense(3), head], loss), build_model([Dense(3)], loss)
    np.testing.assert_equal(listed.train(x, y), implied.train(x, y))
    np.testing.assert_equal(listed.forward(x), implied.forward(x))
    odds = np.exp(x @ listed.layers[0].weights + listed.layers[0].biases)
    total = odds.sum(axis=1, keepdims=True) if head == "softmax" else 1 + odds
    np.testing.assert_allclose(listed.forward(x), odds / total)


def test_regression_accuracy_keeps_training_tolerance(build_model):
    model = build_model([Dense(1, learning_rate_factor=0, init={"type": "normal", "std": 0})])
    model.train([0, 0], [-250, 250], epochs=1)
    assert model.evaluate(np.zeros(4), [0.9, -0.9, 1.1, 0])["accuracy"] == 0.75


@pytest.mark.parametrize("name", Initializer.members)
def test_initializer_has_expected_std(name, build_model):
    model, x = (
        build_model([Dense(300, init=name, learning_rate_factor=0)]),
        np.random.default_rng(0).normal(size=(500, 100)),
    )
    model.train(5 * x, np.zeros((500, 300)), epochs=1)
    spreads = {
        "uniform": 300**-0.5,
        "normal": 0.01,
        "he": 0.02**0.5,
        "glorot": 0.005**0.5,
        "from_data": 0.02,
    }
    assert model.layers[0].weights.std() == pytest.approx(spreads[name], rel=0.02)
    assert model.layers[0].biases.any() == (name in ("uniform", "from_data"))


def test_single_row_matches_batch_across_threads(build_model, make_dataset):
    model, (x, _) = build_model([Dense(200), ReLU(), Dense(3)]), make_dataset("mse", rows=30_000)
    batched = model.forward(x)
    first, _, last = model.layers
    np.testing.assert_allclose(
        batched,
        np.maximum(x @ first.weights + first.biases, 0) @ last.weights + last.biases,
        atol=1e-12,
    )
    with ThreadPoolExecutor(4) as pool:
        single_rows = list(pool.map(lambda row: model.forward(x[row : row + 1])[0], range(500)))
    np.testing.assert_allclose(single_rows, batched[:500], atol=1e-12)
    assert model.forward(x[:0]).shape == (0, 3)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, Model.copy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_model_copy_trains_independently(clone, trained_model):
    model, x, y = trained_model
    before, candidate = model.forward(x), clone(model)
    candidate.train(x, y, epochs=3)
    np.testing.assert_equal(model.forward(x), before)
    model.train(x, y, epochs=3)
    np.testing.assert_equal(model.forward(x), candidate.forward(x))
    np.testing.assert_equal(model.layers[0].weights, candidate.layers[0].weights)


def test_model_round_trips_through_file(trained_model, tmp_path):
    model, x, _ = trained_model
    model.save(tmp_path / "a")
    loaded = Model.load(tmp_path / "a")
    loaded.save(tmp_path / "b")
    np.testing.assert_equal(loaded.forward(x), model.forward(x))
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize(
    "corrupt_bytes",
    [
        lambda content: content[:-9],
        lambda content: content[:-1] + bytes([content[-1] ^ 1]),
        lambda content: content.replace(b"relu", b"selu"),
        lambda content: pickle.dumps(print),
        lambda content: safetensors.numpy.save({"a": np.zeros(1)}),
    ],
)
def test_load_rejects_corrupt_file(corrupt_bytes, trained_model, tmp_path):
    trained_model[0].save(path := tmp_path / "model")
    path.write_bytes(corrupt_bytes(path.read_bytes()))
    with pytest.raises(InputError, match="corrupt"):
        Model.load(path)


def test_load_rejects_newer_format(tmp_path):
    (tmp_path / "model").write_bytes(tensor_file.serialize_tensors({"model": {}, "new_key": 1}, {}))
    with pytest.raises(InputError, match="Upgrade nnet"):
        Model.load(tmp_path / "model")


def test_save_preserves_transposed_array(tmp_path):
    turned = np.arange(6.0).reshape(2, 3).T
    (tmp_path / "file").write_bytes(tensor_file.serialize_tensors({}, {"turned": turned}))
    np.testing.assert_equal(tensor_file.read_tensors(tmp_path / "file")[1]["turned"], turned)


@pytest.mark.parametrize(
    ("layers", "loss", "x", "y", "message"),
    [
        ([Dense(2)], "mse", [[1.0]], [1.0], "last layer's units to 1"),
        ([Dense(1)], "mse", [[1.0], [np.nan]], [1, 2], r"X\[1, 0\] is nan"),
        ([Dense(1)], "mse", [[1.0], [2.0]], [1.0], "2 rows and y has 1"),
        ([Dense(1)], "mse", [["a"]], [1.0], "only numbers"),
        ([Dense(1)], CROSSENTROPY, [[1.0]], [0], "softmax over 1 unit"),
        ([Dense(2)], CROSSENTROPY, [[1.0]], [2], "from 0 to 1"),
        ([Dense(2)], CROSSENTROPY, [[1.0]], [[1, 1]], "sum to 1"),
        ([Dense(2), "sigmoid"], CROSSENTROPY, [[1.0]], [0], "requires softmax"),
        ([Dense(1)], "binary_crossentropy", [[1.0]], [-1], "from 0 to 1"),
        ([Residual([Dense(2)])], "mse", [[1.0]], [1.0], "layers.0: .* units to 1"),
        ([Dense(1)] * 2, "mse", [[1.0]], [1.0], "layers.0 and layers.1 are the same"),
    ],
)
def test_model_rejects_incompatible_input(layers, loss, x, y, message, build_model):
    with pytest.raises(InputError, match=message):
        build_model(layers, loss).train(x, y)


def test_model_rejects_layer_of_another_model(trained_model, build_model):
    model, x, y = trained_model
    with pytest.raises(InputError, match="another model's weights"):
        build_model(model.layers, CROSSENTROPY).train(x, y)


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, 1e300])
def test_predict_reports_index_of_non_finite_row(invalid_value, trained_model):
    x = np.zeros((5000, 5))
    x[4321, 2] = invalid_value
    with pytest.raises(InputError, match=r"X\[4321, 2\]"):
        trained_model[0].predict(x)


def test_parameter_limit_is_checked_before_allocation():
    with pytest.raises(InputError, match="limit of 200,000,000"):
        summarize([Dense(100_000), Dense(100_000)], 4)


def test_python_documentation_examples_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "page"}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, scope)
    assert [check.name for check in scope["checks"] if check.passed][2] == "layers.1.frequency"
    assert all(check.passed for check in scope["checks"])
    assert scope["history"]["train_loss"][-1] < 0.01
    assert (scope["snake"].frequency != 1).all()
    assert scope["losses"][-1] < 0.5 * scope["losses"][0]


def test_forward_is_correct_for_any_row_count():
    model = Model()
    for layer in Dense(300), ReLU(), Dense(2):
        model.add(layer)
    model.set(loss="mse")
    model.finalize(3)
    X = np.random.default_rng(0).normal(size=(3000, 3))
    first, _, last = model.layers
    expected = np.maximum(X @ first.weights + first.biases, 0) @ last.weights + last.biases
    for rows in 3000, 1, 3, 9, 100, 129, 768, 769, 1537, 5, 3000:
        np.testing.assert_allclose(model.forward(X[-rows:]), expected[-rows:], atol=1e-5)


def test_errors_name_wrong_component_type_and_missing_directory(trained_model, tmp_path):
    with pytest.raises(InputError, match="ReLU is not a valid optimizer"):
        Model().set(optimizer=ReLU())
    with pytest.raises(FileNotFoundError) as caught:
        trained_model[0].save(path := tmp_path / "absent" / "model.safetensors")
    assert caught.value.filename == str(path)


@pytest.mark.parametrize("rows", [3, 11, 5001])
def test_custom_layer_receives_each_row_once(rows):
    seen = []

    class RecordingLayer(Layer):
        def forward(self, x, work):
            seen.extend(x[:, 0].tolist())
            return x

    model = Model()
    model.add(RecordingLayer())
    model.set(loss="mse")
    model.forward(np.arange(rows)[:, None])
    assert seen == list(range(rows))
