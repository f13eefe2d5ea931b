"""Score an ensemble on labeled rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from nnfs_cli.ensemble.ensemble import Ensemble, HeldOut, Member, MemberLogits
from nnfs_cli.metrics.labeled_predictions import LabeledPredictions
from nnfs_cli.nn.losses import Loss
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset


@dataclass(frozen=True)
class EvaluationInputs:
    """The labeled rows to score a model on, and the training settings that affect the scores."""

    data: EncodedDataset
    folds: list[tuple[np.ndarray, np.ndarray]]  # train and validation indices into `data`
    validation_outliers: np.ndarray  # indices that count as validation, but are in no fold
    loss: Loss | None
    has_early_stopping: bool
    has_preset: bool
    is_blend: bool


def get_split_rows(inputs: EvaluationInputs, ensemble: Ensemble) -> dict[str, np.ndarray]:
    """Return the row indices of each non-empty split, including the validation outliers."""
    validation = np.union1d(ensemble.held_out_rows, inputs.validation_outliers)
    splits = inputs.data.splits | {"validation": validation}
    return {name: rows for name, rows in splits.items() if len(rows)}


def score_split(inputs: EvaluationInputs, ensemble: Ensemble, split: str) -> LabeledPredictions:
    data, rows = inputs.data, get_split_rows(inputs, ensemble)[split]
    labels = data.targets[rows], data.get_weights(rows)
    if split != "validation":
        return score_ensemble(ensemble, data.features[rows], *labels)
    predictions = score_ensemble(_hold_out_outliers(inputs, ensemble), None, *labels)
    if len(ensemble.members) > 1 or not inputs.has_early_stopping:
        return predictions
    # Report the loss of the restored weights, to match the learning curve.
    return replace(predictions, loss=score_ensemble(ensemble, data.features[rows], *labels).loss)


def _hold_out_outliers(inputs: EvaluationInputs, ensemble: Ensemble) -> Ensemble:
    """Add the validation outliers, excluded from training, to each member's held-out rows."""
    if not len(outliers := inputs.validation_outliers):
        return ensemble

    def extend_member(member: Member) -> Member:
        if not (member.held_out and len(member.held_out.rows)):
            return member
        rows = np.append(member.held_out.rows, outliers)
        logits, order = member.compute_logits(inputs.data.features[outliers]), np.argsort(rows)
        logits = np.vstack([member.held_out.logits, logits])
        return replace(member, held_out=HeldOut(rows[order], logits[order]))

    return replace(ensemble, members=list(map(extend_member, ensemble.members)))


def score_ensemble(
    ensemble: Ensemble, features: np.ndarray | None, targets: np.ndarray, row_weights: np.ndarray
) -> LabeledPredictions:
    """Return the labeled predictions for `features`, or for the held-out rows if it is None.

    The result's `loss` is the members' mean loss, with class weights and before calibration.
    """
    task, weights = ensemble.task, row_weights
    if task.class_weights:
        weights = weights * np.take(task.class_weights, targets[:, 0].astype(np.int64))
    losses, loss_weights = [], []

    def record_losses() -> Iterator[MemberLogits]:  # lazy: one member's logits at a time
        for member_logits in (
            ensemble.iter_held_out_logits() if features is None else ensemble.iter_logits(features)
        ):
            member, rows, logits = member_logits
            if weights[rows].any():
                losses.append(member.model.compute_loss(logits, targets[rows], weights[rows]))
                loss_weights.append(member.weight * weights[rows].sum())
            yield member_logits

    outputs = ensemble.combine_logits(record_losses(), len(targets))
    outputs = outputs if features is None else ensemble.apply_lookup(features, outputs)
    loss = float(np.average(losses, weights=loss_weights)) if losses else math.nan
    return replace(task.label_predictions(targets, outputs, row_weights), loss=loss)
