"""A trained model with its preprocessing, which predicts labels or values from raw data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from nnfs_cli.calibration.conformal import ConformalIntervals, TimeReference
from nnfs_cli.data.settings import Dataset
from nnfs_cli.ensemble.ensemble import Ensemble
from nnfs_cli.inspection.contributions import ShapExplainer
from nnfs_cli.metrics.thresholds import ThresholdCurve, ThresholdError, ThresholdGoal
from nnfs_cli.preprocessing.columns.numeric import NumericColumnBase
from nnfs_cli.preprocessing.drift import DriftCollector
from nnfs_cli.preprocessing.encoder import Encoder
from nnfs_cli.preprocessing.tasks.base import Task
from nnfs_cli.utils.errors import InputError

MAX_OUTPUTS = 4_000_000  # per batch: a narrow table can have very many classes


@dataclass
class Predictor:
    """A trained model. `data` is a pandas or Polars frame, a dict of columns, or a NumPy array.

    For an image model, `data` is an array, a Pillow image, a path, or a list of images or paths.
    """

    encoder: Encoder
    ensemble: Ensemble
    read_options: Dataset  # the read options of the training file
    intervals: ConformalIntervals | None = None  # for regression with held-out rows
    time_reference: TimeReference | None = None
    fingerprint: str | None = None  # of the training file, if it was not UTF-8
    threshold_curve: ThresholdCurve | None = None  # for binary tasks with both classes held out
    background: np.ndarray | None = None  # the SHAP background dataset

    def with_threshold(self, threshold: float | str | None) -> "Predictor":
        """Return a copy with a `threshold`: a probability, or a goal such as "precision=0.6"."""
        if threshold is None:
            return self
        try:
            goal = ThresholdGoal.from_config(threshold)
        except ValueError as error:
            raise InputError(f"threshold {error}.") from None
        if problem := self.task.describe_threshold_error(goal):
            raise InputError(f"threshold {goal.config_value} {problem}")
        if goal.criterion == "probability":
            task = replace(self.task, threshold=goal.value)
        elif self.threshold_curve:
            task = replace(self.task, threshold=self.threshold_curve.select_threshold(goal))
        else:
            raise ThresholdError(
                f"threshold {goal.config_value} requires held-out rows of both classes, but this "
                "model has none. Pass a probability, or train with split.validation or an "
                "ensemble."
            )
        encoder, ensemble = replace(self.encoder, task=task), replace(self.ensemble, task=task)
        return replace(self, encoder=encoder, ensemble=ensemble)

    def predict(self, data: Any, threshold: float | str | None = None) -> np.ndarray:
        """Return the original labels, or values in the target's units, with a column per target."""
        predictions = self.with_threshold(threshold).task.decode_outputs(self.predict_outputs(data))
        return predictions[:, 0] if predictions.shape[1] == 1 else predictions

    def predict_proba(self, data: Any) -> np.ndarray:
        """Return the probabilities, with one column for each of `names`."""
        if not self.task.link.outputs_probabilities:
            raise InputError("predict_proba requires a classifier, but this is a regression model.")
        return self.predict_outputs(data)

    def predict_frame(
        self,
        data: Any,
        threshold: float | str | None = None,
        interval: float | None = None,
        reasons: int | None = None,
        drift: DriftCollector | None = None,
    ) -> pl.DataFrame:
        """Return the output columns of `nnet predict`."""
        task, features = self.with_threshold(threshold).task, self.encode_features(data, drift)
        outputs = self.ensemble.predict_outputs(features)
        columns = task.build_prediction_columns(outputs)
        if interval is not None:
            intervals, horizons = self._require_intervals(), self._compute_horizons(features)
            lower, upper = intervals.compute_bounds(interval, features, outputs, horizons)
            columns |= task.name_target_columns("lower", task.clip_outputs(lower).T)
            columns |= task.name_target_columns("upper", upper.T)
        if reasons is not None:
            columns |= self.build_explainer().compute_top_attributions(features, reasons)
        return pl.DataFrame(columns)

    def contributions(self, data: Any, of: Any = None) -> pl.DataFrame:
        """Return SHAP values: one column per input, plus `base`. Each row sums to its output.

        `of` selects the output to explain, from `names`. The default is the positive class if there
        is one, else the predicted class; for regression, the first target.
        """
        return self.build_explainer().compute_frame(self.encode_features(data), of)

    def build_explainer(self) -> ShapExplainer:
        self.encoder.check_column_inspection()
        return ShapExplainer.from_ensemble(self.ensemble, self.encoder.columns, self.background)

    @property
    def task(self) -> Task:
        return self.encoder.task

    @property
    def names(self) -> list[str]:
        return self.task.output_names

    @property
    def max_batch_rows(self) -> int:
        return max(MAX_OUTPUTS // len(self.names), 1)

    def encode_features(self, data: Any, drift: DriftCollector | None = None) -> np.ndarray:
        return self.encoder.transform(data, self.ensemble.members[0].model.precision, drift=drift)

    def predict_outputs(self, data: Any) -> np.ndarray:
        """Return probabilities for classification, or values for regression."""
        return self.ensemble.predict_outputs(self.encode_features(data))

    def _compute_horizons(self, features: np.ndarray) -> np.ndarray:
        if reference := self.time_reference:
            for column in self.encoder.columns:
                if column.name == reference.column and isinstance(column, NumericColumnBase):
                    return np.fmax(column.inverse_transform(features) - reference.last, 0)
        return np.zeros(len(features))

    def _require_intervals(self) -> ConformalIntervals:
        if self.task.link.outputs_probabilities:
            raise InputError(f"interval requires regression, but the task is {self.task.name}.")
        if self.intervals is None:
            raise InputError(
                "interval requires held-out residuals, but this run had no validation rows. "
                "Train with split.validation or an ensemble."
            )
        return self.intervals
