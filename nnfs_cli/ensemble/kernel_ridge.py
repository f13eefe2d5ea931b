"""Kernel ridge regression as an ensemble member: a radial-basis network, solved in closed form.

Its errors are weakly correlated with those of gradient-trained networks, which aids blending. Its
centres are the training rows with `ensemble.neighbours`. Otherwise they are prototypes, so no row
is stored: means of disjoint groups of similar rows (microaggregation), with coefficients fitted to
all rows (the Nyström approximation).
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from nnfs_cli.config import Config
from nnfs_cli.engine import Matrix, Vector
from nnfs_cli.engine.blas import limit_to_one_thread
from nnfs_cli.ensemble.ensemble import MAX_KERNEL_THREADS, NEIGHBOURS, PROTOTYPES, HeldOut, Member
from nnfs_cli.ensemble.metric_learning import MIN_NOISE, Distance, Samples, fit_distance
from nnfs_cli.nn.data_loader import Examples
from nnfs_cli.nn.layers.activations import LogSoftplus
from nnfs_cli.nn.layers.dense import Dense
from nnfs_cli.nn.layers.number_embeddings import PiecewiseLinearEmbedding
from nnfs_cli.nn.layers.radial_basis import NO_CAP, RadialBasis
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.preprocessing.encoder import Encoder
from nnfs_cli.training.model import Model
from nnfs_cli.utils.disclosure import MIN_ROW_COUNT, pool_values

BINS, RANK_WEIGHT = 32, 0.6
SOFTPLUS_BETA = 20  # a class score may be negative, so softplus precedes the logarithm
NO_LEVEL = -1  # differs from every category code
RIDGE = 0.2  # of the noise variance, as having fewer centres than rows also regularizes


def fit_kernel_members(
    config: Config, data: EncodedDataset, jobs: list[tuple[Member, Examples, int]], threads: int
) -> list[Member]:
    """Fit one kernel ridge member per (same-fold network member, examples, seed) in `jobs`."""
    assert config.ensemble
    name = NEIGHBOURS if config.ensemble.neighbours else PROTOTYPES
    features = jobs[0][1].features
    if name == PROTOTYPES:
        # The mean of (0, 0, v) discloses v, so each column is microaggregated first. All folds
        # share the result, since different groupings of the same values could be solved for them.
        features, train = features.copy(), data.splits["train"]
        for index in range(data.encoder.shape.get_span("codes").start):
            features[train, index] = pool_values(features[train, index])

    def fit_member(template: Member, examples: Examples, seed: int) -> Member:
        assert template.fold
        model = _fit_kernel_model(config, data.encoder, examples._replace(features=features), seed)
        model.threads, rows = threads, template.fold.validation
        trend = template.trend and template.trend.to_extrapolation_only()
        member = replace(template, model=model, trend=trend, base_learner=name)
        return replace(member, held_out=HeldOut(rows, member.compute_logits(data.features[rows])))

    with limit_to_one_thread(), ThreadPoolExecutor(min(threads, MAX_KERNEL_THREADS)) as pool:
        return list(pool.map(fit_member, *zip(*jobs, strict=True)))


def _fit_kernel_model(config: Config, encoder: Encoder, examples: Examples, seed: int) -> Model:
    assert config.ensemble and examples.rows is not None
    shape, task, random = encoder.shape, encoder.task, np.random.default_rng(seed)
    weights = np.ones(len(examples.targets)) if examples.weights is None else examples.weights
    rows = random.permutation(examples.rows[weights[examples.rows] > 0])
    rows, outputs = rows[: config.ensemble.kernel_row_count], task.get_output_width(task.link)[0]
    targets = task.expand_targets(examples.targets[rows], outputs).astype(np.float64)
    mean = np.average(targets, axis=0, weights=weights[rows])

    number_count, features = shape.count_columns("numbers"), examples.features[rows]
    embedder = _build_model(config, [_build_embedding(number_count)], shape.size, "mse")
    _fit_rank_transform(embedder.layers[0], features[:, :number_count])
    embedded = embedder.logits(features)[:, number_count:]
    samples = Samples.from_arrays(embedded, targets - mean, weights[rows])
    is_code = np.arange(shape.size) >= shape.get_span("codes").start  # Hamming distance
    distance = fit_distance(samples, np.where(is_code, 1, NO_CAP), random)
    if config.ensemble.neighbours:
        centres, coefficients = samples.x, distance.solve_ridge(samples)
    else:
        centres = compute_prototypes(distance, samples.x, is_code)
        coefficients = solve_nystrom(distance, samples, centres)

    basis = RadialBasis(len(centres), columns=(distance.columns + number_count).tolist())
    dense, beta = Dense(outputs), SOFTPLUS_BETA if task.class_count else 1
    layers = [_build_embedding(number_count), basis, dense]
    if task.class_count:
        layers.append(LogSoftplus())
    model = _build_model(config, layers, shape.size, config.loss)
    for name, values in embedder.tensors().items():
        model.tensors()[name][...] = values
    basis.centres = centres[:, distance.columns].T
    basis.scales, basis.caps = distance.scales, distance.caps
    dense.weights, dense.biases = beta * coefficients, beta * mean
    return model


def _build_model(config: Config, layers: list, inputs: int, loss: Any) -> Model:
    model = Model(config.seed, config.training.precision)
    for layer in layers:
        model.add(layer)
    model.set(loss=loss)
    model.finalize(inputs)
    return model


def _build_embedding(number_count: int) -> PiecewiseLinearEmbedding:
    return PiecewiseLinearEmbedding(number_count, size=1, bins=BINS)


def _fit_rank_transform(layer: Any, numbers: np.ndarray) -> None:
    """Fit `layer` to reduce the skew of `numbers`, by blending rank and soft-clipped value."""
    edges = layer.fit_bins(numbers)
    for index, values in enumerate(np.sort(numbers.T.astype(np.float64))):
        points = np.concatenate([edges[index], values])
        ranks = np.searchsorted(values, points) + np.searchsorted(values, points, "right")
        clipped = points / np.sqrt(1 + points**2 / 9)
        layer.weights[index, 0] = sum(
            weight * np.diff(curve[: BINS + 1]) / (curve[BINS + 1 :].std() or 1)
            for weight, curve in ((RANK_WEIGHT, ranks), (1 - RANK_WEIGHT, clipped))
        )


def compute_prototypes(distance: Distance, x: Matrix, is_code: Vector) -> Matrix:
    """Return the means of disjoint groups, each a distinct row of `x` and its nearest neighbours.

    A category code is kept only if all rows of the group share that code.
    """
    distinct = x[np.sort(np.unique(x[:, distance.columns], axis=0, return_index=True)[1])]
    if len(distinct) < MIN_ROW_COUNT:
        return np.zeros((1, x.shape[1]), x.dtype)
    kernel_matrix = distance.compute_kernel(distinct, distinct)
    is_free, groups = np.ones(len(distinct), bool), list[Vector]()
    for row in range(len(distinct)):
        if is_free[row] and len(groups) < len(distinct) // MIN_ROW_COUNT:
            similarities = np.where(is_free, kernel_matrix[row], -1)
            groups.append(np.argpartition(similarities, -MIN_ROW_COUNT)[-MIN_ROW_COUNT:])
            is_free[groups[-1]] = False
    members = distinct[np.array(groups)]
    codes = np.where(np.ptp(members, axis=1) == 0, members[:, 0], NO_LEVEL)
    return np.where(is_code, codes, members.mean(axis=1))


def solve_nystrom(distance: Distance, samples: Samples, prototypes: Matrix) -> Matrix:
    """Return the coefficients a that minimize |sqrt(w) (K_nm a - y)|^2 + noise * a' K_mm a."""
    roots = np.sqrt(samples.weights)[:, None]
    design = (distance.compute_kernel(samples.x, prototypes) * roots).astype(np.float64)
    gram = distance.compute_kernel(prototypes, prototypes).astype(np.float64)
    gram *= RIDGE * distance.noise + MIN_NOISE
    gram.flat[:: len(gram) + 1] += 1e-5
    gram = blas.dsyrk(1.0, design.T, beta=1.0, c=gram.T, lower=True, overwrite_c=True)
    return lapack.dposv(gram, design.T @ (samples.y * roots), lower=True, overwrite_a=True)[1]
