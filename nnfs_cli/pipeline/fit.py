"""Train the members of a plan concurrently, and build a Predictor from them."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from nnfs_cli.calibration.conformal import find_time_reference, fit_intervals
from nnfs_cli.calibration.members import calibrate_members
from nnfs_cli.data.settings import Dataset
from nnfs_cli.ensemble.blending import blend_members
from nnfs_cli.ensemble.duplicate_lookup import fit_duplicate_lookup
from nnfs_cli.ensemble.ensemble import Ensemble, Member
from nnfs_cli.inspection.background import synthesize_background
from nnfs_cli.metrics.scores import Ranking
from nnfs_cli.metrics.thresholds import ThresholdCurve
from nnfs_cli.pipeline.member_fit import Detrended, MemberFit
from nnfs_cli.pipeline.plan import Plan
from nnfs_cli.pipeline.predictor import Predictor
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.training.cross_stopping import CrossFittedStopping
from nnfs_cli.training.trainer import SLICE_SECONDS, train_concurrently
from nnfs_cli.utils import tensor_file
from nnfs_cli.utils.disclosure import pool_values

READ_OPTION_KEYS = ("header", "separator", "encoding", "missing", "decimal", "day_first", "sheet")
IMAGE_KEYS = ("size", "channels")


def compute_threshold_curve(data: EncodedDataset, ensemble: Ensemble) -> ThresholdCurve | None:
    if ensemble.task.class_count != 2 or not len(rows := ensemble.held_out_rows):
        return None
    probabilities = ensemble.predict_held_out_rows()[:, 1]
    weights = pool_values(data.get_weights(rows))  # each step of the curve is one row's weight
    ranking = Ranking.from_scores(data.targets[rows, 0] == 1, probabilities, weights)
    return ThresholdCurve.from_ranking(ranking) if ranking.has_both_classes else None


def _build_cross_stopping(members: list[MemberFit]) -> CrossFittedStopping | None:
    """Attach cross-fitted early stopping to `members` if it is enabled and there are 2+ folds."""
    training = members[0].plan.config.training
    folds = [fold for member in members for fold in member.get_validation_folds()]
    if not training.early_stopping or sum(fold.size > 0 for fold in folds) < 2:
        return None
    stopping = CrossFittedStopping(folds, training.early_stopping, training.epochs)
    for member in members:
        member.stopping = stopping
    return stopping


class Fit:
    """The state of a training run. The constructor loads or compiles the kernels."""

    def __init__(self, plan: Plan, threads: int | None = None, cross_stopping: bool = True) -> None:
        """Build the trainers. If `cross_stopping` is False, members stop early independently."""
        self.has_cross_stopping = cross_stopping
        self.plan, self.threads = plan, threads or plan.config.training.threads or 1
        self.background = synthesize_background(plan.data)
        self.detrended = [Detrended.from_plan(plan, fold.train) for fold in plan.folds]
        self.base_learners = [
            [
                MemberFit(plan, member, detrended, self.threads, cross_stopping)
                for member, detrended in zip(learner, self.detrended, strict=True)
            ]
            for learner in plan.base_learners
        ]
        self.members = [member for learner in self.base_learners for member in learner]
        self.trainers = [member.trainer for member in self.members]
        stoppings = map(_build_cross_stopping, self.base_learners) if cross_stopping else ()
        self.stoppings = list(filter(None, stoppings))

    def iter_slices(self, advance: Callable[[float], bool] | None = None) -> Iterator[None]:
        """Train, yielding about every 50 ms. At each yield, `get_state` is a complete checkpoint.

        `advance(deadline)` runs the trainers and returns True if any trainer made progress.
        """
        advance = advance or partial(train_concurrently, self.trainers, self.threads)
        while self.fraction_done < 1:
            deadline = time.perf_counter() + SLICE_SECONDS
            while advance(deadline):
                for stopping in self.stoppings:
                    stopping.evaluate_epoch()
                if time.perf_counter() >= deadline:
                    break
            yield

    def run_to_completion(self) -> Predictor:
        for _ in self.iter_slices():
            pass
        return self.build_predictor()

    @property
    def fraction_done(self) -> float:
        return sum(trainer.fraction_done for trainer in self.trainers) / len(self.trainers)

    @property
    def best_epochs(self) -> list[int | None]:
        return [member.best_epoch for member in self.members]

    @property
    def history(self) -> dict[str, np.ndarray]:
        """The columns of history.csv."""
        histories = [
            {"member": np.full(member.trainer.epoch, index), **member.history}
            for index, member in enumerate(self.members)
        ]
        columns = {name: np.concatenate([h[name] for h in histories]) for name in histories[0]}
        if len(self.base_learners) > 1:
            columns["variant"] = columns["member"] // len(self.plan.folds)
        return columns

    def get_state(self) -> dict[str, np.ndarray]:
        states = {key: part.get_state() for key, part in self._get_stateful_parts().items()}
        return tensor_file.join_groups(states)

    def restore_state(self, state: dict[str, np.ndarray]) -> None:
        for key, part in self._get_stateful_parts().items():
            part.restore_state(tensor_file.select_group(state, key))

    def build_predictor(self) -> Predictor:
        """Build a predictor from the current training state, which is left unchanged."""
        data, task = self.plan.data, self.plan.data.encoder.task
        learners = [[member.build_member() for member in learner] for learner in self.base_learners]
        if self.plan.config.ensemble and self.plan.config.ensemble.kernel_row_count:
            learners.append(self._fit_kernel_members())
        members = blend_members([calibrate_members(learner, data) for learner in learners], data)
        options = Dataset(**{k: getattr(data.dataset, k) for k in READ_OPTION_KEYS + IMAGE_KEYS})
        ensemble = self._build_ensemble(members)
        predictor = Predictor(data.encoder, ensemble, options, background=self.background)
        if options.encoding != Dataset().encoding:
            predictor.fingerprint = data.fingerprint
        if not task.link.outputs_probabilities and len(ensemble.held_out_rows):
            predictor.time_reference = find_time_reference(data, self.plan.folds)
            is_forecast = predictor.time_reference is not None
            predictor.intervals = fit_intervals(data, self.plan.folds, ensemble, is_forecast)
        predictor.threshold_curve = compute_threshold_curve(data, ensemble)
        return predictor.with_threshold(self.plan.config.threshold)

    def _fit_kernel_members(self) -> list[Member]:
        # Lazy import, because the module imports SciPy.
        from nnfs_cli.ensemble.kernel_ridge import fit_kernel_members

        jobs = [
            (fit.member, self.plan.select_examples(fit.plan.fold.train), fit.plan.seed)
            for fit in self.base_learners[0]
        ]
        return fit_kernel_members(self.plan.config, self.plan.data, jobs, self.threads)

    def _build_ensemble(self, members: list[Member]) -> Ensemble:
        data, settings = self.plan.data, self.plan.config.ensemble
        ensemble = Ensemble(data.encoder.task, members)
        if not (settings and settings.recall and data.splitter.groups_duplicates):
            return ensemble
        lookup = fit_duplicate_lookup(
            data, ensemble.held_out_rows, ensemble.predict_held_out_rows()
        )
        return replace(ensemble, duplicate_lookup=lookup)

    def _get_stateful_parts(self) -> dict:
        stoppings = {f"stopping {index}": stopping for index, stopping in enumerate(self.stoppings)}
        return dict(enumerate(self.trainers)) | stoppings
