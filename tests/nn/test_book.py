"""Wrong arguments in Python, and above all the book's spellings, get nnet's own messages."""

import copy
import itertools
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnfs_cli
from nnfs_cli.nn import Accuracy, Dense, Initializer, Layer, Loss, Optimizer, Schedule, backprop
from nnfs_cli.utils import nnfs_book_aliases as book
from nnfs_cli.utils.errors import InputError

FAMILIES = Accuracy, Initializer, Layer, Loss, Optimizer, Schedule
MESSAGES = {
    "Dense(2, 64)": "Write Dense(64).",
    "Dense(2, 64, weight_regularizer_l2=5e-4)": "the input width is inferred",
    "Dense(64, weight_regularizer_l2=5e-4)": "is not a setting of Dense. Did you mean weight_l2?",
    "Dense(n_inputs=2, n_neurons=64)": "Did you mean units?",
    "Dense(64, n_inputs=2)": "Remove the argument: the input width is inferred.",
    "Dense(64, units=2)": "units is passed both by position and by keyword",
    "Dense()": "Dense.units is missing. Add this required setting.",
    "Dense(0)": "Dense.units is 0, but must be at least 1.",
    "Dense(3, init={'type': 'normal', 'sdt': 1})": "Dense.init.sdt is not a setting of Normal.",
    "Dense(3, init=Normal)": "Instantiate it: Normal(...).",
    "Residual(({'type': 'dense', 'units': 'x'},))": "Residual.layers.0.units is 'x', but must",
    "Dropout(1)": "Dropout.rate is 1, but must be below 1.",
    "ReLU(3)": "Write ReLU().",
    "Adam(beta_1=0.9)": "Adam.beta_1 is not a setting of Adam. Did you mean beta1?",
    "SGD(1.0, 1e-3)": "only learning_rate can be passed by position. Pass by keyword: decay=",
    "CategoricalAccuracy(binary=True)": "BinaryAccuracy",
    "EarlyStopping(patience=-1)": "EarlyStopping.patience is -1",
    "Model().set(loss=MeanSquaredError)": "Instantiate it: MeanSquaredError(...).",
    "model.train(X, y, epochs=0)": "epochs is 0, but must be at least 1.",
    "model.train(X, y, validation_data=X)": "validation_data must be (X, y) or",
    "model.train(X, y, validation_data=(X,))": "validation_data must be (X, y) or",
    "model.evaluate(X, y, batch_size=128)": "batch_size is not an argument of evaluate. Remove",
    "model.predict(X, batch_size=128)": "use forward(X)",
    "model.forward(X, training=False)": "runs inference",
    "Dense(3).forward(X)": "Dense.forward writes to arrays that a Model allocates. Add the",
    "ReLU().forward(X, True)": "model.forward(X) returns the outputs",
    "Dropout(0.1).forward(X, training=True)": "trace_step(model, X, y)",
    "model.layers[0].backward(X)": "Dense.backward writes to arrays",
}


@pytest.fixture
def namespace(build_model, make_dataset):
    X, y = make_dataset("categorical_crossentropy")
    model = build_model([Dense(3), "softmax"], "categorical_crossentropy")
    return {name: getattr(nnfs_cli.nn, name) for name in dir(nnfs_cli.nn)} | {
        "model": model,
        "X": X,
        "y": y,
    }


@pytest.mark.parametrize("call", MESSAGES)
def test_invalid_call_error_shows_correct_usage(call, namespace):
    with pytest.raises(InputError, match=re.escape(MESSAGES[call])) as error:
        eval(call, namespace)
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)


@pytest.mark.parametrize("registry", FAMILIES)
def test_component_errors_hide_pydantic_internals(registry):
    for member in registry.members.values():
        for _ in range(2):  # the first call builds the validator
            with pytest.raises(InputError, match="colour is not a setting"):
                member(colour=1)


@pytest.mark.parametrize("name", book.CLASSES)
def test_book_class_import_suggests_existing_class(name):
    with pytest.raises(ImportError, match=f"{name} is a name from the NNFS book") as error:
        exec(f"from nnfs_cli import {name}")
    assert set(re.findall(r"Use (\w+)", str(error.value))) <= set(nnfs_cli.__all__)


@pytest.mark.parametrize(
    ("attribute", "fix"),
    [
        ("get_parameters", "tensors"),
        ("save_parameters", "model.save"),
        ("output_layer_activation", "model.predict"),
        ("layers[0].dweights", "trace_step"),
        ("optimizer.current_learning_rate", "history"),
        ("loss.calculate", "evaluate"),
        ("loss.forward", "model.evaluate"),
        ("loss.backward", "loss.dy"),
        ("layers[0].weights", "finalize"),
        ("colour", "'Model' object has no attribute 'colour'"),
    ],
)
def test_book_attribute_error_suggests_replacement(attribute, fix, namespace):
    with pytest.raises(AttributeError, match=fix):
        eval(f"model.{attribute}", namespace | {"model": copy.deepcopy(namespace["model"])})


def test_train_prints_last_epoch_for_large_print_every(namespace, capsys):
    namespace["model"].train(
        namespace["X"], namespace["y"], epochs=10, batch_size=4, print_every=100
    )
    assert re.findall(r"epoch \d+", capsys.readouterr().err) == ["epoch 10"]


def test_book_init_does_not_change_results(build_model, make_dataset, monkeypatch):
    """Each script of the book starts with `nnfs.init()`, which makes `np.zeros` give float32."""
    X, y = make_dataset("categorical_crossentropy")

    def compute_results():
        layers = [Dense(3, weight_l2=0.1), "softmax"]
        model = build_model(layers, "categorical_crossentropy", nnfs_cli.Adam(clip_norm=0.1))
        stopping = nnfs_cli.EarlyStopping("calibrated_loss")
        return [
            backprop.train(model, X, y, epochs=2, batch_size=4),
            model.train(X, y, epochs=2, validation_data=(X, y), early_stopping=stopping),
            (model.evaluate(X, y), model.penalty(), model.loss.evaluate(X, X)),
            nnfs_cli.check_gradients(model, X, y),
            nnfs_cli.trace_step(model, X, y).loss.value,
        ]

    expected, zeros = compute_results(), np.zeros
    monkeypatch.setattr(np, "zeros", lambda shape, dtype="float32": zeros(shape, dtype))
    np.testing.assert_equal(compute_results(), expected)


def test_finalize_keeps_preassigned_weights(build_model, namespace):
    trained, X = namespace["model"], namespace["X"]
    trained.train(X, namespace["y"], epochs=2)
    model = build_model([Dense(3), "softmax"], "categorical_crossentropy")
    (new,), (old,) = model.trainable_layers, trained.trainable_layers
    new.weights, new.biases = old.weights, [old.biases.tolist()]
    np.testing.assert_array_equal(model.forward(X), trained.forward(X))


def test_finalize_rejects_misshapen_weights_until_corrected(build_model, namespace):
    model = build_model([dense := Dense(3), "softmax"], "categorical_crossentropy")
    dense.weights = np.ones((7, 3))
    for _ in range(2):
        with pytest.raises(InputError, match=r"layers.0.weights has the shape \(7, 3\), expected"):
            model.forward(namespace["X"])


def test_categorical_accuracy_rejects_single_unit(build_model, make_dataset):
    model = build_model([Dense(1), "sigmoid"], "binary_crossentropy")
    model.set(accuracy=nnfs_cli.CategoricalAccuracy())
    for method in (model.train, model.evaluate):
        with pytest.raises(InputError, match="Use BinaryAccuracy"):
            method(*make_dataset("binary_crossentropy", outputs=1))


def test_book_documentation_examples_run(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/learning.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    for split, label in itertools.product(("train", "test"), (0, 1)):
        (directory := Path("fashion_mnist_images", split, str(label))).mkdir(parents=True)
        Image.new("L", (28, 28), 255 - 255 * label).save(directory / "0000.png")
    Image.new("RGB", (300, 400), "black").save("tshirt.png")
    exec(re.findall(r"(?s)last chapters.*?```python\n(.*?)```", page)[0], {})
    assert capsys.readouterr().out.endswith("'accuracy': 1.0}\n[0]\n")


def test_model_predicts_single_row(namespace):
    model, X = namespace["model"], namespace["X"]
    model.finalize(inputs=X.shape[1])
    assert np.ravel(model.predict(X[0])).tolist() == model.predict(X[:1]).tolist()


def test_predictor_accepts_single_row_or_suggests_reshape(train, configs):
    predictor = nnfs_cli.load(train(configs / "iris.yaml", "training.epochs=1"))
    row = {"sepal_length": 5, "sepal_width": 3, "petal_length": 1.4, "petal_width": 0.2}
    values = list(row.values())
    assert predictor.predict(row).tolist() == predictor.predict([values]).tolist()
    for flat in (values, np.array(values)):
        with pytest.raises(InputError, match=r"reshape\(1, -1\) for one row"):
            predictor.predict(flat)
