"""`Model`: layers, loss and optimizer, with methods to train, predict and save."""

import copy
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Never, Self

import numpy as np

from nnfs_cli.engine import Array, Matrix, Mode, Vector, aligned_zeros
from nnfs_cli.nn import data_loader
from nnfs_cli.nn.accuracy import Accuracy
from nnfs_cli.nn.data_loader import ClassWeights, DataLoader, Examples
from nnfs_cli.nn.layers.base import Layer, Link
from nnfs_cli.nn.layers.category_embedding import CategoryEmbedding
from nnfs_cli.nn.layers.stack import LayerError, walk_layers
from nnfs_cli.nn.losses import Loss
from nnfs_cli.nn.network import Network, get_default_accuracy
from nnfs_cli.nn.optimizers import Adam, Optimizer
from nnfs_cli.nn.schedules import Constant, Schedule
from nnfs_cli.nn.settings_guard import FrozenList, make_frozen_error
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.training.early_stopping import EarlyStopping
from nnfs_cli.training.inference import Inference
from nnfs_cli.training.settings import Precision, Training
from nnfs_cli.training.trainer import Trainer
from nnfs_cli.utils import nnfs_book_aliases as book
from nnfs_cli.utils import tensor_file
from nnfs_cli.utils.components import (
    check_component_declared,
    get_setting_names,
    to_dict,
    validate_attribute,
)
from nnfs_cli.utils.errors import InputError
from nnfs_cli.utils.files import write_file_atomically

MAX_SUM_ROWS = 1024  # limits the rounding error of a float32 sum


class Model(book.BookAliasMixin):
    """A sequential network: `add` each layer, then `set`, `finalize`, `train` and `predict`."""

    _book_attributes = book.MODEL_ATTRIBUTES
    loss: Loss
    accuracy: Accuracy

    def __init__(self, seed: int = 0, precision: Precision = "float32") -> None:
        self._network: Network | None = None
        self.seed, self.precision = seed, precision
        self.layers: list[Layer] = []
        self.optimizer: Optimizer = Adam()
        self.schedule: Schedule = Constant()
        self.threads: int | None = None  # for predicting and scoring; None means all cores
        self.optimizer_state, self.updates = np.zeros((0, 0)), 0
        self._adapted, self._has_default_accuracy = False, True

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("loss", "optimizer", "accuracy", "schedule"):
            if not value:
                raise InputError(f"model.{name} is {value!r}, but must be a component or its name.")
            return self.set(**{name: value})
        if name in ("layers", "precision") and self._network:
            raise make_frozen_error(f"model.{name}")
        if name == "precision" and value not in ("float32", "float64"):
            raise InputError(f"precision is {value!r}. Use 'float32' or 'float64'.")
        super().__setattr__(name, _validate_seed(value) if name == "seed" else value)

    def add(self, layer: Layer) -> None:
        if self._network:
            raise InputError(
                f"cannot add {layer!r}: this model already has weights. Add layers before training."
            )
        self.layers.append(Layer.from_dict(layer))

    def set(
        self,
        *,
        loss: Loss | None = None,
        optimizer: Optimizer | None = None,
        accuracy: Accuracy | None = None,
        schedule: Schedule | None = None,
    ) -> None:
        """Set components. Passing `loss` resets the accuracy metric, and passing `optimizer` resets
        the optimizer state."""
        if loss:
            self._set_loss(Loss.from_dict(loss))
        if accuracy:
            vars(self).update(accuracy=Accuracy.from_dict(accuracy), _has_default_accuracy=False)
        if schedule:
            vars(self)["schedule"] = Schedule.from_dict(schedule)
        if optimizer:
            vars(self)["optimizer"] = Optimizer.from_dict(optimizer)
            if self._network:
                self._reset_optimizer()

    def _set_loss(self, loss: Loss) -> None:
        accuracy = loss.accuracy or get_default_accuracy(loss.link)
        if self._network:
            state = self._get_optimizer_state()
            self._build_network(self._network.shape, self.tensors(), loss)
            self._set_optimizer_state(state)
            accuracy = self.network.choose_accuracy()
        vars(self).update(loss=loss, accuracy=accuracy(), _has_default_accuracy=True)

    def finalize(self, inputs: int | tuple[int, int, int] | Shape | None = None) -> None:
        """Validate the model, and initialize the weights if the input shape `inputs` is given."""
        if not self.layers or "loss" not in vars(self):
            missing = "loss" if self.layers else "layers"
            raise InputError(f"the model has no {missing}. Call add() and set(loss=...).")
        if inputs is None:
            return
        shape = Shape.from_dimensions(inputs)
        if self._network:
            if shape.size != self._network.inputs:
                raise make_frozen_error(f"inputs is {shape}, but the shape {self._network.shape}")
            return
        self.layers = [Layer.from_dict(layer) for layer in self.layers]
        _check_new_layers(self.layers, shape)
        assigned = dict(_collect_assigned_parameters(self.layers, shape))
        self._build_network(shape)
        self._reset_optimizer()
        for name, values in assigned.items():
            self.network.parameters[name][...] = values
        accuracy = self.network.choose_accuracy()
        if self._has_default_accuracy and type(self.accuracy) is not accuracy:
            vars(self)["accuracy"] = accuracy()

    def _get_optimizer_state(self) -> dict[str, Array]:
        """Return the optimizer state by parameter name, since the buffer layout can change."""
        parameters = self.network.parameters
        return {n: self.optimizer_state[:, parameters.spans[n]] for n in parameters.trained_names}

    def _set_optimizer_state(self, state: Mapping[str, Array]) -> None:
        self.optimizer_state = self.network.parameters.allocate_buffers(self.optimizer.state_size)
        for name, values in self._get_optimizer_state().items():
            values[...] = state[name]

    def _reset_optimizer(self) -> None:
        self.optimizer_state = self.network.parameters.allocate_buffers(self.optimizer.state_size)
        self.updates = 0

    def _build_network(
        self, shape: Shape, tensors: Mapping[str, Array] | None = None, loss: Loss | None = None
    ) -> None:
        self._network = network = Network(self.layers, loss or self.loss, shape, self.precision)
        self._logits = Inference(network, network.body)
        self._outputs = Inference(network, network.body + network.head)
        vars(self)["layers"] = FrozenList(self.layers, "model.layers")
        if tensors is None:
            network.parameters.initialize_values(np.random.default_rng(self.seed))
        else:
            for name in network.parameters.declared:
                network.parameters[name][...] = tensors[name]

    @property
    def network(self) -> Network:
        if not self._network:
            raise InputError("the model has no weights yet. Call train or finalize(inputs=...).")
        return self._network

    def ensure_network(self, X: Any) -> Network:
        if not self._network:
            self.finalize(data_loader.infer_sample_shape(X))
        return self.network

    def prepare_network(self, loader: DataLoader) -> None:
        """Reload the layer settings. On the first call, run data-dependent initialization."""
        self.network.reload_settings()
        self.accuracy.fit_to_targets(loader.targets[loader.order])
        if not self._adapted:
            self.network.initialize_from_data(loader, np.random.default_rng([self.seed, 1]))
            self._adapted = True

    @property
    def trainable_layers(self) -> list[Layer]:
        if self._network:
            return list(self._network.trainable_layers)
        shape = Shape.from_dimensions(1)
        return [layer for layer in self.layers if layer.sublayers or layer.parameters_for(shape)]

    def tensors(self) -> dict[str, Array]:
        """Return every parameter and statistic by name, as views of the model's buffer."""
        parameters = self.network.parameters
        return {name: parameters[name] for name in parameters.declared}

    def train(
        self,
        X: Any,
        y: Any,
        *,
        epochs: int = 100,
        batch_size: int | Literal["full"] | None = None,
        print_every: int = 0,
        validation_data: tuple[Any, Any] | None = None,
        early_stopping: EarlyStopping | None = None,
        average_epochs: float = 0.0,
        row_weights: Any = None,
        class_weights: ClassWeights | None = None,
        threads: int | None = None,
        eager: bool = False,
        mode: Mode = "replayed",
    ) -> dict[str, Vector]:
        """Train from the current weights, by default in full batches. Return the history.

        `mode` is as in `Training`, and `eager=True` is short for `mode="eager"`.
        """
        training = Training(
            epochs,
            batch_size="full" if batch_size is None else batch_size,
            print_every=print_every,
            early_stopping=early_stopping,
            average_epochs=average_epochs,
            threads=threads,
            precision=self.precision,
            mode="eager" if eager else mode,
        )
        train = Examples(X, y, row_weights)
        if validation_data is not None and len(validation_data) not in (2, 3):  # (X, y[, weights])
            raise InputError(
                "validation_data must be (X, y) or (X, y, row_weights), got length "
                f"{len(validation_data)}."
            )
        validation = Examples(*validation_data) if validation_data else None
        if class_weights is not None:
            train, validation = data_loader.apply_class_weights(class_weights, train, validation)
        trainer = Trainer(self, train, validation, training)
        trainer.run()
        return trainer.history

    def forward(self, X: Any, **unknown: Never) -> Matrix:
        """Return probabilities for a classifier, and predicted values otherwise."""
        book.reject_arguments("forward", unknown)
        x = self._validate_features(X)
        return self._outputs(x, self.threads)

    def logits(self, X: Any) -> Matrix:
        """Return the outputs before the softmax, sigmoid or exponential that the loss applies."""
        x = self._validate_features(X)
        return self._logits(x, self.threads)

    @staticmethod
    def compute_joint_logits(models: Sequence["Model"], inputs: Sequence[Any]) -> list[Matrix]:
        """Return each model's `logits` for its small batch in `inputs`, in one native call."""
        xs = [model._validate_features(X) for model, X in zip(models, inputs, strict=True)]
        return models[0]._logits.run_networks_jointly([model._logits for model in models[1:]], xs)

    def predict(self, X: Any, **unknown: Never) -> Array:
        """Return class indices (softmax), 0/1 labels (sigmoid), or otherwise the outputs."""
        book.reject_arguments("predict", unknown)
        x = self._validate_features(X)
        last = self._outputs.layers[-1]
        decode = last.decode_outputs if isinstance(last, Link) else np.asarray
        return self._outputs(x, self.threads, decode)

    def _validate_features(self, X: Any) -> Matrix:
        network = self.ensure_network(X)
        if type(X) is np.ndarray and X.dtype == self.precision and X.shape[1:] == network.row_shape:
            return X  # `Inference` copies non-contiguous input
        return data_loader.to_features(X, network.shape, self.precision)

    def evaluate(
        self, X: Any, y: Any, row_weights: Any = None, **unknown: Never
    ) -> dict[str, float]:
        """Return the loss, without penalties, and the accuracy."""
        book.reject_arguments("evaluate", unknown)
        loader = self.ensure_network(X).create_loader(Examples(X, y, row_weights))
        accuracy = copy.copy(self.accuracy)
        accuracy.fit_to_targets(loader.targets)
        logits = loader._replace(features=self.logits(loader.features))
        return self._compute_scores(logits, accuracy)

    def compute_loss(self, logits: Matrix, targets: Matrix, weights: Vector) -> float:
        """Return the weighted mean loss of precomputed `logits`."""
        inputs = logits, targets.reshape(len(logits), -1), weights / weights.mean(dtype=np.float64)
        logits, targets, weights = (np.ascontiguousarray(array, logits.dtype) for array in inputs)
        loader = DataLoader(logits, targets, weights, np.arange(len(logits)))
        return self._compute_scores(loader, None)["loss"]

    def _compute_scores(self, logits: DataLoader, accuracy: Accuracy | None) -> dict[str, float]:
        (loss, correct), rows = np.zeros((2, 1), float), len(logits.order)
        for batch in logits.iterate_batches(MAX_SUM_ROWS, self.network.outputs):
            y = batch.x
            self.loss.differentiate(y, batch, aligned_zeros(y.shape, y.dtype), loss)
            if accuracy:
                accuracy.accumulate_correct_count(
                    y, batch.targets, bool(self.network.head), correct
                )
        return {"loss": loss.item() / rows, "accuracy": correct.item() / rows}

    def penalty(self) -> float:
        self.network.reload_settings()
        self.network.parameters.add_penalty(total := np.zeros(1, float))
        return total.item()

    def get_config(self) -> dict[str, Any]:
        """Return the architecture and settings as JSON-serializable data, without the tensors."""
        parts = ("seed", "precision", "layers", "loss", "optimizer", "accuracy", "schedule")
        check_component_declared([getattr(self, part) for part in parts])
        shape = self.network.shape
        inputs = list(shape.dimensions) if shape.is_image else shape.size
        return {"inputs": inputs} | {p: to_dict(getattr(self, p)) for p in parts}

    @classmethod
    def from_saved(cls, config: Mapping[str, Any], tensors: Mapping[str, Array]) -> Self:
        model = cls(config["seed"], config["precision"])
        for layer in config["layers"]:
            model.add(layer)
        model.set(**{p: config[p] for p in ("loss", "optimizer", "accuracy", "schedule")})
        model._build_network(Shape.from_dimensions(config["inputs"]), tensors)
        model._reset_optimizer()
        model._adapted = True
        return model

    def save(self, path: str | PathLike[str]) -> None:
        content = tensor_file.serialize_tensors({"model": self.get_config()}, self.tensors())
        write_file_atomically(Path(path), content)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        metadata, tensors, _ = tensor_file.read_tensors(Path(path))
        if "model" not in metadata:
            raise InputError(f"{path} is a run directory's model. Use nnfs_cli.load instead.")
        if unknown_keys := sorted(metadata.keys() - {"model"}):
            raise InputError(f"{path} has the unknown keys {unknown_keys}. Upgrade nnet.")
        return cls.from_saved(metadata["model"], tensors)

    def copy(self, precision: str | None = None) -> Self:
        clone, state = type(self)(), copy.deepcopy(self.__getstate__())
        clone.__setstate__(state | {"precision": precision or self.precision})
        return clone

    def __getstate__(self) -> dict[str, Any]:
        """Omit the recorded tapes, which contain memory addresses. A copy re-records them."""
        state = {k: v for k, v in vars(self).items() if k not in ("_logits", "_outputs")}
        if self._network:
            state["_network"] = self._network.shape, self.tensors()
            state["optimizer_state"] = self._get_optimizer_state()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if state["_network"]:
            self._build_network(*state["_network"])
            self._set_optimizer_state(state["optimizer_state"])


def _validate_seed(seed: Any) -> int:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise InputError(
            f"seed is {reprlib.repr(seed)}, but must be an integer of at least 0. "
            "Write Model(seed=0), and then model.add(layer) for each layer."
        )
    return int(seed)


def _check_new_layers(layers: list[Layer], shape: Shape) -> None:
    for path, layer, inputs in walk_layers(layers, shape):
        if layer.bound:
            raise InputError(f"{path} is bound to another model's weights. Create a new layer.")
        if isinstance(layer, CategoryEmbedding) and not (layer.levels or inputs.has_column_types):
            raise LayerError(
                path,
                "levels is empty, so category_embedding would embed no column. Set it to the "
                "cardinality of each of the last columns, as in CategoryEmbedding([12, 5]).",
            )
        known = {"bound", *get_setting_names(layer), *layer.parameters_for(inputs)}
        for name in vars(layer).keys() - known:
            validate_attribute(layer, name, vars(layer)[name])


def _collect_assigned_parameters(layers: list[Layer], shape: Shape) -> Iterator[tuple[str, Array]]:
    """Yield the parameter values that were assigned to `layers` before initialization."""
    for path, layer, inputs in walk_layers(layers, shape):
        for name, expected in layer.parameters_for(inputs).items():
            if name in vars(layer):
                values = np.asarray(vars(layer)[name])
                # The book's biases have the shape (1, units).
                if values.shape not in ((), expected.shape, (1, *expected.shape)):
                    raise InputError(
                        f"{path}.{name} has the shape {values.shape}, expected {expected.shape}."
                    )
                yield f"{path}.{name}", values
