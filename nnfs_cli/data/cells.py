"""A column of the training table, as the input to type inference and fitting."""

import dataclasses
import functools
import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import polars as pl

from nnfs_cli.data.parsing import normalization
from nnfs_cli.data.parsing.normalization import factorize_cells, is_missing_marker, is_text, to_text
from nnfs_cli.data.parsing.numbers import infer_number_style
from nnfs_cli.data.parsing.timeline import DateStyle, Timestamps, read_dates
from nnfs_cli.data.parsing.units import MAGNITUDES, NumberStyle, parse_unit
from nnfs_cli.data.sampling import subsample_by_stride
from nnfs_cli.data.table import Table

IDENTIFIER_NAME = re.compile(r"(?i:(^|[ _.-])(id|zip|(zip|post|postal)[ _.-]?code)$)|[a-z](Id|ID)$")
SAMPLE_ROWS = 500
LOW_CARDINALITY = 10  # numbers with at most this many distinct values may be labels


class TrainingTargets(NamedTuple):
    """The targets for a supervised column type. Each array has one entry per training row."""

    values: np.ndarray  # class indices, or one column per target
    class_count: int  # 0 for target columns
    weights: np.ndarray
    groups: np.ndarray | None  # integer ids; the rows of a group share a cross-fitting fold

    def to_rates(self, exposures: np.ndarray) -> "TrainingTargets":
        """Divide the values by `exposures`, and weight each row by its exposure."""
        rates = self.values / exposures[:, None]
        return self._replace(values=rates, weights=self.weights * exposures)


@dataclasses.dataclass
class Cells:
    table: Table
    name: str
    train: np.ndarray
    declared_type: str | None  # from dataset.columns; the following fields are dataset settings too
    missing: list[str]
    decimal: str | None
    day_first: bool | None
    keep_outliers: bool
    is_exact: bool
    dropped: list[str]
    targets: TrainingTargets | None = None

    @property
    def series(self) -> pl.Series:
        return self.table.get_column(self.name)

    @property
    def is_stored_as_categories(self) -> bool:
        return isinstance(self.series.dtype, pl.Categorical | pl.Enum) and not is_text(self.series)

    @functools.cached_property
    def sample(self) -> list[str]:
        """Non-empty training cells. The selection does not depend on the row order."""
        indices = subsample_by_stride(np.arange(len(self.train)), SAMPLE_ROWS)
        # Order the rows by cell hash. Sorting keys of (hash, row index) is faster than argsort.
        bit_count = len(self.series).bit_length()
        hashes = self.series.hash().to_numpy()[self.train]
        keys = np.sort(hashes << bit_count | self.train.astype(np.uint64))
        selected = self.series.gather(keys[indices] % (1 << bit_count))
        sample = self._clean_sample(to_text(selected.sort()))
        value_count = sum(not is_missing_marker(cell) for cell in sample)
        if len(indices) < len(self.train) and value_count < LOW_CARDINALITY:
            distinct = to_text(self.series.gather(self.train)).unique().sort()
            sample += self._clean_sample(distinct.head(SAMPLE_ROWS))
        return sample

    @functools.cached_property
    def non_missing_cells(self) -> list[str]:
        """`sample` without missing-value markers such as NA."""
        return [cell for cell in self.sample if not is_missing_marker(cell)]

    @functools.cached_property
    def non_numeric_cells(self) -> list[str]:
        """The `non_missing_cells` that are not numbers, or whose unit is not the most frequent."""
        cells = self.non_missing_cells
        if not pl.Series(cells, dtype=pl.String).cast(pl.Float64, strict=False).has_nulls():
            return []
        units = {cell: parse_unit(cell) for cell in set(cells)}
        unit_counts = Counter(units[cell] for cell in cells if units[cell] is not None)
        main_unit = unit_counts.most_common(1)[0][0] if unit_counts else ""
        if main_unit and len(set(cells)) == 1:
            return cells
        accepted = {"", main_unit}
        has_thousands = unit_counts.keys() & {"k", "K"}
        may_be_labels = len(units) <= LOW_CARDINALITY and not has_thousands  # such as 1, 2, 2B
        if unit_counts.keys() <= {"", *MAGNITUDES} and not may_be_labels:
            accepted |= MAGNITUDES.keys()
        return [cell for cell in cells if units[cell] not in accepted]

    @functools.cached_property
    def numbers(self) -> tuple[np.ndarray, NumberStyle]:
        """The float64 value of every row, and the inferred number style."""
        return infer_number_style(self.table, self.name, self.missing, self.decimal, self.dropped)

    @functools.cached_property
    def dates(self) -> Timestamps:
        """The Unix timestamp of every row, and the inferred date style."""
        style = DateStyle(self.day_first)
        return read_dates(self.table, self.name, style, self.missing, self.train)

    def describe_first_non_numeric_cell(self) -> str:
        """Return `Table.describe_cell` for the first row whose cell is in `non_numeric_cells`."""
        texts, codes = factorize_cells(self.series, self.missing)
        non_numeric = set(self.non_numeric_cells)
        is_match = np.array([text in non_numeric for text in texts])
        return self.table.describe_cell(self.name, int(is_match[codes].argmax()))

    def count_labels(self) -> tuple[list[str], np.ndarray, dict[str, str], Counter[str]]:
        """Return (labels, label index per row, canonical spellings, training label counts)."""
        labels, codes = factorize_cells(self.series, self.missing)
        code_counts = np.bincount(codes[self.train])
        observed = {labels[i]: int(code_counts[i]) for i in np.flatnonzero(code_counts)}
        identity = {label: label for label in observed}
        canonical = identity if self.is_exact else normalization.find_canonical_spellings(observed)
        counts = Counter[str]()
        for label, count in observed.items():
            counts[canonical[label]] += count
        return labels, codes, canonical, counts

    def _clean_sample(self, cells: pl.Series) -> list[str]:
        texts = (normalization.clean_text(cell) for cell in cells.to_list() if cell)
        return [text for text in texts if text and text not in self.missing]
