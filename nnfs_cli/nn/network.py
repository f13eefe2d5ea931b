"""A list of layers bound to an input shape, a parameter buffer and a loss."""

from collections.abc import Sequence

import numpy as np

from nnfs_cli.engine import Matrix, Mode
from nnfs_cli.engine.tape import interpreting
from nnfs_cli.nn.accuracy import Accuracy, BinaryAccuracy, CategoricalAccuracy, RegressionAccuracy
from nnfs_cli.nn.data_loader import DataLoader, Examples
from nnfs_cli.nn.layers.activations import Linear, Sigmoid
from nnfs_cli.nn.layers.base import Layer
from nnfs_cli.nn.layers.softmax import Softmax
from nnfs_cli.nn.layers.stack import compute_output_shape, forward, summarize_layers, walk_layers
from nnfs_cli.nn.losses import Deviance, Gamma, Loss
from nnfs_cli.nn.parameters import Parameter, Parameters
from nnfs_cli.nn.settings_guard import get_parameter_specs, make_frozen_error
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.nn.workspace import Context, Workspace
from nnfs_cli.utils.components import is_recordable
from nnfs_cli.utils.errors import InputError

ADAPT_ROWS, ADAPT_ELEMENTS = 4096, 2**26


def check_flat_output(layers: Sequence[Layer], shape: Shape) -> None:
    if (last := compute_output_shape(layers, shape)).is_image:
        raise InputError(
            f"the last layer outputs feature maps of {last}, but the loss requires flat rows. "
            "Add flatten and dense, or global_average_pool."
        )


class Network:
    """A layer stack: `body` computes the logits; `head` is the activation fused into the loss."""

    def __init__(self, layers: Sequence[Layer], loss: Loss, shape: Shape, precision: str) -> None:
        summarize_layers(layers, shape)
        self.body, self.head = split_head(layers, loss)
        self.loss, self.precision, self.shape = loss, precision, shape
        self.row_shape, self.inputs = shape.dimensions, shape.size
        self.outputs = compute_output_shape(layers, shape).size
        check_flat_output(layers, shape)
        if self.outputs == 1 and (loss.link is Softmax or isinstance(layers[-1], Softmax)):
            raise InputError(
                "softmax over 1 unit always outputs 1. Use one unit for each class, "
                "or sigmoid with binary_crossentropy."
            )
        self._entries = list(walk_layers(layers, shape))
        self.layers_by_path = {path: layer for path, layer, _ in self._entries}
        self._declared = self._declare_parameters()
        self.parameters = Parameters(_flatten_parameters(self._declared), precision)
        self.trainable_layers = [layer for path, layer, _ in self._entries if self._declared[path]]
        first_paths: dict[int, str] = {}
        for path, layer, _ in self._entries:
            if self._declared[path] and (first := first_paths.setdefault(id(layer), path)) != path:
                raise InputError(
                    f"{first} and {path} are the same layer instance. Create one per position."
                )
        for path, layer, input_shape in self._entries:
            arrays = {name: self.parameters[f"{path}.{name}"] for name in self._declared[path]}
            layer.bind_parameters(arrays, input_shape)

        self.mixes_rows = any(layer.mixes_rows for layer in self.layers_by_path.values())
        self.activation_count = sum(shape.size for *_, shape in self._entries) + self.outputs
        layer_costs = (layer.estimate_row_cost(shape) for _, layer, shape in self._entries)
        self.row_cost = 4 * self.activation_count + sum(layer_costs)

    def _declare_parameters(self) -> dict[str, dict[str, Parameter]]:
        return {path: layer.parameters_for(shape) for path, layer, shape in self._entries}

    def reload_settings(self) -> None:
        """Apply the layers' current learning rate factors and penalties."""
        declared = self._declare_parameters()
        for path, parameters in declared.items():
            if get_parameter_specs(parameters) != get_parameter_specs(self._declared[path]):
                raise make_frozen_error(f"The shapes of the parameters of {path}")
        self._declared = declared
        self.parameters.assign_groups(_flatten_parameters(declared))

    def choose_accuracy(self) -> type[Accuracy]:
        """Return the loss's accuracy metric, or else the default for the output layer."""
        output_layer = (self.body + self.head)[-1]
        return self.loss.accuracy or get_default_accuracy(type(output_layer))

    def select_mode(self, *others: object) -> Mode:
        """Return the fastest execution mode supported by all layers and by `others`."""
        if interpreting.get():
            return "interpreted"
        components = *self.layers_by_path.values(), *self.head, *others
        return "replayed" if is_recordable(*components) else "eager"

    def create_loader(self, examples: Examples) -> DataLoader:
        is_multiclass = self.loss.link is Softmax or isinstance(self.body[-1], Softmax)
        loader = DataLoader.from_examples(
            examples, self.shape, self.outputs, is_multiclass, self.precision
        )
        if self.loss.link is Sigmoid and not 0 <= loader.targets.min() <= loader.targets.max() <= 1:
            raise InputError(
                f"y ranges from {loader.targets.min():g} to {loader.targets.max():g}, "
                "but binary_crossentropy requires targets from 0 to 1."
            )
        if isinstance(self.loss, Deviance):
            minimum, is_gamma = loader.targets.min(), isinstance(self.loss, Gamma)
            if minimum < 0 or (is_gamma and minimum == 0):
                bound = "> 0" if is_gamma else ">= 0"
                raise InputError(f"y has {minimum:g}, but {self.loss.name} requires y {bound}.")
        return loader

    def initialize_from_data(self, loader: DataLoader, rng: np.random.Generator) -> None:
        """Run data-dependent initialization on a sample of the rows of `loader`."""

        def initialize_layer(path: str, x: Matrix) -> None:
            for parameter in self._declared[path].values():
                if parameter.adapt:
                    parameter.adapt(self.layers_by_path[path], x, rng)

        if any(parameter.adapt for parameter in self.parameters.declared.values()):
            workspace = Workspace(Context(self.parameters, before_layer=initialize_layer))
            row_count = min(ADAPT_ROWS, ADAPT_ELEMENTS // self.activation_count + 2)
            sample = loader.features[rng.permutation(loader.order)[:row_count]]
            forward(self.body, sample.astype(self.precision), workspace)


def get_default_accuracy(output_layer: type[Layer]) -> type[Accuracy]:
    if issubclass(output_layer, Softmax):
        return CategoricalAccuracy
    return BinaryAccuracy if issubclass(output_layer, Sigmoid) else RegressionAccuracy


def _flatten_parameters(by_path: dict[str, dict[str, Parameter]]) -> dict[str, Parameter]:
    return {f"{path}.{name}": p for path in by_path for name, p in by_path[path].items()}


def split_head(layers: Sequence[Layer], loss: Loss) -> tuple[list[Layer], list[Layer]]:
    """Split `layers` into body and head, so that the loss's link is applied exactly once."""
    body = list(layers)
    if loss.link is Linear:
        return body, []
    while len(body) > 1 and isinstance(body[-1], Linear | loss.link):
        body.pop()
    if isinstance(body[-1], Softmax | Sigmoid):
        raise InputError(
            f"layers.{len(body) - 1} is {body[-1].name}, but {loss.name} requires "
            f"{loss.link.name}. Change the layer or the loss."
        )
    return body, [loss.link()]
