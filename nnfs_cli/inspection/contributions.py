"""Select the outputs to explain for each row, and tabulate their SHAP values."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nnfs_cli.data.parsing.normalization import LabelVocabulary
from nnfs_cli.ensemble.ensemble import Ensemble
from nnfs_cli.inspection.shapley import BLOCK_SIZE, ShapleyEstimator
from nnfs_cli.preprocessing.columns.base import Column
from nnfs_cli.preprocessing.tasks.base import Task
from nnfs_cli.preprocessing.tasks.classification import Classification
from nnfs_cli.utils.errors import InputError, quote_values

BASE_COLUMN = "base"


class ShapValues(NamedTuple):
    """SHAP values of n outputs per row: one class, or every target."""

    outputs: np.ndarray  # rows x n: indices into `task.output_names`
    bases: np.ndarray  # rows x n
    values: np.ndarray  # rows x columns x n


@dataclass(frozen=True)
class ShapExplainer:
    estimator: ShapleyEstimator

    @classmethod
    def from_ensemble(
        cls, ensemble: Ensemble, columns: list[Column], background: np.ndarray | None
    ) -> "ShapExplainer":
        if background is None:
            raise InputError(
                "This model file lacks the background rows that SHAP values require. "
                "Retrain the model, or pass its run directory to `nnet predict --reasons` "
                "or `nnet explain`, which rebuild them from the training data."
            )
        return cls(ShapleyEstimator(ensemble, columns, background))

    @property
    def task(self) -> Task:
        return self.estimator.ensemble.task

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.estimator.columns]

    @property
    def default_output(self) -> str | None:
        """The name of the output explained by default, or None for each row's predicted class."""
        return self.task.positive_class if self.task.class_count else self.task.output_names[0]

    def compute_values(self, features: np.ndarray, of: Any = None) -> ShapValues:
        outputs = self._select_outputs(features, of)
        values = self.estimator.compute_values(features, outputs)
        return ShapValues(outputs, self.estimator.base_values[outputs], values)

    def compute_frame(self, features: np.ndarray, of: Any = None) -> pl.DataFrame:
        effects = self.compute_values(features, self.default_output if of is None else of)
        alias = BASE_COLUMN  # renames an input column that is called "base"
        while alias in self.names:
            alias = f"input_{alias}"
        names = [alias if name == BASE_COLUMN else name for name in self.names]
        columns = dict(zip(names, effects.values[:, :, 0].T, strict=True))
        return pl.DataFrame(columns | {BASE_COLUMN: effects.bases[:, 0]})

    def compute_top_attributions(self, features: np.ndarray, count: int) -> dict[str, Any]:
        """Return each row's `count` columns of largest absolute SHAP value, and those values."""
        if count < 1:
            raise InputError(f"reasons is {count}, but must be an integer of 1 or more.")
        names, target_count = pl.Series(self.names), len(self.task.columns)
        block_count = len(features) * len(names) * target_count // BLOCK_SIZE + 1
        top_indices, top_values = [], []
        for block in np.array_split(features, block_count):
            values = self.compute_values(block).values
            top_indices.append(np.argsort(-abs(values), axis=1, kind="stable")[:, :count].copy())
            top_values.append(np.take_along_axis(values, top_indices[-1], axis=1))
        by_rank = (np.concatenate(top).transpose(1, 2, 0) for top in (top_indices, top_values))
        columns: dict[str, Any] = {}
        for rank, (indices, effects) in enumerate(zip(*by_rank, strict=True), 1):
            columns |= self.task.name_target_columns(f"reason_{rank}", map(names.gather, indices))
            columns |= self.task.name_target_columns(f"effect_{rank}", effects)
        return columns

    def _select_outputs(self, features: np.ndarray, of: Any) -> np.ndarray:
        task, of = self.task, self.task.positive_class if of is None else of
        if of is not None:
            if (index := LabelVocabulary(task.output_names).find_index(str(of))) is None:
                raise InputError(
                    f"The model has no output {quote_values([of])} to explain. "
                    f"Choose from {quote_values(task.output_names, 20)}."
                )
            return np.full((len(features), 1), index)
        if isinstance(task, Classification):
            labels = task.decode_outputs(self.estimator.ensemble.predict_outputs(features))
            return (labels == np.array(task.classes)).argmax(axis=1)[:, None]
        return np.tile(np.arange(len(task.output_names)), (len(features), 1))
