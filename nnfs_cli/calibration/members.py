"""Calibrate members on held-out rows: temperature scaling, mean correction or shrinkage."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnfs_cli.ensemble.ensemble import Calibration, HeldOut, Member
from nnfs_cli.metrics.scores import compute_effective_size
from nnfs_cli.nn.layers.activations import Exp
from nnfs_cli.nn.layers.softmax import Softmax
from nnfs_cli.nn.losses import BinaryCrossentropy, CategoricalCrossentropy
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.training.solvers import make_loss_objective, minimize

MAX_LOGITS = 300_000
SHRINKAGE_THRESHOLD = 0.8
ROWS_PER_BIAS = 20
SHARED_ROWS_PER_PARAMETER = 500  # above this, in-sample bias is negligible
BIAS_PRIOR, TEMPERATURE_PRIOR = 0.25, 1.0  # prior precisions; log scale for the temperature


def calibrate_members(members: Sequence[Member], data: EncodedDataset) -> list[Member]:
    """Return calibrated copies of `members`, which belong to one base learner."""
    link = members[0].link
    if link.outputs_probabilities:
        return _calibrate_probabilities(members, data)
    if link is Exp:
        return [_calibrate_mean(member, data) for member in members]
    return _shrink_residuals(members, data)


def _calibrate_probabilities(members: Sequence[Member], data: EncodedDataset) -> list[Member]:
    """Calibrate each member on the other folds' held-out logits. A single network is corrected
    only for class weights and label smoothing."""
    is_softmax, outputs = members[0].link is Softmax, members[0].model.network.outputs
    # Class weights multiply the odds, by a known amount.
    shifts = np.log(np.maximum(data.encoder.task.class_weights or [1.0], 1e-6))
    unweighted = Calibration(1.0, -shifts if is_softmax else shifts[:1] - shifts[-1:])
    held_out = [part for member in members if (part := member.held_out) and len(part.rows)]

    def fit_held_out_calibration(parts: list[HeldOut]) -> Calibration:
        step = math.ceil(sum(part.logits.size for part in parts) / MAX_LOGITS)
        rows = np.concatenate([part.rows[::step] for part in parts])
        logits = unweighted.transform(np.concatenate([part.logits[::step] for part in parts]))
        targets = data.encoder.task.expand_targets(data.targets[rows], outputs)
        temperature, biases = fit_calibration(logits, targets, data.get_weights(rows), is_softmax)
        return Calibration(temperature, biases + unweighted.biases / temperature)

    if len(members) == 1:
        (network,) = members
        if getattr(network.model.loss, "label_smoothing", 0):
            if not held_out:
                assert network.fold
                train = network.fold.train
                sample = train[:: math.ceil(len(train) * outputs / MAX_LOGITS)]
                held_out = [HeldOut(sample, network.compute_logits(data.features[sample]))]
            return [replace(network, calibration=fit_held_out_calibration(held_out))]
        return [replace(network, calibration=unweighted)]
    shared = fit_held_out_calibration(held_out)
    rows = sum(len(part.rows) for part in held_out)
    is_large = rows >= SHARED_ROWS_PER_PARAMETER * (outputs + 1) or rows * outputs > MAX_LOGITS
    calibrated = []
    for member in members:
        others = [part for part in held_out if part is not member.held_out]
        calibration = (
            shared if is_large or len(others) == len(held_out) else fit_held_out_calibration(others)
        )
        calibrated.append(replace(member, calibration=calibration))
    return calibrated


def _calibrate_mean(member: Member, data: EncodedDataset) -> Member:
    """Rescale `member` so that its training predictions sum to the targets. Early stopping and
    dropout bias the sum, and the gamma and Tweedie losses do not constrain the sum."""
    assert member.fold
    rows = member.fold.train
    weights = data.get_weights(rows)
    predicted = Exp.transform(member.compute_logits(data.features[rows]))
    ratios = (weights @ data.targets[rows]) / (weights @ predicted)
    return replace(member, calibration=Calibration(1.0, np.log(np.where(ratios > 0, ratios, 1))))


def _shrink_residuals(members: Sequence[Member], data: EncodedDataset) -> list[Member]:
    """Scale each member's detrended output by its out-of-fold regression coefficient, if below
    SHRINKAGE_THRESHOLD. The detrended output is noise when the trend fits almost exactly."""
    if len(members) == 1 or members[0].model.loss.name != data.encoder.task.loss:
        return list(members)
    parts, sums = [], np.zeros((len(members), 2, data.targets.shape[1]))
    for index, member in enumerate(members):
        assert member.held_out
        rows, logits = member.held_out
        if member.trend:
            baseline = member.trend.add_trend(data.features[rows], np.zeros(logits.shape))
            output, residual = logits - baseline, data.targets[rows] - baseline
            weights = data.get_weights(rows)
            sums[index] = weights @ (output * residual), weights @ output**2
            parts.append((index, member.trend, HeldOut(rows, baseline), output))
    shrunk = list(members)
    for index, trend, (rows, baseline), output in parts:
        covariance, variance = np.delete(sums, index, axis=0).sum(axis=0)
        slope = np.divide(covariance, variance, out=np.ones_like(variance), where=variance > 0)
        factor = np.where(slope < SHRINKAGE_THRESHOLD, slope.clip(0), 1)
        held_out = HeldOut(rows, (baseline + factor * output).astype(data.targets.dtype))
        trend = replace(trend, scale=trend.scale * factor)
        shrunk[index] = replace(members[index], trend=trend, held_out=held_out)
    return shrunk


def fit_calibration(
    logits: np.ndarray, targets: np.ndarray, weights: np.ndarray, is_softmax: bool
) -> Calibration:
    """Fit temperature scaling with per-class biases by minimizing the log loss. The biases make
    each class's probabilities sum to its count.

    `targets` are smoothed by one pseudo-row, as in Platt scaling. Otherwise a small, separable
    table would get probabilities of 0 and 1.
    """
    row_count, outputs = compute_effective_size(weights), logits.shape[1]
    loss = CategoricalCrossentropy() if is_softmax else BinaryCrossentropy()
    targets = targets + (np.average(targets, axis=0, weights=weights) - targets) / (row_count + 2)
    scaled_weights = weights * (row_count / weights.sum()) * (1 if is_softmax else outputs)
    logit_loss = make_loss_objective(loss, targets, scaled_weights)
    # Centring decorrelates the temperature from the biases.
    centre = np.average(logits, axis=0, weights=weights) * (row_count >= ROWS_PER_BIAS * outputs)
    centred, has_biases, unit = logits - centre, centre.any(), 2 / math.sqrt(row_count)

    def compute_objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        log_scale, shifts = point[0] * unit, point[1:] * unit
        scale = math.exp(min(log_scale, 20))
        value, dy = logit_loss(centred * scale + centre + shifts)
        value += (TEMPERATURE_PRIOR * log_scale**2 + BIAS_PRIOR * shifts @ shifts) / 2
        dscale = scale * np.einsum("ro,ro->", dy, centred) + TEMPERATURE_PRIOR * log_scale
        dshifts = (dy.sum(axis=0) + BIAS_PRIOR * shifts) * has_biases
        return value, np.append(dscale, dshifts) * unit

    best = minimize(compute_objective, np.zeros(1 + outputs), tolerance=1e-6) * unit
    scale = math.exp(best[0])
    return Calibration(1 / scale, centre * (1 - scale) + best[1:])
