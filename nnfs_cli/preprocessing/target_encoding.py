"""Target encoding: replace category codes with the target mean and count of each level and pair.

In a high-cardinality column, most levels have too few rows to learn an embedding. Each ensemble
member fits the means to its own training rows, so its held-out targets do not leak.
"""

import functools
import itertools
import sys
from dataclasses import dataclass

import numpy as np

from nnfs_cli.model_selection.splitting import Splitter
from nnfs_cli.nn.data_loader import Examples
from nnfs_cli.nn.shapes import Block, Shape
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.preprocessing.lookup import export_lookup, find_indices
from nnfs_cli.preprocessing.tasks.base import Task
from nnfs_cli.utils.disclosure import MIN_ROW_COUNT
from nnfs_cli.utils.onnx_graph import Graph

MAX_PAIRED_COLUMNS, MAX_MEANS = 10, 10
FOLD_COUNT, PRIOR_WEIGHT = 10, 2.0
CODE_BITS = 20
# Means are quantized, as their difference between two members would disclose a row's target.
STEPS_PER_DEVIATION = 32
# Minimum scales of a mean (relative to the target's) and a log count, to avoid amplifying noise.
MIN_RELATIVE_STD, MIN_LOG_COUNT_STD = 0.1, 0.5


@dataclass(frozen=True)
class TargetEncoder:
    """A fitted target encoding of terms: categorical columns and pairs of them.

    Each value of a term has an integer key.
    """

    code_range: np.ndarray  # start and stop index of the codes in the feature matrix
    factors: np.ndarray  # (codes, terms)
    keys: np.ndarray  # sorted ascending
    encodings: np.ndarray  # means and a log count per key; the last row is for unknown keys
    bounds: np.ndarray  # the training minimum and maximum of each feature
    center: np.ndarray
    scale: np.ndarray

    def transform(self, features: np.ndarray) -> np.ndarray:
        keys = _compute_keys(features[:, self.code_range[0] : self.code_range[1]], self.factors)
        indices = find_indices(self.keys, keys)
        return self.replace_codes(features, self.encodings.take(indices, axis=0))

    def replace_codes(self, features: np.ndarray, encodings: np.ndarray) -> np.ndarray:
        flat = encodings.reshape(len(features), self.center.size)
        clipped = np.minimum(np.maximum(flat, self.bounds[0]), self.bounds[1])
        scaled = (clipped - self.center) / self.scale
        parts = features[:, : self.code_range[0]], scaled, features[:, self.code_range[1] :]
        return np.concatenate(parts, axis=1, dtype=features.dtype)

    def export(self, graph: Graph, features: str) -> str:
        start, stop = self.code_range.tolist()
        codes = graph.cast(graph.slice_columns(features, start, stop), np.int64)
        offsets = _get_key_offsets(self.factors.shape[1])
        keys = graph("Add", graph("MatMul", codes, self.factors), offsets)
        index = export_lookup(graph, self.keys, keys)
        encodings = graph("Flatten", graph("Gather", self.encodings, index))
        clipped = graph("Min", graph("Max", encodings, self.bounds[0]), self.bounds[1])
        scaled = graph("Div", graph("Sub", clipped, self.center), self.scale)
        before = graph.slice_columns(features, 0, start)
        after = graph.slice_columns(features, stop, sys.maxsize)
        return graph("Concat", before, scaled, after, axis=1)


def compute_encoded_shape(shape: Shape, task: Task) -> Shape:
    """Return `shape` after target encoding, which adds flag features that no layer embeds."""
    added = len(_list_terms(shape)) * (_count_encodings(task) + 1)
    blocks = (
        Block("numbers", (shape.count_columns("numbers"),)),
        Block("flags", (shape.count_columns("flags") + added,)),
    )
    return Shape(tuple(block for block in blocks if block.size))


def fit_target_encoder(
    data: EncodedDataset, examples: Examples, seed: int
) -> tuple[TargetEncoder, np.ndarray]:
    """Return the encoder and the encoded features of all rows. Training rows are cross-fitted:
    each row's encoding excludes its own target, and those of its group, period or duplicates."""
    (features, targets, weights, train), task = examples, data.encoder.task
    assert train is not None
    shape, weights = data.encoder.shape, np.ones(len(train)) if weights is None else weights[train]
    span, factors = shape.get_span("codes"), _build_key_factors(shape)
    keys, index = np.unique(_compute_keys(features[train, span], factors), return_inverse=True)
    index, weights = index.reshape(len(train), -1), weights / weights.mean()
    y = task.expand_targets(targets[train], len(task.output_names))
    y = y[:, : _count_encodings(task)].astype(np.float64)
    centered = (y - np.average(y, 0, weights)) * weights[:, None]
    summands = np.column_stack([centered, weights, weights > 0])
    step = y.std(axis=0) / STEPS_PER_DEVIATION + 1e-30

    def sum_by_key(rows: np.ndarray | slice) -> np.ndarray:
        flat_index = index[rows].ravel()
        repeated = np.repeat(summands[rows], index.shape[1], axis=0)
        return np.column_stack([np.bincount(flat_index, w, len(keys) + 1) for w in repeated.T])

    totals = sum_by_key(slice(None))
    cross_fitted = np.empty((*index.shape, len(step) + 1), np.float32)
    folds = _assign_inner_folds(data.splitter, train, seed)
    for fold in range(FOLD_COUNT):
        in_fold = folds == fold
        out_of_fold_sums = totals - sum_by_key(in_fold)
        cross_fitted[in_fold] = _compute_encodings(out_of_fold_sums[index[in_fold]], step)
    flat = cross_fitted.reshape(len(train), -1)
    bounds = np.array([flat.min(axis=0), flat.max(axis=0)])
    min_std = np.tile([*MIN_RELATIVE_STD * y.std(axis=0) + 1e-9, MIN_LOG_COUNT_STD], index.shape[1])
    scaling = bounds, flat.mean(axis=0), np.maximum(flat.std(axis=0), min_std, dtype=np.float32)
    frequent = np.flatnonzero(totals[:, -1] >= MIN_ROW_COUNT)
    encodings = _compute_encodings(totals[np.append(frequent, -1)], step)
    code_range = np.array([span.start, span.stop])
    encoder = TargetEncoder(code_range, factors, keys[frequent], encodings, *scaling)

    held_out = np.delete(np.arange(len(features)), train)
    encoded_train = encoder.replace_codes(features[train], cross_fitted)
    encoded = np.empty((len(features), encoded_train.shape[1]), features.dtype)
    encoded[train], encoded[held_out] = encoded_train, encoder.transform(features[held_out])
    return encoder, encoded


def _assign_inner_folds(splitter: Splitter, train: np.ndarray, seed: int) -> np.ndarray:
    if (groups := splitter.assign_cross_fit_groups(train)) is None:
        groups = train if splitter.cluster_keys is None else splitter.cluster_keys[train]
    distinct, inverse = np.unique(groups, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(distinct))[inverse] % FOLD_COUNT


def _list_terms(shape: Shape) -> list[list[int]]:
    paired = sorted(np.argsort(shape.levels, kind="stable")[-MAX_PAIRED_COLUMNS:].tolist())
    singles = [[column] for column in range(len(shape.levels))]
    return singles + list(map(list, itertools.combinations(paired, 2)))


def _build_key_factors(shape: Shape) -> np.ndarray:
    """Return the matrix `factors`, such that `codes @ factors` is one integer key per term."""
    terms = _list_terms(shape)
    factors = np.zeros((shape.count_columns("codes"), len(terms)), np.int64)
    for term, columns in enumerate(terms):
        factors[columns, term] = [1, 2**CODE_BITS][: len(columns)]
    return factors


def _count_encodings(task: Task) -> int:
    """Return the number of target means per term. Binary classification requires only one."""
    return min(len(task.output_names) - (task.class_count == 2), MAX_MEANS)


def _compute_keys(codes: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return codes.astype(np.int64) @ factors + _get_key_offsets(factors.shape[1])


@functools.cache
def _get_key_offsets(term_count: int) -> np.ndarray:
    return np.arange(term_count, dtype=np.int64) << 2 * CODE_BITS


def _compute_encodings(sums: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Return smoothed means and log counts from `sums` of targets, weights and rows.
    A key with fewer than `MIN_ROW_COUNT` rows is encoded as unknown."""
    sums = sums[..., :-1] * (sums[..., -1:] >= MIN_ROW_COUNT)
    counts = sums[..., -1:].clip(0)
    means = np.rint(sums[..., :-1] / (counts + PRIOR_WEIGHT) / step) * step
    return np.concatenate([means, np.log1p(counts)], axis=-1, dtype=np.float32)
