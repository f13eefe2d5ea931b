"""The training state of one ensemble member: its trend, trainer and best epoch."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnfs_cli.data.sampling import subsample_by_stride
from nnfs_cli.ensemble.ensemble import HeldOut, Member
from nnfs_cli.ensemble.trend import Trend, fit_log_trend, fit_trend
from nnfs_cli.nn.accuracy import TOLERANCE, RegressionAccuracy
from nnfs_cli.nn.data_loader import Examples
from nnfs_cli.pipeline.plan import MemberPlan, Plan
from nnfs_cli.pipeline.snapshots import resolve_snapshot_count
from nnfs_cli.preprocessing.target_encoding import fit_target_encoder
from nnfs_cli.preprocessing.tasks.regression import Rate
from nnfs_cli.training.cross_stopping import BestEpoch, CrossFittedStopping, ValidationFold
from nnfs_cli.training.model import Model
from nnfs_cli.training.settings import MAX_EPOCHS
from nnfs_cli.training.solvers import fit_constant_output
from nnfs_cli.training.trainer import Trainer

MAX_BASELINE_ROWS = 20_000


class Detrended(NamedTuple):
    """The trend of one fold, and the examples with that trend removed from their targets."""

    trend: Trend | None
    examples: Examples

    @classmethod
    def from_plan(cls, plan: Plan, train: np.ndarray) -> "Detrended":
        data, task, examples = plan.data, plan.data.encoder.task, plan.select_examples(train)
        if not plan.config.preprocess.trend or task.link.outputs_probabilities:
            return cls(None, examples)
        if not isinstance(task, Rate):
            if trend := fit_trend(data, train):
                examples = examples._replace(targets=trend.detrend_targets(data.inputs, data.rates))
            return cls(trend, examples)
        if len(task.columns) > 1 or not (trend := fit_log_trend(data, train, task.power)):
            return cls(None, examples)
        targets = trend.detrend_targets(data.inputs, data.rates, is_log=True)
        factors = trend.compute_factors(data.inputs)[:, 0]  # equivalent to exposures
        weights = data.get_rate_weights(slice(None)) * factors ** (2 - task.power)
        return cls(trend, examples._replace(targets=targets, weights=weights))


class MemberFit:
    def __init__(
        self,
        run_plan: Plan,
        plan: MemberPlan,
        detrended: Detrended,
        threads: int,
        cross_stopping: bool,
    ) -> None:
        self.run_plan, self.plan = run_plan, plan
        self.is_single_network = len(run_plan.members) == 1
        self.stopping: CrossFittedStopping | None = None
        data, (train, validation) = run_plan.data, plan.fold
        trend, self.examples = detrended
        model = plan.create_model(data.encoder, threads)
        self.trend, target_encoder = trend, None
        if trend and not isinstance(data.encoder.task, Rate):
            std = np.mean(data.rates[train].std(axis=0) / trend.scale)
            model.set(accuracy=RegressionAccuracy(TOLERANCE * float(std)))
        if plan.has_target_encoding:
            target_encoder, features = fit_target_encoder(data, self.examples, plan.seed)
            self.examples = self.examples._replace(features=features)
        self.member = Member(
            model,
            trend=trend,
            target_encoder=target_encoder,
            base_learner=plan.base_learner,
            is_validation_only=plan.is_validation_only,
            fold=plan.fold,
            offset_index=data.encoder.offset_index,
        )

        training = replace(
            plan.config.training,
            # An ensemble runs one thread per member, which avoids synchronizing at every step.
            threads=threads if self.is_single_network else 1,
            snapshots=resolve_snapshot_count(run_plan.config, data.encoder),
            class_weights=None,  # already included in the sample weights
        )
        if not len(validation) and not self.is_single_network:  # a refit on all rows
            training = replace(training, early_stopping=None)
            validation = train if model.schedule.needs_validation else validation
        elif training.early_stopping and cross_stopping and not self.is_single_network:
            stopping = replace(training.early_stopping, patience=MAX_EPOCHS)
            training = replace(training, early_stopping=stopping)
        held_out = self._select_examples(validation) if len(validation) else None
        self.trainer = Trainer(model, self._select_examples(train), held_out, training)

    def get_validation_folds(self) -> list[ValidationFold]:
        """Return the folds for `CrossFittedStopping`: two halves for a single network."""
        rows, trainer = self.plan.fold.validation, self.trainer
        if not self.is_single_network:
            weight = self._sum_weights(rows)
            return [ValidationFold(trainer, rows, weight, trainer.get_latest_metrics)]
        if not self.plan.config.training.early_stopping:
            return []
        clusters = self.run_plan.data.splitter.cluster_keys
        parity = np.unique(rows if clusters is None else clusters[rows], return_inverse=True)[1] % 2
        folds = []
        for half in (rows[parity == 0], rows[parity == 1]):
            if weight := self._sum_weights(half):
                scorer = trainer.make_scorer(self._select_examples(half))
                folds.append(ValidationFold(trainer, half, weight, scorer))
        return folds

    @property
    def best_epoch(self) -> int | None:
        if self.is_single_network or not self.stopping:
            return self.trainer.best_epoch
        ((_, best),) = self._get_best_epochs()
        return int(best.epoch[0]) or None

    @property
    def history(self) -> dict[str, np.ndarray]:
        """The metrics per epoch, including R² (or pseudo-R²) for a regression preset."""
        history = self.trainer.history
        if self.run_plan.preset and not self.run_plan.data.encoder.task.link.outputs_probabilities:
            for split, baseline_loss in self._baseline_losses.items():
                history[f"{split}_r2"] = 1 - history[f"{split}_loss"] / baseline_loss
        return history

    def build_member(self) -> Member:
        """Return a new member with the final weights and its held-out logits."""
        member = replace(self.member, model=self._copy_final_model())
        features, rows = self.run_plan.data.features, self.plan.fold.validation
        values = member.model.network.parameters.values
        final_values = values.copy()
        logits = member.compute_logits(features[rows])
        for fold, best in self._get_best_epochs():
            if best.epoch[0]:
                values[:] = best.parameters
                positions = np.searchsorted(rows, fold.rows)
                logits[positions] = member.compute_logits(features[fold.rows])
        if self.is_single_network:  # its best epoch is selected on all validation rows
            values[:] = final_values
        return replace(member, held_out=HeldOut(rows, logits))

    def _copy_final_model(self) -> Model:
        """Copy the model with its final weights, then restore the trainer's current weights."""
        values = self.member.model.network.parameters.values
        current_values = values.copy()
        try:
            self.trainer.finalize_weights()
            return self.member.model.copy()
        finally:
            values[:] = current_values

    def _get_best_epochs(self) -> list[tuple[ValidationFold, BestEpoch]]:
        if not self.stopping:
            return []
        pairs = zip(self.stopping.folds, self.stopping.best_epochs, strict=True)
        return [(fold, best) for fold, best in pairs if fold.trainer is self.trainer]

    @cached_property
    def _baseline_losses(self) -> dict[str, float]:
        """The constant predictor's loss per split, since the target variance differs by fold."""
        train, validation = map(self._compute_baseline_loss, self.plan.fold)
        return {"train": train, "validation": validation}

    def _compute_baseline_loss(self, rows: np.ndarray) -> float:
        """Return the loss of the optimal constant prediction on `rows`, in detrended units."""
        data, trend = self.run_plan.data, self.trend
        rows = subsample_by_stride(rows, MAX_BASELINE_ROWS)
        if not (weights := data.get_rate_weights(rows)).any():
            return np.nan
        targets = data.rates[rows] / (trend.scale if trend else 1)
        return fit_constant_output(self.member.model.loss, targets, weights)[1] or np.nan

    def _select_examples(self, rows: np.ndarray) -> Examples:
        return self.examples._replace(rows=rows)

    def _sum_weights(self, rows: np.ndarray) -> float:
        weights = self.examples.weights
        return len(rows) if weights is None else float(weights[rows].sum())
