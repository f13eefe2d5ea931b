"""Cross-fitted early stopping, which keeps the validation scores unbiased.

Selecting an epoch on some rows biases their score optimistically. So each validation fold is scored
at the epoch that is best on the other folds, and an ensemble member keeps that epoch. A single
network's folds are the two halves of its validation rows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nnfs_cli.engine import Vector
from nnfs_cli.training.early_stopping import EarlyStopping
from nnfs_cli.training.history import COLUMN_COUNT
from nnfs_cli.training.trainer import Trainer
from nnfs_cli.utils import tensor_file


@dataclass
class ValidationFold:
    trainer: Trainer
    rows: np.ndarray
    size: float  # the sum of the row weights
    get_metrics: Callable[[], np.ndarray]  # returns the latest epoch's metrics on `rows`


class BestEpoch:
    """The current best epoch of one validation curve, and the parameters at that epoch."""

    def __init__(self, parameters: np.ndarray, epochs: int) -> None:
        self.parameters, self.curve = parameters.copy(), np.zeros((epochs, COLUMN_COUNT))
        self.epoch, self.should_stop = np.zeros((2, 1), np.int64)

    def get_arrays(self, epochs: int) -> dict[str, np.ndarray]:
        return {"parameters": self.parameters, "curve": self.curve[:epochs], "epoch": self.epoch}


class CrossFittedStopping:
    """Synchronizes the trainers at the end of each epoch, and selects each fold's best epoch."""

    def __init__(self, folds: list[ValidationFold], rule: EarlyStopping, epochs: int) -> None:
        self.folds, self.rule = folds, rule
        self.trainers = list(dict.fromkeys(fold.trainer for fold in folds))
        self.best_epochs = [BestEpoch(f.trainer.get_validated_parameters(), epochs) for f in folds]
        self.overall = BestEpoch(np.zeros(0, self.best_epochs[0].parameters.dtype), epochs)
        self.evaluated_epochs = np.zeros(1, np.int64)
        for trainer in self.trainers:
            trainer.epoch_callback = self.is_evaluated

    def is_evaluated(self, epoch: int) -> bool:
        return epoch <= int(self.evaluated_epochs[0])

    def evaluate_epoch(self) -> None:
        """Apply the stopping rule to the latest epoch, once all trainers complete the epoch."""
        if any(trainer.epoch <= self.evaluated_epochs[0] for trainer in self.trainers):
            return
        self.evaluated_epochs += 1
        sizes = np.array([fold.size for fold in self.folds])
        zeros = np.zeros(COLUMN_COUNT)
        sums = np.array([f.size * f.get_metrics() if f.size else zeros for f in self.folds])
        for index, (fold, best_epoch) in enumerate(zip(self.folds, self.best_epochs, strict=True)):
            others = np.delete(sums, index, axis=0).sum(axis=0) / np.delete(sizes, index).sum()
            self._update_best_epoch(best_epoch, others, fold.trainer.get_validated_parameters())
        means = sums.sum(axis=0) / sizes.sum()
        self._update_best_epoch(self.overall, means, self.overall.parameters)
        if self.overall.should_stop[0]:
            for trainer in self.trainers:
                trainer.stop_training()

    def get_state(self, epochs: int | None = None) -> dict[str, np.ndarray]:
        epochs = int(self.evaluated_epochs[0]) if epochs is None else epochs
        groups = enumerate(best.get_arrays(epochs) for best in [*self.best_epochs, self.overall])
        return tensor_file.join_groups(dict(groups)) | {"judged": self.evaluated_epochs}

    def restore_state(self, state: dict[str, np.ndarray]) -> None:
        for name, array in self.get_state(int(state["judged"][0])).items():
            array[...] = state[name]

    def _update_best_epoch(self, best: BestEpoch, metrics: Vector, parameters: Vector) -> None:
        best.curve[self.evaluated_epochs[0] - 1] = metrics
        outputs = best.parameters, best.epoch, best.should_stop
        self.rule.end_epoch(best.curve, self.evaluated_epochs, parameters, *outputs)
