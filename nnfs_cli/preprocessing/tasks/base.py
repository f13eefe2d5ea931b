"""The task interface: parse the target, and convert network outputs to predictions.

`values` are parsed targets: class indices, 0 and 1, or numbers in their original units. `targets`
are transformed for training. `outputs` are a probability or a value for each of `output_names`.
"""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from nnfs_cli.data.cells import Cells
from nnfs_cli.data.settings import Scaling
from nnfs_cli.data.table import Table
from nnfs_cli.metrics.labeled_predictions import LabeledPredictions
from nnfs_cli.metrics.scores import Metric
from nnfs_cli.metrics.thresholds import ThresholdGoal
from nnfs_cli.nn.layers.activations import Sigmoid
from nnfs_cli.nn.layers.base import Layer, Link
from nnfs_cli.nn.losses import Loss
from nnfs_cli.preprocessing.columns.fitting import infer_column_type
from nnfs_cli.utils.errors import format_count
from nnfs_cli.utils.onnx_graph import Graph

MAX_FLOAT64_OUTPUTS = 200


class TaskHints(NamedTuple):
    """The settings of a config, outside `dataset`, that constrain task inference."""

    link: type[Link] | None = None  # for the declared loss
    power: float | None = None  # the Tweedie power, if the loss is a deviance
    is_log: bool = False
    prefers_classes: bool = False  # for example, if the output layer is a softmax


@dataclasses.dataclass
class TargetCells:
    """The target columns, as the input of `Task.detect_task` and `Task.from_target`."""

    columns: list[Cells]
    positive: str | None = None
    prefers_classes: bool = False

    @functools.cached_property
    def column_types(self) -> list[str]:
        return [infer_column_type(cells).column_type for cells in self.columns]

    @functools.cached_property
    def distinct_numbers(self) -> np.ndarray | None:
        if not set(self.column_types) <= {"number", "duration"}:
            return None
        values = np.concatenate([cells.numbers[0] for cells in self.columns])
        return np.unique(values[~np.isnan(values)])

    @property
    def task_fields(self) -> dict[str, Any]:
        """The constructor arguments common to every `Task`."""
        return {"columns": [c.name for c in self.columns], "missing": self.columns[0].missing}


@dataclasses.dataclass(kw_only=True)
class Task(ABC):
    name: ClassVar[str]
    link: ClassVar[type[Link]]
    loss: ClassVar[str]  # the default loss
    metrics: ClassVar[dict[str, Metric]]  # metrics for ranking runs; the first is the default
    is_skewed: ClassVar[bool] = False  # whether the config implies a heavy-tailed target

    columns: list[str]
    missing: list[str]
    class_weights: list[float] | None = None
    """Multipliers of the class probabilities, applied before the argmax."""

    threshold: float | None = None
    """The decision threshold on the positive probability, for binary or multilabel tasks."""

    @classmethod
    @abstractmethod
    def detect_task(cls, target: TargetCells) -> str | None:
        """Return a description of the values of `target` if they imply this task, else None."""

    @classmethod
    @abstractmethod
    def from_target(cls, target: TargetCells) -> tuple[Self, np.ndarray]:
        """Return the unfitted task and the parsed values of all rows."""

    def fit(self, values: np.ndarray, train: np.ndarray, scaling: Scaling) -> Self:
        """Return the task fitted to `values[train]`. Raise InputError for a constant target."""
        return self

    @abstractmethod
    def assign_strata(self, values: np.ndarray) -> np.ndarray:
        """Return each row's stratum, a small integer, for a stratified split."""

    def parse_targets(self, table: Table) -> np.ndarray:
        """Return the target values of `table`, with NaN for a missing value or unknown label."""
        names = [table.require_name(name, "The target") for name in self.columns]
        columns = [self.parse_column(table, *pair) for pair in enumerate(names)]
        for name, values in zip(names, columns, strict=True):
            self.validate_values(table, name, values)
        return np.column_stack(columns)

    def find_unknown_labels(self, table: Table) -> np.ndarray:
        """Return a mask of the rows whose target is present, but is not a known class."""
        return np.zeros(len(table), bool)

    def validate_values(self, table: Table, name: str, values: np.ndarray) -> None:  # noqa: B027
        """Raise an error if any of `values` is outside the task's domain."""

    @abstractmethod
    def parse_column(self, table: Table, index: int, name: str) -> np.ndarray: ...

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Convert parsed `values` to training targets."""
        return values

    def inverse_transform(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def expand_targets(self, targets: np.ndarray, width: int) -> np.ndarray:
        """Return `targets` with `width` columns, one-hot encoding class indices."""
        return targets if targets.shape[1] == width else targets == np.arange(width)

    def allocate_outputs(self, row_count: int) -> np.ndarray:
        """Return zeros of shape (rows, outputs), in float32 if there are very many classes."""
        is_large = self.link.outputs_probabilities and len(self.output_names) > MAX_FLOAT64_OUTPUTS
        return np.zeros((row_count, len(self.output_names)), np.float32 if is_large else np.float64)

    def clip_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Clip `outputs` to the target's valid range."""
        return outputs

    @property
    def output_names(self) -> list[str]:
        """The class or target name of each output column."""
        return self.columns

    @property
    def class_count(self) -> int:
        """The number of mutually exclusive classes, or 0 for other tasks."""
        return 0

    @property
    def positive_class(self) -> str | None:
        return self.output_names[1] if self.class_count == 2 else None

    def select_default_loss(self, layers: Sequence[Layer]) -> str:
        return self.loss

    def is_scored_by(self, loss: Loss) -> bool:
        """Return True if `loss` measures the same quantity as this task's evaluation row losses."""
        return loss.name == self.loss

    def describe_mismatch(self, head: type[Link], loss: Loss) -> str | None:
        """Return an error message if output layer `head` or `loss` does not match the task."""
        return None if head is self.link else f"the task is {self.name}. Use {self.loss}"

    def get_output_width(self, head: type[Link]) -> tuple[int, str]:
        """Return the output count that `head` requires, and a description of the target."""
        return len(self.columns), format_count(len(self.columns), "target")

    def convert_outputs(self, activations: np.ndarray) -> np.ndarray:
        """Convert `activations`, the result of the network's output layer, to `outputs`."""
        return self.clip_outputs(self.inverse_transform(activations))

    def export_outputs(self, graph: Graph, activations: str, width: int) -> str:
        return activations

    @abstractmethod
    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows, targets): the original labels, or numbers."""

    @abstractmethod
    def export_predictions(self, graph: Graph, outputs: str) -> tuple[str, np.dtype]: ...

    @abstractmethod
    def label_predictions(
        self, targets: np.ndarray, outputs: np.ndarray, weights: np.ndarray
    ) -> LabeledPredictions:
        """Pair `outputs` with `targets` and `weights`, to compute metrics."""

    def describe_threshold_error(self, goal: ThresholdGoal) -> str | None:
        if self.class_count == 2 or (goal.criterion == "probability" and self.link is Sigmoid):
            return None
        if self.link is Sigmoid:
            return "requires two classes. For multilabel tasks, pass a probability, such as 0.3."
        predicts = f"{self.class_count} classes" if self.class_count else "numbers"
        return f"requires two classes, but this model predicts {predicts}."

    def name_target_columns(self, prefix: str, columns: Any) -> dict[str, Any]:
        """Map a name to each of `columns`: `prefix`, or `prefix`_TARGET for several targets."""
        names = [f"{prefix}_{name}" for name in self.columns] if self.columns[1:] else [prefix]
        return dict(zip(names, columns, strict=True))

    def build_prediction_columns(self, outputs: np.ndarray) -> dict[str, Any]:
        columns = self.name_target_columns("prediction", self.decode_outputs(outputs).T)
        if self.link.outputs_probabilities:
            columns |= {f"probability_{n}": outputs[:, i] for i, n in enumerate(self.output_names)}
        return columns
