"""The `dataset`, `split` and `preprocess` sections of a config."""

import dataclasses
import io
import math
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, GetPydanticSchema
from pydantic_core import core_schema

from nnfs_cli.data.cells import Cells
from nnfs_cli.data.limits import MAX_SIDE
from nnfs_cli.data.table import Table
from nnfs_cli.utils.components import Count, NonNegative, UnitInterval, settings

SPLIT_NAMES = ("train", "validation", "test")
SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("validation", "valid", "val", "dev"), 1),
    **dict.fromkeys(("test", "testing", "holdout"), 2),
}
BINARY_DATASETS = ("xor", "moons", "circles")  # binary classification
SYNTHETIC_DATASETS = ("sine", "spiral", "vertical", *BINARY_DATASETS)
BUNDLED_DATASETS = ("iris", "digits", "wine", "breast_cancer", "diabetes")
MAX_NOISE = 10  # the synthetic data spans 2 or 3 units
UNUSED_TYPES = ("id",)
# The keys of the registries in `preprocessing`, which this package must not import.
COLUMN_TYPE_NAMES = ("boolean", "duration", "date", "number", "mixed", "category", "text")
TASK_NAMES = ("classification", "multilabel", "regression")
METRIC_NAMES = ("log_loss", "accuracy", "f1", "roc_auc", "pr_auc", "rmse", "mae", "r2", "deviance")

Scaling = Literal["standard", "robust", "quartile", "none"]


def _build_literal_schema(*names: str) -> GetPydanticSchema:
    return GetPydanticSchema(lambda *_: core_schema.literal_schema(list(names)))


BuiltIn = Annotated[str, _build_literal_schema(*BUNDLED_DATASETS, *SYNTHETIC_DATASETS)]
TaskName = Annotated[str, _build_literal_schema(*TASK_NAMES)]
MetricName = Annotated[str, _build_literal_schema(*METRIC_NAMES)]
ColumnType = Annotated[str, _build_literal_schema(*COLUMN_TYPE_NAMES, *UNUSED_TYPES)]


def _to_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _to_lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _validate_separator(value: str) -> str:
    value = {"tab": "\t", "\\t": "\t", "space": " ", "spaces": " "}.get(value, value)
    if len(value.encode()) != 1 or value in '"\r\n':
        raise ValueError(f"must be one ASCII character, `tab` or `spaces`, got {value!r}")
    return value


def _validate_encoding(value: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=value)
    except LookupError:
        raise ValueError(f"must name a text encoding, such as cp1252, got {value!r}") from None
    return value


def _to_pair(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value, value]


Names = Annotated[list[str], BeforeValidator(_to_list)]
Side = Annotated[Count, Field(le=MAX_SIDE)]
Size = Annotated[list[Side], Field(min_length=2, max_length=2), BeforeValidator(_to_pair)]


@settings
class Dataset:
    """The data source and its read options."""

    type: Annotated[BuiltIn | None, BeforeValidator(_to_lower_case)] = None
    """The name of a built-in dataset, instead of `path`."""
    samples: Count | None = None
    """The row count of `sine` (1000), or rows per class of other synthetic datasets (100)."""
    classes: Count | None = None
    """The class count of `spiral` and `vertical` (3)."""
    noise: Annotated[NonNegative, Field(le=MAX_NOISE)] | None = None
    """The standard deviation of the Gaussian noise in `xor`, `moons` and `circles` (0.1)."""
    path: Path | None = None
    """A table: delimited text, Parquet, a workbook, JSON, ARFF, LIBSVM or `.npz`. Or images: a
    directory with one subdirectory per class, a directory of IDX files, or `.npz`."""
    target: str | list[str] | None = None
    """The column to predict, or a list of columns."""
    task: TaskName | None = None
    """The prediction task. Default: inferred from the target."""
    positive: str | None = None
    """The positive class of a binary target. Default: yes, true or 1, else the minority class."""
    weight: str | None = None
    """A column of sample weights for the loss. A row of weight 0 is excluded."""
    exposure: str | None = None
    """A column that multiplies each row's prediction, such as years insured. Requires the loss
    `poisson`, which becomes the default, or `gamma` or `tweedie`."""
    keep_outliers: bool = False
    """Train on target outliers, and read sentinel values such as -9999 as ordinary numbers."""
    drop: Names = dataclasses.field(default_factory=list)
    """Columns to exclude."""
    exact: Names = dataclasses.field(default_factory=list)
    """Case-sensitive columns, in which `Aa` and `AA` are different labels."""
    columns: dict[str, ColumnType] = dataclasses.field(default_factory=dict)
    """A type per column, overriding type inference. Columns of type `id` are excluded."""
    header: bool | None = None
    """Whether the file has a header row. If not, columns are `column_1`, `column_2`, etc."""
    separator: Annotated[str, AfterValidator(_validate_separator)] | None = None
    """The delimiter: one character, `tab`, or `spaces` for any whitespace. Default: detected."""
    encoding: Annotated[str, AfterValidator(_validate_encoding)] = "utf-8"
    """The encoding of a text file, such as `cp1252` or `utf-16`."""
    missing: Names | None = None
    """Missing-value markers for all columns. Numbers and dates also accept `NA`, `?` and others."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for ambiguous numbers such as `1,234`."""
    day_first: bool | None = None
    """Whether an ambiguous date such as `01/02/2024` has the day first, and so is in February."""
    sheet: str | None = None
    """The name of a workbook's sheet, or its 1-based index."""
    size: Size | None = None
    """The height and width to which images are resized, or one number for both. Default: their
    median size, scaled down to at most 64."""
    channels: Annotated[Count, Field(le=3)] | None = None
    """1 converts images to grayscale, and 3 to RGB. Default: the images' channel count."""

    def __post_init__(self) -> None:
        if self.type and self.path:
            raise ValueError(f"accepts `type` ({self.type}) or `path` ({self.path}), not both")
        source = self.type or self.path or "no dataset"
        if self.samples and self.type not in SYNTHETIC_DATASETS:
            raise ValueError(
                f"`samples` applies only to {', '.join(SYNTHETIC_DATASETS)}, got {source}"
            )
        if self.noise is not None and self.type not in BINARY_DATASETS:
            raise ValueError(f"`noise` applies only to {', '.join(BINARY_DATASETS)}, got {source}")
        if self.classes and self.type not in ("spiral", "vertical"):
            raise ValueError(f"`classes` applies only to spiral and vertical, got {source}")
        if self.channels == 2:
            raise ValueError("`channels` must be 1 for grayscale or 3 for RGB, got 2")
        if self.requires_images and self.type not in (None, "digits"):
            raise ValueError(f"`size` and `channels` apply only to images, not to {self.type}")

    @property
    def requires_images(self) -> bool:
        return bool(self.size or self.channels)

    @property
    def targets(self) -> list[str]:
        return _to_list(self.target) or []

    def get_cells(self, table: Table, name: str, train: np.ndarray | None = None) -> Cells:
        """Return column `name` of `table` with these settings. `train` defaults to all rows."""
        return Cells(
            table,
            name,
            train=np.arange(len(table)) if train is None else train,
            declared_type=self.columns.get(name),
            missing=self.missing or [],
            decimal=self.decimal,
            day_first=self.day_first,
            keep_outliers=self.keep_outliers,
            is_exact=name in self.exact,
            dropped=self.drop,
        )


@settings
class Split:
    """How rows are assigned to the training, validation and test splits."""

    train: UnitInterval | None = None
    """The training fraction. Default: 0.8, or the remainder if another fraction is set."""
    validation: UnitInterval | None = None
    """The validation fraction. Default: 0.1, or 0 if another fraction is set."""
    test: UnitInterval | None = None
    """The test fraction. Default: 0.1, or 0 if another fraction is set."""
    kind: Literal["stratified", "random", "group", "time", "column"] | None = None
    """Default: `stratified` for classification, else `random`. Other kinds require `column`."""
    column: str | None = None
    """The column with each row's group, its time, or the name of its split."""
    validation_path: Path | None = None
    """A separate file of validation rows."""
    test_path: Path | None = None
    """A separate file of test rows."""

    def __post_init__(self) -> None:
        needs_column = self.kind in ("group", "time", "column")
        if needs_column and self.column is None:
            raise ValueError(f"`kind: {self.kind}` requires `column`, the column to split by")
        if self.column is not None and not needs_column:
            raise ValueError(
                f"`column` requires `kind` to be group, time or column, got {self.kind or 'null'}"
            )
        if self.kind == "column" and (self._has_ratios or self.paths):
            keys = (*SPLIT_NAMES, "validation_path", "test_path")
            conflicts = ", ".join(f"`{key}`" for key in keys if getattr(self, key) is not None)
            raise ValueError(
                f"`kind: column` conflicts with {conflicts}. Remove the conflicting keys"
            )
        for name in self.paths:
            if self.ratios[name]:
                raise ValueError(
                    f"accepts `{name}` ({self.ratios[name]:g}) or `{name}_path`, not both"
                )
        train, validation, test = self.ratios.values()
        if validation + test >= 1 or not train:
            raise ValueError(f"requires train > 0 and validation + test < 1, got {self.ratios}")
        if not math.isclose(total := train + validation + test, 1, abs_tol=1e-6):
            remainder = 1 - validation - test
            raise ValueError(f"ratios must sum to 1, not {total:g}. Set `train` to {remainder:g}")

    @property
    def _has_ratios(self) -> bool:
        return (self.train, self.validation, self.test) != (None, None, None)

    @property
    def paths(self) -> dict[str, Path]:
        """The configured validation and test file paths, keyed by split name."""
        paths = {"validation": self.validation_path, "test": self.test_path}
        return {name: path for name, path in paths.items() if path}

    @property
    def ratios(self) -> dict[str, float]:
        """Each split's fraction of the main table."""
        if self._has_ratios:
            validation, test = self.validation or 0.0, self.test or 0.0
        else:
            validation, test = (0.0 if name in self.paths else 0.1 for name in SPLIT_NAMES[1:])
        train = round(1 - validation - test, 12) if self.train is None else self.train
        return {"train": train, "validation": validation, "test": test}


@settings
class Preprocess:
    """The scaling of numeric features and targets, fitted on training rows only."""

    features: Scaling = "standard"
    """`standard`: mean and standard deviation. `quartile`: median and interquartile range.
    `robust`: `quartile`, followed by smooth clipping."""
    target: Literal["standard", "none", "log"] = "standard"
    """Scaling of a regression target. `log` trains on its logarithm, and so predicts a geometric
    mean, not an arithmetic one. Predictions are always in the target's original units."""
    trend: bool = False
    """For a regression target: subtract its linear trends before training, and add them back to
    predictions, so that they extrapolate past the training range. Under a deviance loss, the trends
    are log-linear, and are fitted only for a single target column."""
