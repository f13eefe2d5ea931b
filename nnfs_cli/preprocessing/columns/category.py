"""Categorical columns."""

import dataclasses
import functools
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from nnfs_cli.data.cells import LOW_CARDINALITY, Cells
from nnfs_cli.data.parsing import normalization
from nnfs_cli.data.parsing.normalization import LabelVocabulary, clean_text, factorize_cells
from nnfs_cli.data.settings import Scaling
from nnfs_cli.data.table import Table
from nnfs_cli.preprocessing.columns import base
from nnfs_cli.preprocessing.text.terms import UNSPACED_SCRIPTS
from nnfs_cli.utils.disclosure import MIN_ROW_COUNT
from nnfs_cli.utils.errors import format_count, quote_values, warn
from nnfs_cli.utils.onnx_graph import Graph

MAX_ONE_HOT = 8
HIGH_CARDINALITY, MAX_LEVELS, MAX_CODES = 200, 10_000, 30_000
MAX_GRID_LEVELS = 12
_SAMPLE_ROWS = 1000
MIN_TEXT_CARDINALITY, MIN_MULTIWORD_FRACTION = 100, 0.4  # among the sample's distinct values
_MULTIWORD_PATTERN = (
    rf"(?s)\b\p{{L}}[\p{{L}}\p{{M}}]+\b.*\s.*\b\p{{L}}[\p{{L}}\p{{M}}]+\b|[{UNSPACED_SCRIPTS}]{{4}}"
)
MOSTLY_NUMBERS = "words among numbers"
_is_padded = re.compile(normalization.PADDED_PATTERN).match


@dataclasses.dataclass(kw_only=True)
class CategoryColumn(base.Column):
    """A categorical column. Level i has code i + 1, and an unknown level has code 0.

    Up to `MAX_ONE_HOT` levels are one-hot encoded.
    """

    type_name = "category"
    onnx_input = object, "text, spelled as in training; empty if missing"

    levels: list[str]
    """The category levels. The level "" represents a missing value."""
    infrequent_levels: list[str] = dataclasses.field(default_factory=list)
    """Levels beyond the `MAX_LEVELS` most frequent. Their codes follow those of `levels`, so that
    target encoding distinguishes them, while an embedding treats them all as unknown."""
    spellings: list[str] = dataclasses.field(default_factory=list)
    """Unnormalized forms of the levels in training, since ONNX can only match strings exactly."""

    @classmethod
    def detect_type(cls, cells: Cells) -> str | None:
        if cells.is_stored_as_categories:
            return "stored as categories"
        if has_padded_codes(cells):
            return "codes with leading zeros"
        if 0 < len(cells.non_numeric_cells) < len(cells.non_missing_cells) / 2:
            return MOSTLY_NUMBERS
        return "words" if cells.sample else None

    @classmethod
    def fit(cls, cells: Cells, scaling: Scaling) -> base.FittedColumn:
        train_texts = normalization.to_text(cells.series.gather(cells.train))
        raw_counts = train_texts.alias("value").value_counts()
        if not cells.declared_type:
            _reject_ids_and_text(raw_counts.sort("value"), cells.is_stored_as_categories)
        words, indices, canonical, counts = cells.count_labels()
        if (cardinality := len(counts)) == 1:
            raise base.ColumnTypeMismatch("constant", "one value in all training rows")

        # Infrequent levels share the unknown code, so the model does not disclose them.
        by_count = sorted(counts, key=lambda word: (-counts[word], word))
        frequent = [word for word in by_count if counts[word] >= MIN_ROW_COUNT]
        levels, overflow = sorted(frequent[:MAX_LEVELS]), frequent[MAX_LEVELS:MAX_CODES]
        if not levels:
            raise base.ColumnTypeMismatch("id", f"no value occurs in {MIN_ROW_COUNT} training rows")
        kept = {*levels, *overflow}
        variants = sorted(word for word in canonical.keys() - kept if canonical[word] in kept)
        raw_variants = sorted(
            raw
            for raw in raw_counts["value"].drop_nulls()
            if (word := clean_text(raw)) != raw
            and canonical["" if word in cells.missing else word] in kept
        )
        column = cls(name=cells.name, levels=levels, infrequent_levels=overflow)
        column.spellings = variants + raw_variants
        if "" in levels:
            column.missing_fraction = counts[""] / len(cells.train)
        encoding = "one-hot" if column.is_one_hot else "embedded"
        details = f"; {format_count(len(levels), 'level')}, {encoding}"
        if pooled := cardinality - len(levels):
            details += f"; {format_count(pooled, 'rare value')} pooled"
        if variants:
            details += f"; {format_count(len(variants), 'other spelling')} merged"
        return base.FittedColumn(column, column.look_up_codes(words)[indices], details)

    @property
    def is_one_hot(self) -> bool:
        return len(self.levels) <= MAX_ONE_HOT

    @property
    def feature_counts(self) -> base.FeatureCounts:
        if self.is_one_hot:
            return base.FeatureCounts(flags=len(self.levels))
        return base.FeatureCounts(codes=1)

    @property
    def cardinalities(self) -> list[int]:
        return [] if self.is_one_hot else [len(self.levels) + 1]

    @functools.cached_property
    def _vocabulary(self) -> LabelVocabulary:
        return LabelVocabulary(self.levels + self.infrequent_levels)

    def look_up_codes(self, words: list[str]) -> np.ndarray:
        indices = map(self._vocabulary.find_index, words)
        return np.array([0 if index is None else index + 1 for index in indices], np.int16)

    def parse_cells(self, table: Table, name: str, missing: list[str]) -> np.ndarray:
        words, indices = factorize_cells(table.get_column(name), missing)
        return self.look_up_codes(words)[indices]

    def transform(self, values: np.ndarray) -> list[np.ndarray]:
        if self.is_one_hot:
            return [values == code for code in range(1, len(self.levels) + 1)]
        return [values]

    def measure_drift(
        self, table: Table, name: str, values: np.ndarray, missing: list[str]
    ) -> Iterator[base.DriftStatistic]:
        if len(rows := np.flatnonzero(values == 0)):
            words, _ = factorize_cells(table.get_column(name).gather(rows), ())
            yield base.DriftStatistic("unknown", len(rows), [word or "(missing)" for word in words])
        if self.missing_fraction and (count := int(np.count_nonzero(values == 1))):
            yield base.DriftStatistic("missing", count)  # "" sorts first, so its code is 1

    def describe_drift(self, statistic: base.DriftStatistic, row_count: int) -> str | None:
        if statistic.drift_type != "unknown":
            return super().describe_drift(statistic, row_count)
        return (
            f"{format_count(statistic.count, 'row')} with a value that was absent or rare in "
            f"training, such as {quote_values(statistic.examples)}. Each is encoded as unknown."
        )

    def build_effect_grid(self, features: np.ndarray, row_count: int) -> base.EffectGrid:
        cells = features[:, self.feature_indices]
        if self.is_one_hot:
            counts = cells.sum(axis=0)
        else:
            counts = np.bincount(cells[:, 0].astype(np.int64), minlength=len(self.levels) + 1)
            counts = counts[1 : len(self.levels) + 1]
        indices = np.sort(np.argsort(-counts, kind="stable")[:MAX_GRID_LEVELS])
        return np.array([self.levels[i] or "(missing)" for i in indices]), indices[:, None] + 1

    @classmethod
    def export(cls, graph: Graph, columns: list[Any], x: str, missing: list[str]) -> base.OnnxParts:
        for index, column in enumerate(columns):
            words = column.levels + column.infrequent_levels + column._list_alternative_spellings()
            words = list(dict.fromkeys([*words, *missing]))
            cleaned = ["" if word in missing else word for word in map(clean_text, words)]
            codes = column.look_up_codes(cleaned).tolist()
            table = {"keys_strings": words, "values_int64s": codes, "default_int64": 0}
            cells = graph.slice_columns(x, index, index + 1)
            code = graph("LabelEncoder", cells, domain="ai.onnx.ml", **table)
            if column.is_one_hot:
                code = graph("Equal", code, np.arange(len(column.levels)) + 1)
            yield code, column.feature_indices

    def sample_onnx_input(
        self, rng: np.random.Generator, row_count: int, missing: list[str]
    ) -> np.ndarray:
        """Return random inputs, of which up to half are distinct alternative spellings."""
        spellings = self._list_alternative_spellings()[: row_count // 2]
        words = [*self.levels, *self.infrequent_levels, *missing, "", "not seen in training"]
        sampled = rng.choice(np.array(words, object), row_count - len(spellings))
        return rng.permutation(np.array([*spellings, *sampled], object))

    def _list_alternative_spellings(self) -> list[str]:
        """Return `spellings`, then each level in NFD and with no-break spaces.

        Older models stored no raw spellings, and these variants are the most common.
        """
        variants = [
            variant
            for level in self.levels
            for variant in (unicodedata.normalize("NFD", level), level.replace(" ", "\xa0"))
            if variant != level
        ]
        return self.spellings + variants


def warn_non_numeric_cells(columns: Iterable[Cells]) -> None:
    """Warn once for all `columns` that are categorical because of a few non-numeric cells."""
    inferred = (cells for cells in columns if not cells.declared_type)
    affected = (cells for cells in inferred if CategoryColumn.detect_type(cells) == MOSTLY_NUMBERS)
    if first := next(affected, None):
        others = quote_values((cells.name for cells in affected), 10)
        explanation = (
            "among cells that are mostly numbers, so the column is not parsed as numeric."
            f"{f' The same applies to {others}.' if others else ''} If the words mark missing "
            "values, list them under dataset.missing."
        )
        warn(
            "non_numeric_cells",
            f"{first.describe_first_non_numeric_cell()}, {explanation}",
            redacted=f"Column {quote_values([first.name])} has words {explanation}",
        )


def has_padded_codes(cells: Cells) -> bool:
    values = cells.non_missing_cells
    max_cardinality = max(LOW_CARDINALITY, len(values) / 2)
    return any(map(_is_padded, values)) and len(set(values)) <= max_cardinality


def _reject_ids_and_text(value_counts: pl.DataFrame, is_stored_as_categories: bool) -> None:
    """Raise `ColumnTypeMismatch` if `value_counts`, sorted by value, indicates ids or text."""
    ends = np.cumsum(value_counts["count"].to_numpy(), dtype=np.int64)
    row_count = int(ends[-1])
    sample_size = math.ceil(row_count / (row_count // _SAMPLE_ROWS + 1))
    ranks = np.random.default_rng(0).choice(row_count, sample_size, replace=False)
    sample = value_counts["value"].gather(ends.searchsorted(ranks, "right")).drop_nulls()
    distinct = sample.unique()
    multiword_count = distinct.str.contains(_MULTIWORD_PATTERN).sum()
    is_multiword = multiword_count > MIN_MULTIWORD_FRACTION * len(distinct)
    if is_multiword and len(distinct) >= MIN_TEXT_CARDINALITY and not is_stored_as_categories:
        raise base.ColumnTypeMismatch(
            "text",
            f"high cardinality, with {multiword_count:,} of {len(distinct):,} distinct sampled "
            "values multi-word",
        )
    if len(distinct) <= max(MAX_ONE_HOT, len(sample) / 2):
        return
    counts = value_counts.drop_nulls()["count"].to_numpy()
    if (unique := np.count_nonzero(counts == 1) / counts.sum()) > 0.5:
        column_type = "text" if is_multiword else "id"
        raise base.ColumnTypeMismatch(column_type, f"{unique:.0%} of its cells are unique")
