"""Error messages that map names from Neural Networks from Scratch to their nnet equivalents."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from nnfs_cli.utils.errors import InputError

_RATE = "The book's learning_rate defaults to 1.0, and nnet's to 0.01."
_TRACE = "trace_step(model, X, y) returns each layer's y, dx and gradients."
_TRAINS = "model.train(X, y) runs this step. trace_step(model, X, y) traces one step."
_INITIALIZED = "Parameters are initialized on the first data, or by model.finalize(inputs=...)."
_LOSS = "model.evaluate(X, y) returns the loss, and trace_step(model, X, y).loss.dy its gradient."

CLASSES = {
    "Layer_Dense": "Use Dense(64) for Layer_Dense(2, 64): the input width is inferred. "
    "Add init=Normal(0.01) for the book's initial weights.",
    "Layer_Dropout": "Use Dropout.",
    "Layer_Input": "Remove Layer_Input: a model requires no input layer.",
    **{f"Activation_{name}": f"Use {name}." for name in ("ReLU", "Sigmoid", "Softmax", "Linear")},
    "Activation_Softmax_Loss_CategoricalCrossentropy": "Use CategoricalCrossentropy, which "
    "is always fused with its softmax.",
    **{f"Loss_{k}Crossentropy": f"Use {k}Crossentropy." for k in ("Categorical", "Binary")},
    **{f"Loss_Mean{k}Error": f"Use Mean{k}Error." for k in ("Squared", "Absolute")},
    "Optimizer_SGD": f"Use SGD(1.0). {_RATE}",
    "Optimizer_Adagrad": f"Use Adagrad(1.0). {_RATE}",
    "Optimizer_RMSprop": "Use RMSprop.",
    "Optimizer_Adam": "Use Adam.",
    "Accuracy_Categorical": "Use CategoricalAccuracy, or BinaryAccuracy for binary=True.",
    "Accuracy_Regression": "Use RegressionAccuracy.",
}
SETTINGS = {
    "n_neurons": "units",
    "beta_1": "beta1",
    "beta_2": "beta2",
    **{f"{of}_regularizer_l{n}": f"{of}_l{n}" for of in ("weight", "bias") for n in (1, 2)},
}
ARGUMENTS = {  # keyed by (component or method name, argument name)
    ("dense", "n_inputs"): "Remove the argument: the input width is inferred.",
    ("categorical_accuracy", "binary"): "For binary=True, use BinaryAccuracy(). Else omit it.",
    ("evaluate", "batch_size"): "Remove the argument: rows are batched automatically.",
    ("predict", "batch_size"): "Remove the argument: rows are batched automatically. For the "
    "confidences that the book's predict returns, use forward(X).",
    ("forward", "training"): f"Remove the argument: forward(X) runs inference. {_TRACE}",
}
MODEL_ATTRIBUTES = {
    "get_parameters": "Use model.tensors(), or a layer's weights and biases.",
    "set_parameters": "Assign to the weights and biases of each of model.trainable_layers.",
    "save_parameters": "Use model.save(path), which also saves the layers.",
    "load_parameters": "Use model = Model.load(path).",
    "output_layer_activation": "Use model.predict(X) for classes, and model.forward(X) for "
    "confidences.",
    **dict.fromkeys(("backward", "input_layer", "softmax_classifier_output"), _TRAINS),
}
COMPONENT_ATTRIBUTES = {
    **dict.fromkeys(("inputs", "output", "dinputs", "dweights", "dbiases"), _TRACE),
    **dict.fromkeys(("weights", "biases"), _INITIALIZED),
    **dict.fromkeys(("pre_update_params", "update_params", "post_update_params"), _TRAINS),
    **dict.fromkeys(("calculate", "calculate_accumulated", "compare"), "Use model.evaluate(X, y)."),
    **dict.fromkeys(("new_pass", "remember_trainable_layers"), _TRAINS),
    "predictions": "Use model.predict(X).",
    "regularization_loss": "Use model.penalty().",
    "current_learning_rate": 'Use the "learning_rate" of the history that model.train returns.',
    "iterations": "Use model.updates.",
    "get_parameters": "Read the layer's weights and biases.",
    "set_parameters": "Assign to the layer's weights and biases.",
}
LOSS_ATTRIBUTES = COMPONENT_ATTRIBUTES | dict.fromkeys(("forward", "backward"), _LOSS)


def reject_arguments(method: str, unknown: Mapping[str, Any]) -> None:
    for name in unknown:
        fix = ARGUMENTS.get((method, name), "Remove the argument.")
        raise InputError(f"{name} is not an argument of {method}. {fix}")


def reject_single_array_call(method: Callable[..., None]) -> Callable[..., None]:
    """Wrap `method` to reject the book's `dense.forward(X)` and `dense.backward(dvalues)`."""

    @functools.wraps(method)
    def call_checked_method(layer: Any, /, *values: Any, **keywords: Any) -> None:
        if sum(isinstance(argument, np.ndarray) for argument in (*values, *keywords.values())) < 2:
            raise InputError(
                f"{type(layer).__name__}.{method.__name__} writes to arrays that a Model allocates."
                f" Add the layer to a Model: model.forward(X) returns the outputs, and {_TRACE}"
            )
        method(layer, *values, **keywords)

    return call_checked_method


class BookAliasMixin:
    """Adds the nnet equivalent to the AttributeError for an attribute that only the book has."""

    _book_attributes = COMPONENT_ATTRIBUTES

    if not TYPE_CHECKING:  # a type checker would otherwise accept any attribute

        def __getattr__(self, name):
            if fix := self._book_attributes.get(name):
                raise AttributeError(f"{type(self).__name__} has no {name}. {fix}")
            return object.__getattribute__(self, name)
