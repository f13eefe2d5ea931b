"""Free-text columns, such as sentences, titles and unnormalized names.

A text's scores come from cross-fitted ridge regression on its TF-IDF vector. Its hash selects its
fold, whose model was fitted to the other folds, so no row's target leaks into its score. A split by
group or time assigns the folds of the training rows instead: see `encode_out_of_fold`.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from nnfs_cli.data.cells import Cells, TrainingTargets
from nnfs_cli.data.forks import require_polars_threads
from nnfs_cli.data.limits import MAX_TEXT_LENGTH
from nnfs_cli.data.parsing.normalization import to_text
from nnfs_cli.data.settings import Scaling
from nnfs_cli.data.table import Table
from nnfs_cli.preprocessing.columns import base
from nnfs_cli.preprocessing.columns.category import MAX_LEVELS
from nnfs_cli.preprocessing.lookup import find_indices
from nnfs_cli.preprocessing.text.linear_models import compute_svd_components, fit_cross_fitted_ridge
from nnfs_cli.preprocessing.text.terms import Sparse, TfidfVectorizer, hash_texts, normalize_texts
from nnfs_cli.utils.disclosure import MIN_ROW_COUNT, pool_values
from nnfs_cli.utils.errors import InputError, format_count, quote_values
from nnfs_cli.utils.onnx_graph import Graph

MAX_FOLDS, MIN_FOLDS, MAX_RIDGE_COST = 10, 4, 3e8  # cost = text bytes * folds * scores
MAX_SCORES, MAX_COMPONENTS, TEXTS_PER_COMPONENT = 32, 16, 50
MAX_TERMS, MAX_COEFFICIENTS = 200_000, 8_000_000
MAX_NGRAM_TEXT_BYTES = 120  # texts of a lower mean length also use character n-grams, for typos
MIN_DUPLICATE_FRACTION = 0.2  # above this value, a category code is added
MIN_UNKNOWN_FRACTION = 0.3


@dataclasses.dataclass(kw_only=True)
class TextColumn(base.Column):
    """A free-text column, encoded as ridge scores, log length and SVD components.

    The SVD components are flag features, which no layer embeds. Terms are stored as hashes, which
    are reversible.
    """

    type_name = "text"
    onnx_input = object, "text"

    vectorizer: TfidfVectorizer
    coefficients: np.ndarray  # (folds, terms, scores)
    svd_components: np.ndarray  # (terms, components)
    levels: np.ndarray  # the sorted hashes of the frequent texts
    fold_overrides: np.ndarray  # hashes and their folds; only older stored models store them
    center: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, cells: Cells, scaling: Scaling) -> base.FittedColumn:
        assert cells.targets
        texts, indices = _factorize_texts(cells.table, cells.name, cells.missing)
        seen, first_rows, rows = np.unique(
            indices[cells.train], return_index=True, return_inverse=True
        )
        train_texts, y = texts.gather(seen), _compute_mean_targets(cells.targets, rows)
        size, keys = int(train_texts.str.len_bytes().sum()), hash_texts(train_texts)
        if not size:
            raise base.ColumnTypeMismatch("empty", "no values in the training rows")
        fold_count = int(np.clip(MAX_RIDGE_COST / (size * y.shape[1] + 1), MIN_FOLDS, MAX_FOLDS))
        max_terms = min(MAX_TERMS, MAX_COEFFICIENTS // (fold_count * y.shape[1]))
        has_char_ngrams = size < MAX_NGRAM_TEXT_BYTES * len(seen)
        terms, x = TfidfVectorizer.fit(train_texts, has_char_ngrams, max_terms)
        if not len(terms.term_hashes):
            raise base.ColumnTypeMismatch(
                "id", "empty TF-IDF vocabulary: no term reaches the minimum document frequency"
            )

        groups = cells.targets.groups
        folds = (keys if groups is None else groups[first_rows]) % fold_count
        # Duplicate texts are correlated, so weight grows with the square root of their count.
        weights = np.sqrt(np.bincount(rows, cells.targets.weights / cells.targets.weights.mean()))
        y -= np.average(y, axis=0, weights=weights)
        fitted = fit_cross_fitted_ridge(x, y, weights, folds, fold_count)
        component_count = min(MAX_COMPONENTS, len(seen) // TEXTS_PER_COMPONENT + 1)
        column = cls(
            name=cells.name,
            vectorizer=terms,
            coefficients=np.ascontiguousarray(fitted.swapaxes(0, 1)),
            svd_components=compute_svd_components(x, component_count),
            levels=_select_levels(keys, np.bincount(rows)),
            fold_overrides=np.zeros((2, 0), np.uint32),
            center=np.zeros(1, np.float32),
            scale=np.ones(1, np.float32),
            missing_fraction=float((train_texts == "").to_numpy()[rows].mean()),
        )
        values = column._project_tfidf(train_texts, x)
        out_of_fold = values if groups is None else column._project_tfidf(train_texts, x, folds)
        del x
        scaled = out_of_fold[rows, : sum(column.feature_counts[:2])].astype(np.float64)
        column.center, column.scale = scaled.mean(axis=0), scaled.std(axis=0)
        column.scale[column.scale < 1e-12] = 1
        all_values = np.empty((len(texts), values.shape[1]), np.float32)
        unseen = np.delete(np.arange(len(texts)), seen)
        all_values[seen], all_values[unseen] = values, column._vectorize_texts(texts.gather(unseen))
        details = f"; {format_count(len(terms.term_hashes), 'term')}"
        details += f" and {format_count(len(column.levels), 'level')}" * bool(len(column.levels))
        return base.FittedColumn(column, all_values[indices], details)

    @property
    def feature_counts(self) -> base.FeatureCounts:
        score_count, component_count = self.coefficients.shape[2], self.svd_components.shape[1]
        return base.FeatureCounts(score_count + 1, component_count, len(self.cardinalities))

    @property
    def cardinalities(self) -> list[int]:
        return [len(self.levels) + 1] if len(self.levels) else []

    def parse_cells(self, table: Table, name: str, missing: list[str]) -> np.ndarray:
        texts, indices = _factorize_texts(table, name, missing)
        return self._vectorize_texts(texts)[indices]

    def transform(self, values: np.ndarray) -> list[np.ndarray]:
        width = len(self.center)
        return [*((values[:, :width] - self.center) / self.scale).T, *values[:, width:].T]

    def encode_out_of_fold(
        self, table: Table, missing: list[str], groups: np.ndarray
    ) -> np.ndarray:
        """Return out-of-fold features of training `table`, assigning folds by `groups`."""
        texts, indices = _factorize_texts(table, str(table.find_column_name(self.name)), missing)
        folds = groups[np.unique(indices, return_index=True)[1]] % len(self.coefficients)
        return np.column_stack(self.transform(self._vectorize_texts(texts, folds)[indices]))

    def synthesize_features(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Shuffle each column of `features` independently, so no row reveals a training text."""
        width = len(self.center)
        pooled = [pool_values(feature) for feature in features[:, :width].T]
        return rng.permuted(np.column_stack([*pooled, features[:, width:]]), axis=0)

    def _vectorize_texts(self, texts: pl.Series, folds: np.ndarray | None = None) -> np.ndarray:
        parts, start = [], 0
        for x in self.vectorizer.transform_blocks(texts):
            block = slice(start, start := start + x.shape[0])
            block_folds = None if folds is None else folds[block]
            parts.append(self._project_tfidf(texts[block], x, block_folds))
        return np.concatenate(parts)

    def _project_tfidf(
        self, texts: pl.Series, x: Sparse, folds: np.ndarray | None = None
    ) -> np.ndarray:
        keys, (fold_count, _, width) = hash_texts(texts), self.coefficients.shape
        folds = _assign_folds(keys, self.fold_overrides, fold_count) if folds is None else folds
        scores = np.empty((len(keys), width), np.float32)
        for fold in np.unique(folds):
            scores[folds == fold] = x[np.flatnonzero(folds == fold)] @ self.coefficients[fold]
        codes = [find_indices(self.levels, keys) + 1] * len(self.cardinalities)
        lengths = np.log1p(texts.str.len_chars().to_numpy())
        parts = [scores, lengths, x @ self.svd_components, *codes]
        return np.column_stack(parts).astype(np.float32)

    def measure_drift(
        self, table: Table, name: str, values: np.ndarray, missing: list[str]
    ) -> Iterator[base.DriftStatistic]:
        numbers = self.feature_counts.numbers
        is_missing = values[:, numbers - 1] == 0
        is_unknown = ~values[:, numbers:].any(axis=1) & ~is_missing  # no known term or level
        yield base.DriftStatistic("missing", int(is_missing.sum()))
        yield base.DriftStatistic("unknown", int(is_unknown.sum()))

    def describe_drift(self, statistic: base.DriftStatistic, row_count: int) -> str | None:
        if statistic.drift_type == "missing" and self.missing_fraction:
            return super().describe_drift(statistic, row_count)
        if statistic.count < MIN_UNKNOWN_FRACTION * row_count or not statistic.count:
            return None
        if statistic.drift_type == "missing":
            return f"{format_count(statistic.count, 'missing value')}, and had none in training."
        return f"{format_count(statistic.count, 'text')} with only out-of-vocabulary words."

    def build_effect_grid(self, features: np.ndarray, row_count: int) -> base.EffectGrid:
        return self.build_word_grid([])

    def build_word_grid(self, words: list[str]) -> base.EffectGrid:
        """Return a partial dependence grid: a missing value, then each of `words` as a text."""
        values = self._vectorize_texts(pl.Series(["", *words]))
        return np.array(["(missing)", *words]), values[:, None]

    @classmethod
    def export(cls, graph: Graph, columns: list[Any], x: str, missing: list[str]) -> base.OnnxParts:
        raise InputError(
            "ONNX cannot tokenize and hash text as nnet does for "
            f"{quote_values(c.name for c in columns)}. "
            "Set the type to category in dataset.columns, or list it under dataset.drop, and "
            "train again."
        )


def _factorize_texts(table: Table, name: str, missing: list[str]) -> tuple[pl.Series, np.ndarray]:
    """Return the distinct texts, with "" for a missing value, and each row's index into them."""
    require_polars_threads()
    cells = to_text(table.get_column(name))
    if len(too_long := (cells.str.len_chars() > MAX_TEXT_LENGTH).arg_true()):
        raise InputError(
            f"{table.describe_cell(name, too_long[0])}, which is longer than the limit of "
            f"{MAX_TEXT_LENGTH:,} characters. Shorten the text, or check for an unclosed quote."
        )
    texts = normalize_texts(cells.set(cells.str.strip_chars().is_in(list(missing)), None))
    indices = texts.rank("dense").to_numpy().astype(np.int64) - 1
    return texts.gather(np.unique(indices, return_index=True)[1]), indices


def _compute_mean_targets(targets: TrainingTargets, rows: np.ndarray) -> np.ndarray:
    """Return each distinct text's mean target, randomly projected if there are many classes."""
    y = targets.values
    if targets.class_count:
        if targets.class_count <= MAX_SCORES:
            codes = np.eye(targets.class_count)[:, int(targets.class_count == 2) :]
        else:
            codes = np.random.default_rng(0).choice([-1.0, 1.0], (targets.class_count, MAX_SCORES))
        y = codes[y[:, 0].astype(np.int64)]
    else:  # winsorize, so that no outlier dominates
        y = y[:, :MAX_SCORES]
        y = y.clip(*np.quantile(y, [0.001, 0.999], axis=0))
        y = y / (y.std(axis=0) + 1e-300)
    totals = np.column_stack([np.bincount(rows, targets.weights * y_column) for y_column in y.T])
    return totals / np.bincount(rows, targets.weights)[:, None]


def _select_levels(keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    level_count = min(np.count_nonzero(counts >= MIN_ROW_COUNT), MAX_LEVELS)
    frequent = np.argsort(-counts, kind="stable")[:level_count]
    duplicate_count = counts[frequent[1:]].sum()  # skip the mode, which may be the missing value
    is_categorical = duplicate_count > MIN_DUPLICATE_FRACTION * counts.sum()
    return np.unique(keys[frequent]) if is_categorical else keys[:0]


def _assign_folds(keys: np.ndarray, overrides: np.ndarray, fold_count: int) -> np.ndarray:
    folds, indices = keys % fold_count, find_indices(overrides[0], keys)
    folds[indices >= 0] = overrides[1, indices[indices >= 0]]
    return folds
