"""scikit-learn estimators that run the pipeline of `nnet train` in memory."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from nnfs_cli.config import RawConfig
from nnfs_cli.config.sections import MAX_SEED
from nnfs_cli.data.forks import require_polars_threads
from nnfs_cli.data.io.frames import fill_masked_values, is_records, to_table
from nnfs_cli.data.settings import UNUSED_TYPES
from nnfs_cli.data.table import Table, make_unique_names
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import make_plan
from nnfs_cli.pipeline.row_filtering import MIN_ROWS
from nnfs_cli.preprocessing.tasks import Classification, Regression
from nnfs_cli.preprocessing.tasks.base import Task
from nnfs_cli.utils.components import to_dict
from nnfs_cli.utils.errors import InputError, quote_values, warn

VALIDATION_FRACTION = 0.1
CONFIG_KEYS = {
    "preset": "preset",
    "loss": "loss",
    "optimizer": "optimizer",
    "learning_rate": "optimizer.learning_rate",
    "schedule": "schedule",
    "epochs": "training.epochs",
    "batch_size": "training.batch_size",
    "early_stopping": "training.early_stopping",
    "precision": "training.precision",
    "threads": "training.threads",
    "folds": "ensemble.folds",
    "scaling": "preprocess.features",
    "columns": "dataset.columns",
    "exposure": "dataset.exposure",
    "target_scaling": "preprocess.target",
}


@dataclass(repr=False, eq=False)
class _Estimator(BaseEstimator):
    """Base estimator. CONFIG_KEYS maps parameters to config keys; None selects the default."""

    hidden_layers: list[Any] | None = None  # the output layer is added to match y
    _: KW_ONLY
    preset: str | None = None
    loss: Any = None
    optimizer: Any = None
    learning_rate: float | None = None
    schedule: Any = None
    epochs: int | None = None
    batch_size: int | str | None = None
    early_stopping: Any = None
    precision: str | None = None
    threads: int | None = None
    folds: int | None = None
    scaling: str | None = None
    columns: dict[str, str] | None = None
    random_state: Any = 0

    def _fit(
        self,
        table: Table,
        y: np.ndarray,
        weights: np.ndarray | None,
        task: type[Task],
        **training: Any,
    ) -> None:
        """Fit the model to `y` of shape (rows, targets). Rows with a weight of 0 are dropped."""
        require_polars_threads()
        check_consistent_length(table, y)
        inputs = table.frame.columns
        names = make_unique_names([*inputs, *["y"] * y.shape[1], "weight"])
        *targets, weight = names[len(inputs) :]
        frame = table.frame.with_columns(map(pl.Series, targets, y.T))
        dataset = {"target": targets, "task": task.name}
        if weights is not None:
            frame = frame.with_columns(pl.Series(weight, weights)).filter(weights != 0)
            dataset["weight"] = weight
        units = frame[targets[0]].n_unique() if task is Classification else len(targets)

        raw_config = self._build_raw_config(dataset, units).with_defaults({"training": training})
        if not table.has_header:  # an array's numeric columns are features, never row ids
            types = {column.name: "number" for column in table.frame if column.dtype.is_numeric()}
            raw_config = raw_config.with_defaults({"dataset": {"columns": types}})
        plan = make_plan(raw_config, Table(frame))
        summaries = plan.data.summaries
        if ids := [summary.name for summary in summaries if summary.column_type in UNUSED_TYPES]:
            warn(
                "id_column",
                f"Dropped id columns: {quote_values(ids)}. Set a type in `columns` to override.",
            )
        fit = Fit(plan)
        self.predictor_ = fit.run_to_completion()
        self.config_, self.history_, self.notes_ = plan.config, fit.history, summaries
        self._input_names = inputs

    def _build_raw_config(self, dataset: dict[str, Any], units: int) -> RawConfig:
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(MAX_SEED, dtype=np.int64)
        has_validation = self.hidden_layers is None or self.early_stopping is not None
        split = {"validation": VALIDATION_FRACTION if has_validation else 0}
        values = {"dataset": dataset, "seed": int(seed), "split": split}
        if self.hidden_layers is not None:
            values["layers"] = [*to_dict(self.hidden_layers), {"type": "dense", "units": units}]
        config = RawConfig(values, type(self).__name__)
        for name, key in CONFIG_KEYS.items():
            if (value := getattr(self, name, None)) is not None:
                config = config.with_value(key, to_dict(value), f"{config.name}({name}=...)")
        return config

    def _validate_table(self, X: Any, reset: bool) -> Table:
        """Convert `X` to a table. Data frame dtypes are preserved; other input must be 2-D."""
        X = to_table(X).frame if is_records(X) else fill_masked_values(X)
        is_frame = any(base.__name__ == "DataFrame" for base in type(X).__mro__)
        X = validate_data(
            self,
            X,
            reset=reset,
            skip_check_array=is_frame,
            dtype=None,
            ensure_all_finite=False,
            ensure_min_samples=MIN_ROWS if reset else 1,
        )
        return to_table(X)

    def _predict_outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "predictor_")
        frame = self._validate_table(X, reset=False).frame
        # As everywhere in scikit-learn, columns are matched by position.
        frame = frame.rename(dict(zip(frame.columns, self._input_names, strict=True)))
        return self.predictor_.predict_outputs(Table(frame, "X"))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


@dataclass(repr=False, eq=False)
class NNetClassifier(ClassifierMixin, _Estimator):
    """A classifier: the default model, or `hidden_layers` and a softmax. See docs/export.md."""

    _: KW_ONLY
    class_weight: dict[Any, float] | str | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        table = self._validate_table(X, reset=True)
        y = column_or_1d(_check_target(y, dtype=None), warn=True)
        check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(
                f"y has one class, {quote_values(self.classes_)}, expected at least 2."
            )
        weights = _check_sample_weight(sample_weight, len(y))
        class_weight = self.class_weight
        if isinstance(class_weight, dict):
            class_weights = _check_class_weights(class_weight, self.classes_.tolist())
            if not class_weights.all():
                weights = (class_weights[indices] > 0) * (1.0 if weights is None else weights)
            trained = np.unique(indices if weights is None else indices[weights > 0])
            class_weight = {str(index): float(class_weights[index]) for index in trained}
        self._fit(table, indices[:, None], weights, Classification, class_weights=class_weight)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        outputs = self._predict_outputs(X)
        probabilities = np.zeros((len(outputs), len(self.classes_)))
        trained = list(map(int, self.predictor_.names))  # the classes with a nonzero weight
        probabilities[:, trained] = outputs
        return probabilities

    def predict(self, X: Any) -> np.ndarray:
        outputs = self._predict_outputs(X)
        return self.classes_[self.predictor_.task.decode_outputs(outputs)[:, 0]]


@dataclass(repr=False, eq=False)
class NNetRegressor(RegressorMixin, _Estimator):
    """A regressor: the default model, or `hidden_layers` and a linear head. See docs/export.md."""

    _: KW_ONLY
    exposure: str | None = None  # a column of X
    target_scaling: str | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        table, y = self._validate_table(X, reset=True), _check_target(y, dtype=np.float64)
        weights = _check_sample_weight(sample_weight, len(y))
        self._fit(table, y.reshape(len(y), -1), weights, Regression)
        return self

    def predict(self, X: Any) -> np.ndarray:
        values = self._predict_outputs(X)
        return values[:, 0] if values.shape[1] == 1 else values

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _check_target(y: Any, dtype: type | None) -> np.ndarray:
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    return check_array(fill_masked_values(y), ensure_2d=False, dtype=dtype, input_name="y")


def _check_class_weights(weights: dict[Any, float], classes: list[Any]) -> np.ndarray:
    """Return a weight per class. As in scikit-learn, reject unknown keys if a class is absent."""
    if (unknown := weights.keys() - set(classes)) and set(classes) - weights.keys():
        raise InputError(
            f"class_weight has unknown keys {[*unknown]}. The classes are {classes[:20]}."
        )
    return np.array([weights.get(label, 1.0) for label in classes], np.float64)


def _check_sample_weight(weights: Any, row_count: int) -> np.ndarray | None:
    if weights is None:
        return None
    weights = fill_masked_values(weights)
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (row_count,):
        raise InputError(f"sample_weight has shape {weights.shape}, expected ({row_count},).")
    if not weights.any():
        raise InputError("sample_weight is zero for every row. Set a positive weight.")
    return weights
