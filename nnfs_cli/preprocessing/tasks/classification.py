"""Binary and multiclass classification."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Self

import numpy as np

from nnfs_cli.data.limits import MAX_CLASSES
from nnfs_cli.data.parsing.normalization import (
    BOOLEAN_VALUES,
    LabelVocabulary,
    factorize_cells,
    find_case_variants,
    format_cell,
    is_missing_marker,
    to_match_key,
)
from nnfs_cli.data.settings import Scaling
from nnfs_cli.data.table import Table
from nnfs_cli.metrics.labeled_predictions import ClassPredictions, LabeledPredictions
from nnfs_cli.metrics.scores import PROBABILITY_METRICS
from nnfs_cli.nn.layers.activations import Sigmoid
from nnfs_cli.nn.layers.base import Layer, Link
from nnfs_cli.nn.layers.dense import Dense
from nnfs_cli.nn.layers.softmax import Softmax
from nnfs_cli.nn.losses import Loss
from nnfs_cli.preprocessing.tasks.base import TargetCells, Task
from nnfs_cli.preprocessing.tasks.labels import Label, convert_labels, export_labels
from nnfs_cli.utils.errors import InputError, format_count, quote_values, warn
from nnfs_cli.utils.onnx_graph import Graph

_MAX_NUMBERED_CLASSES = 30
_POSITIVE_WORDS = {"positive", "pos", "+1", *filter(BOOLEAN_VALUES.get, BOOLEAN_VALUES)}
_CLASS_WORDS = {"class", "label", "digit", "type", "category", "group", "code", "id", "status"}
_COUNT_WORDS = {"n", "nb", "num", "count", "counts", "cnt", "qty", "quantity", "visits", "claims"}
_MIN_DISTINCT_VALUES = 4  # three frequencies are too often decreasing by chance
_MIN_Z_SCORE = 3.0  # standard errors


@dataclasses.dataclass(kw_only=True)
class Classification(Task):
    name = "classification"
    link = Softmax
    loss = "categorical_crossentropy"
    metrics = PROBABILITY_METRICS

    classes: list[Label]
    """The class labels. In binary classification, `classes[1]` is the positive class."""

    @classmethod
    def detect_task(cls, target: TargetCells) -> str | None:
        if len(target.columns) > 1:
            return None
        if (distinct := target.distinct_numbers) is None:
            return "labels"
        if (distinct != np.floor(distinct)).any():
            return None
        if len(distinct) <= 2:
            return "two values"
        # Classes are numbered from 0 or 1 with none skipped, and each has several rows.
        (column,), low, high = target.columns, distinct[0], distinct[-1]
        is_numbering = low in (0, 1) and high - low + 1 == len(distinct)
        has_few_values = len(distinct) <= min(_MAX_NUMBERED_CLASSES, len(column.table) / 3)
        if not (is_numbering and has_few_values):
            return None
        if not target.prefers_classes and is_count_column(column.name, column.numbers[0]):
            return None
        return f"{len(distinct)} integers from {low:.0f} to {high:.0f}"

    @classmethod
    def from_target(cls, target: TargetCells) -> tuple[Self, np.ndarray]:
        column, *others = target.columns
        if others:
            raise InputError(
                f"Classification requires one target, got {len(target.columns)}. "
                "For several binary columns, set dataset.task to multilabel."
            )
        cells, subject = column.series, f"The target {quote_values([column.series.name])}"
        if len(cells) > MAX_CLASSES and (count := cells.drop_nulls().n_unique()) > MAX_CLASSES:
            raise InputError(
                f"{subject} has {count:,} classes, but the limit is "
                f"{MAX_CLASSES:,}. For a quantity, set dataset.task to regression."
            )
        words, codes, canonical, counts = column.count_labels()
        merged = [word for word in words if word not in (canonical[word], f"{canonical[word]}.0")]
        for word in merged[:3]:
            warn(
                "labels_merged",
                f"{subject} has {quote_values([word])}, read as {quote_values([canonical[word]])}. "
                "If these are distinct classes, list the column under dataset.exact.",
            )
        labels = sorted(counts.keys() - {""}, key=_get_sort_key)
        if not column.is_exact and (variants := find_case_variants(labels)):
            warn(
                "labels_differ_in_case",
                f"{subject} has {quote_values(variants[0])}, which differ only in case and are "
                "separate classes. If they are one class, correct the cells. "
                "Otherwise list the column under dataset.exact.",
            )
        if len(labels) < 2:
            content = f"only the class {quote_values(labels)}" if labels else "no values"
            raise InputError(
                f"{subject} has {content} in {column.table.name}, but requires two or more classes."
            )
        if len(labels) == 2:
            positive = _select_positive_class(labels, counts, target.positive)
            labels.sort(key=lambda label: label == positive)
        index = {label: position for position, label in enumerate(labels)}
        values = np.array([index.get(canonical[word]) for word in words], np.float64)[codes, None]
        return cls(**target.task_fields, classes=convert_labels(labels, cells.dtype)), values

    def fit(self, values: np.ndarray, train: np.ndarray, scaling: Scaling) -> Self:
        classes, indices = np.array(self.classes), self.assign_strata(values)
        counts = np.bincount(indices, minlength=len(classes))
        train_counts = np.bincount(indices[train], minlength=len(classes))
        if np.count_nonzero(train_counts) < 2:
            raise InputError(
                f"Every training row has the class {quote_values(classes[train_counts > 0])}, but "
                "classification requires at least two classes. Use a stratified split, or add rows."
            )
        if len(absent := classes[train_counts == 0]):
            warn(
                "class_not_in_training",
                f"No training row has the class {quote_values(absent)}, which cannot be learned.",
            )
        if (is_rare := (counts <= 2) & (train_counts > 0)).any():
            warn(
                "rare_class",
                f"Only one or two rows have the class {quote_values(classes[is_rare])}. "
                "The class is included in training, but its metrics are unreliable.",
            )
        return self

    def assign_strata(self, values: np.ndarray) -> np.ndarray:
        return values[:, 0].astype(np.int16)

    def parse_column(self, table: Table, index: int, name: str) -> np.ndarray:
        indices, is_unknown = self._look_up_labels(table, name)
        if is_unknown.any():
            unknown, _ = factorize_cells(table.get_column(name).filter(is_unknown), ())
            message = (
                f"{table.name}: column {quote_values([name])} has "
                f"{format_count(is_unknown.sum(), 'row')} with a label unseen in training: "
                f"{quote_values(unknown)}. The classes are {quote_values(self.classes, 20)}."
            )
            if np.isnan(indices).all():
                raise InputError(message)
            warn("unknown_label", f"{message} Those rows count as errors.")
        return indices

    def find_unknown_labels(self, table: Table) -> np.ndarray:
        return self._look_up_labels(table, table.require_name(self.columns[0], "The target"))[1]

    def _look_up_labels(self, table: Table, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's class index or NaN, and a mask of the NaNs that are not missing."""
        cells = table.get_column(name)
        if cells.dtype.is_decimal() and isinstance(self.classes[0], float):
            cells = cells.cast(float)  # 1.50 is the class 1.5
        words, codes = factorize_cells(cells, self.missing)
        vocabulary = LabelVocabulary(self.output_names)
        indices = np.array(list(map(vocabulary.find_index, words)), np.float64)
        is_unknown = np.isnan(indices) & np.array([word != "" for word in words], bool)
        return indices[codes], is_unknown[codes]

    @property
    def output_names(self) -> list[str]:
        return list(map(format_cell, self.classes))

    @property
    def class_count(self) -> int:
        return len(self.classes)

    def select_default_loss(self, layers: Sequence[Layer]) -> str:
        units = [layer.units for layer in layers if isinstance(layer, Dense)]
        one_unit = units[-1:] == [1] and not isinstance(layers[-1], Softmax)
        is_binary = self.class_count == 2 and (one_unit or isinstance(layers[-1], Sigmoid))
        return "binary_crossentropy" if is_binary else self.loss

    def describe_mismatch(self, head: type[Link], loss: Loss) -> str | None:
        if head is Softmax or (head is Sigmoid and self.class_count == 2):
            return None
        return f"the target has {self.class_count} classes. Use {self.loss}"

    def get_output_width(self, head: type[Link]) -> tuple[int, str]:
        if head is Sigmoid:
            return 1, "two classes, which require one sigmoid unit"
        return self.class_count, f"{self.class_count} classes"

    def convert_outputs(self, activations: np.ndarray) -> np.ndarray:
        return (
            np.hstack([1 - activations, activations]) if activations.shape[1] == 1 else activations
        )

    def export_outputs(self, graph: Graph, activations: str, width: int) -> str:
        return (
            graph("Concat", graph("Sub", 1.0, activations), activations, axis=1)
            if width == 1
            else activations
        )

    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return np.array(self.classes)[self._predict_classes(outputs), None]

    def export_predictions(self, graph: Graph, outputs: str) -> tuple[str, np.dtype]:
        if self.threshold is None:
            weighted = graph("Mul", outputs, self.class_weights) if self.class_weights else outputs
            y_pred = graph("ArgMax", weighted, axis=1)
        else:
            is_positive = graph("Greater", graph.slice_columns(outputs, 1, 2), self.threshold)
            y_pred = graph.cast(is_positive, np.int64)
        return export_labels(graph, np.array(self.classes)[:, None], y_pred)

    def label_predictions(
        self, targets: np.ndarray, outputs: np.ndarray, weights: np.ndarray
    ) -> LabeledPredictions:
        y_true, y_pred = targets[:, 0].astype(np.int64), self._predict_classes(outputs)
        return ClassPredictions(self.output_names, y_true, outputs, weights, y_pred, self.threshold)

    def _predict_classes(self, outputs: np.ndarray) -> np.ndarray:
        is_weighted = self.class_weights and self.threshold is None
        weighted = outputs * self.class_weights if is_weighted else outputs
        return Softmax.decode_outputs(weighted, self.threshold)


def _get_sort_key(label: str) -> tuple[float, str]:
    """Return a key that sorts numeric labels by value, before other labels in string order."""
    try:
        return (float(label) if not is_missing_marker(label) else math.inf), label
    except ValueError:
        return math.inf, label


def _select_positive_class(
    labels: list[str], counts: dict[str, int], configured: str | None
) -> str:
    if configured is not None:
        if (index := LabelVocabulary(labels).find_index(configured)) is None:
            setting = f"dataset.positive is {quote_values([configured])}"
            raise InputError(f"{setting}, but the classes are {quote_values(labels)}.")
        return labels[index]
    if all(math.isfinite(_get_sort_key(label)[0]) for label in labels):
        return labels[1]
    affirmative = [label for label in labels if to_match_key(label) in _POSITIVE_WORDS]
    return min(reversed(affirmative or labels), key=lambda label: counts[label])


def is_count_column(name: str, values: np.ndarray) -> bool:
    """Return True if `name`, or else the histogram of `values`, indicates counts, not classes."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    if words & _CLASS_WORDS:
        return False
    if words & _COUNT_WORDS:
        return True
    histogram = np.bincount(values[~np.isnan(values)].astype(np.int64))
    is_eligible = histogram[0] > 0 and len(histogram) >= _MIN_DISTINCT_VALUES
    return bool(is_eligible and _has_decaying_tail(histogram) and _is_unimodal(histogram))


def _has_decaying_tail(histogram: np.ndarray) -> bool:
    """Return True if the last third of `histogram` is significantly below uniform, by over 50%."""
    tail = histogram[-(len(histogram) // 3) :]
    uniform = histogram.mean() * len(tail)
    return bool(tail.sum() < min(uniform / 2, uniform - _MIN_Z_SCORE * math.sqrt(uniform)))


def _is_unimodal(histogram: np.ndarray) -> bool:
    """Return True if `histogram` has one significant peak, ignoring zero inflation."""
    histogram = histogram[1:]
    steps = np.diff(histogram) / np.sqrt(np.maximum(histogram[1:] + histogram[:-1], 1))
    return not (np.maximum.accumulate(steps < -_MIN_Z_SCORE) & (steps > _MIN_Z_SCORE)).any()
