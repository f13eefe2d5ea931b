"""Validate and weight training samples, and gather them into batches."""

import sys
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from nnfs_cli.engine import Array, Matrix, Scalar, Vector, aligned_zeros, kernel
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.utils.errors import InputError

ClassWeights = Literal["balanced"] | Mapping[int, float]


class Examples(NamedTuple):
    """A dataset. `rows` selects a subset by index, so that folds can share one matrix."""

    features: Matrix
    targets: Matrix
    weights: Vector | None = None
    rows: Vector | None = None


class Batch(NamedTuple):
    """Inputs, one-hot targets, and row weights broadcast to the shape of the targets."""

    x: Matrix
    targets: Matrix
    weights: Matrix
    size: int  # the row count of the whole batch, which may span several tiles


class DataLoader(NamedTuple):
    """Validated examples in contiguous arrays. `weights[order]` is normalized to mean 1."""

    features: Matrix
    targets: Matrix
    weights: Vector  # empty for uniform weights
    order: Vector

    @classmethod
    def from_examples(
        cls, examples: Examples, shape: Shape, outputs: int, is_multiclass: bool, precision: str
    ) -> "DataLoader":
        """Validate `examples`. With `is_multiclass`, one target column holds class indices."""
        features = check_finite(to_features(examples.features, shape, precision), "X")
        targets = check_finite(to_matrix(examples.targets, "y", precision), "y")
        if len(targets) != len(features) or not len(features):
            counts = f"X has {len(features)} rows and y has {len(targets)}"
            raise InputError(f"{counts}, but the row counts must be equal and nonzero.")
        order = np.arange(len(features), dtype=np.int64)
        if examples.rows is not None:
            order = order[examples.rows]
        if is_multiclass:
            _check_classes(targets, outputs)
        elif targets.shape[1] != outputs:
            raise InputError(
                f"the last layer has {outputs} units, but y has {targets.shape[1]} columns. "
                f"Set the last layer's units to {targets.shape[1]}."
            )
        weights = np.zeros(0)
        if examples.weights is not None:
            weights = to_matrix(examples.weights, "row_weights", "float64")
            weights = check_finite(weights, "row_weights").ravel()
            if len(weights) != len(features):
                raise InputError(
                    f"row_weights has {len(weights)} values, expected {len(features)}."
                )
            if weights.min() < 0 or not weights[order].any():
                raise InputError(
                    "row_weights must be non-negative with a positive sum, got "
                    f"min={weights.min():g}, sum={weights[order].sum():g}."
                )
            weights = weights / weights[order].mean()
        return cls(features, targets, weights.astype(precision), order)

    def allocate_batch(self, rows: int, outputs: int, size: int) -> Batch:
        shapes = self.features.shape[1:], (outputs,), (outputs,)
        x, targets, weights = (aligned_zeros((rows, *s), self.targets.dtype) for s in shapes)
        return Batch(x, targets, weights, size)

    def fill_batch(self, batch: Batch, start: int, cursor: Scalar) -> None:
        """Fill `batch` with the rows `order[cursor + start:]`."""
        features, x = (array.reshape(len(array), -1) for array in (self.features, batch.x))
        source = features, self.targets, self.weights, self.order
        gather_batch(*source, cursor, start, x, batch.targets, batch.weights)

    def iterate_batches(self, size: int, outputs: int) -> Iterator[Batch]:
        for start in range(0, len(self.order), size):
            rows = min(size, len(self.order) - start)
            batch = self.allocate_batch(rows, outputs, rows)
            self.fill_batch(batch, start, np.array(0, np.int64))
            yield batch


def is_masked(values: Any) -> bool:
    return "numpy.ma" in sys.modules and isinstance(values, np.ma.MaskedArray)  # slow to import


def to_numeric_array(values: Any, name: str, precision: str) -> Array:
    try:
        with np.errstate(over="ignore"):
            unmasked = values.astype(precision).filled(np.nan) if is_masked(values) else values
            return np.ascontiguousarray(unmasked, precision)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must contain only numbers ({error}).") from None


def to_matrix(values: Any, name: str, precision: str) -> Matrix:
    """Convert to a numeric matrix. A 1-D array becomes one column, to prevent broadcasting."""
    matrix = to_numeric_array(values, name, precision)
    if matrix.ndim > 2:
        raise InputError(f"{name} must have one row per sample, but its shape is {matrix.shape}.")
    return matrix[:, None] if matrix.ndim == 1 else matrix


def infer_sample_shape(values: Any) -> Shape:
    """Return the shape of one sample of X. A 2-D sample is a grayscale image."""
    dimensions = to_numeric_array(values[:1], "X", "float32").shape[1:]
    if len(dimensions) > 3:
        raise InputError(f"X has shape {np.shape(values)}, expected flat rows or images.")
    return Shape.from_dimensions(dimensions if len(dimensions) in (1, 3) else (*dimensions, 1))


def to_features(values: Any, shape: Shape, precision: str) -> Array:
    """Convert samples to an array of shape (rows, *shape). uint8 is preserved, to save memory."""
    is_uint8 = isinstance(values, np.ndarray) and values.dtype == np.uint8 and not is_masked(values)
    features = to_numeric_array(values, "X", "uint8" if is_uint8 else precision)
    row = shape.dimensions
    accepted_shapes = row, (shape.size,), row[:-1] if row[-1] == 1 else row
    if features.shape[1:] not in accepted_shapes and features.shape not in accepted_shapes:
        expected = f"images of {shape}" if shape.is_image else f"rows of {shape.size} columns"
        raise InputError(f"X has shape {np.shape(values)}, but the model expects {expected}.")
    return features.reshape(-1, *row)


def check_finite(array: Array, name: str) -> Array:
    # min and max propagate NaN and infinity, without allocating a mask.
    if array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        raise InputError(
            f"{name}{index} is {array[*index]} in {array.dtype}, but every value "
            "must be finite. Impute or rescale the value, or drop the row."
        )
    return array


def _check_classes(targets: Matrix, classes: int) -> None:
    if targets.shape[1] == 1:
        invalid = (targets != np.rint(targets)) | (targets < 0) | (targets >= classes)
        if invalid.any():
            raise InputError(
                f"y has {targets[invalid][0]:g}, but the last layer has {classes} units, so "
                f"class indices must be integers from 0 to {classes - 1}."
            )
    elif targets.shape[1] != classes or not np.allclose(targets.sum(axis=1), 1, atol=1e-3):
        sums = targets.sum(axis=1)
        raise InputError(
            f"y must contain class indices, or rows of {classes} probabilities that sum to 1. Got "
            f"shape {targets.shape}, with row sums from {sums.min():g} to {sums.max():g}."
        )


def compute_class_weights(class_weights: ClassWeights, counts: Vector) -> Vector:
    """Return the weight of each class, given the classes' training `counts`."""
    if class_weights == "balanced":
        is_present = counts > 0
        return np.divide(counts[is_present].mean(), counts, np.ones(len(counts)), where=is_present)
    if not isinstance(class_weights, Mapping):
        raise InputError(f"class_weights is {class_weights!r}. Use 'balanced' or a mapping.")
    for key in class_weights:
        if not isinstance(key, Real | np.bool_) or float(key) < 0 or float(key) % 1:
            raise InputError(f"class_weights key {key!r} must be a class index (integer >= 0).")
    return np.array([class_weights.get(index, 1.0) for index in range(len(counts))])


def apply_class_weights(
    class_weights: ClassWeights, train: Examples, validation: Examples | None
) -> tuple[Examples, Examples | None]:
    """Multiply the row weights of both splits by class weights computed from `train`."""

    def get_class_indices(examples: Examples) -> Vector:
        labels = check_finite(to_matrix(examples.targets, "y", "float64"), "y")
        if labels.shape[1] > 1:
            return labels.argmax(axis=1)
        if len(invalid := labels[(labels < 0) | (labels != np.rint(labels))]):
            raise InputError(
                f"y has {invalid[0]:g}, but class_weights requires class indices. Use row_weights."
            )
        return labels[:, 0].astype(np.int64)

    def reweight_examples(examples: Examples) -> Examples:
        classes = get_class_indices(examples)
        counts = np.bincount(get_class_indices(train), minlength=classes.max(initial=0) + 1)
        weights = np.ones(len(classes)) if examples.weights is None else np.ravel(examples.weights)
        if len(weights) != len(classes):
            raise InputError(f"row_weights has {len(weights)} values, expected {len(classes)}.")
        weights = weights * compute_class_weights(class_weights, counts)[classes]
        return examples._replace(weights=weights)

    return reweight_examples(train), reweight_examples(validation) if validation else None


@kernel
def gather_batch(
    features: Matrix,
    targets: Matrix,
    weights: Vector,
    order: Vector,
    cursor: int,
    first_row: int,
    x: Matrix,
    t: Matrix,
    w: Matrix,
) -> None:
    """Copy the rows `order[cursor + first_row:]` into `x`, `t` and `w`. One-hot encode labels."""
    indices = order[cursor + first_row :]
    for row in range(x.shape[0]):
        source = indices[row]
        for column in range(x.shape[1]):
            x[row, column] = features[source, column]
        weight = weights[source] if weights.size else 1.0
        for unit in range(t.shape[1]):
            w[row, unit] = weight
            if targets.shape[1] == t.shape[1]:
                t[row, unit] = targets[source, unit]
            else:
                t[row, unit] = targets[source, 0] == unit
