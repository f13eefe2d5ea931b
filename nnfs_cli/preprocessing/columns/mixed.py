"""Columns of numbers mixed with words: >20, V57, 23 kmpl, 4.0 out of 5 stars."""

import collections
import dataclasses
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from nnfs_cli.data.cells import LOW_CARDINALITY, Cells
from nnfs_cli.data.parsing.normalization import (
    find_positions,
    is_text,
    normalize_distinct_texts,
    to_text,
)
from nnfs_cli.data.parsing.numbers import AmbiguousDecimalError, parse_numbers
from nnfs_cli.data.parsing.units import CURRENCY, NumberStyle
from nnfs_cli.data.settings import Scaling
from nnfs_cli.data.table import Table
from nnfs_cli.preprocessing.columns import base, numeric
from nnfs_cli.preprocessing.columns.category import has_padded_codes
from nnfs_cli.preprocessing.columns.number import has_identifier_name
from nnfs_cli.utils.disclosure import MIN_ROW_COUNT
from nnfs_cli.utils.errors import InputError, format_count, quote_values, warn
from nnfs_cli.utils.onnx_graph import Graph

MAX_TEMPLATES = 16
_GROUPED = (  # 1,234.5, India's 1,23,456, and 1.234,5
    r"[1-9][0-9]{0,2}(?:(?:,[0-9]{2})*(?:[, ][0-9]{3})+(?:\.[0-9]+)?|(?:[. ][0-9]{3})+,[0-9]+)\b"
)
_UNGROUPED = r"(?:[0-9]+(?:[.,][0-9]+)?|\B\.[0-9]+)(?:[eE][-+]?[0-9]+\b)?"
_NUMBER = rf"(?:\B[-+])?(?:{_GROUPED}|{_UNGROUPED})"
_NUMBER_REGEX = re.compile(_NUMBER)
# A word before the number, as in Store 12, implies a category.
_is_quantity = re.compile(rf"[<>≤≥=~≈ ]*{CURRENCY}? ?[-+]?\.?[0-9]").match


@dataclasses.dataclass(kw_only=True)
class MixedColumn(numeric.NumericColumnBase):
    """A column of numbers with words, parsed as (first number, index in `templates`) pairs."""

    type_name = "mixed"
    onnx_input = object, "text"

    style: NumberStyle
    templates: list[str]
    """Lower-case cells with # replacing the number, most frequent first. Each has an indicator."""

    @classmethod
    def detect_type(cls, cells: Cells) -> str | None:
        if not is_text(cells.series) or has_padded_codes(cells) or has_identifier_name(cells):
            return None
        quantities = list(filter(_is_quantity, cells.non_missing_cells))
        templates = collections.Counter(_NUMBER_REGEX.sub("#", cell, 1) for cell in quantities)
        # Labels such as 1st phase or 18-25 have about one number per template.
        has_many_numbers = len(set(quantities)) > max(LOW_CARDINALITY, 2 * len(templates))
        if len(quantities) < len(cells.non_missing_cells) / 2 or not has_many_numbers:
            return None
        frequent_count = sum(n for _, n in templates.most_common(MAX_TEMPLATES // 2) if n > 1)
        return "mixed numeric and text values" if frequent_count >= 0.9 * len(quantities) else None

    @classmethod
    def fit(cls, cells: Cells, scaling: Scaling) -> base.FittedColumn:
        numbers, templates = _split_cells(cells.table, cells.name, cells.missing)
        values, style = _infer_numbers(dataclasses.replace(cells, table=numbers))
        counts = templates.gather(cells.train).drop_nulls().alias("template").value_counts()
        counts = counts.filter(counts["count"] >= MIN_ROW_COUNT)
        counts = counts.sort("count", "template", descending=[True, False])
        frequent = counts["template"][:MAX_TEMPLATES].to_list()
        try:
            observed = numeric.get_observed_values(cells, values)
        except base.ColumnTypeMismatch:
            raise base.ColumnTypeMismatch(
                "category", "text whose numeric part is constant or mostly missing"
            ) from None
        column, _, details = cls.from_values(
            cells, values, observed, scaling, style=style, templates=frequent
        )
        if any(template != "#" for template in frequent):
            details = f"; reads number and words{details}"
        return base.FittedColumn(column, _stack_values(values, templates, frequent), details)

    @property
    def feature_counts(self) -> base.FeatureCounts:
        return base.FeatureCounts(numbers=1, flags=len(self.templates) + self.has_missing_flag)

    def parse_cells(self, table: Table, name: str, missing: list[str]) -> np.ndarray:
        numbers, templates = _split_cells(table, name, missing)
        values = parse_numbers(numbers, name, self.style, missing)
        return _stack_values(values, templates, self.templates)

    def transform(self, values: np.ndarray) -> list[np.ndarray]:
        scaled, *missing_flags = super().transform(values[:, 0])
        template_flags = [values[:, 1] == index for index in range(len(self.templates))]
        return [scaled, *template_flags, *missing_flags]

    def measure_drift(
        self, table: Table, name: str, values: np.ndarray, missing: list[str]
    ) -> Iterator[base.DriftStatistic]:
        yield from super().measure_drift(table, name, values[:, 0], missing)
        unknown = np.flatnonzero(values[:, 1] == len(self.templates))
        yield from numeric.count_drift_rows("unknown", table, name, unknown)

    def describe_drift(self, statistic: base.DriftStatistic, row_count: int) -> str | None:
        if statistic.drift_type != "unknown":
            return super().describe_drift(statistic, row_count)
        return (
            f"{format_count(statistic.count, 'cell')} with words that were absent or rare in "
            f"training, such as {statistic.examples[0]}. Only their numbers are used."
        )

    def build_effect_grid(self, features: np.ndarray, row_count: int) -> base.EffectGrid:
        """Return a grid that varies the number in the most frequent template that contains #."""
        points, _ = super().build_effect_grid(features, row_count)
        index = next((i for i, template in enumerate(self.templates) if "#" in template), np.nan)
        return points, np.column_stack([points, np.full(len(points), index)])[:, None]

    @classmethod
    def export(cls, graph: Graph, columns: list[Any], x: str, missing: list[str]) -> base.OnnxParts:
        names = quote_values(column.name for column in columns)
        raise InputError(
            f"ONNX cannot extract a number from text, as required for {names}. "
            "Split the number and the word into two columns, or set the type to category in "
            "dataset.columns, and train again."
        )


def _infer_numbers(cells: Cells) -> tuple[np.ndarray, NumberStyle]:
    """Parse `cells`. An ambiguous comma, as in "1,234 reviews", is a thousands separator."""
    try:
        return cells.numbers
    except AmbiguousDecimalError as error:
        if not cells.series.str.contains(",").any():
            raise
        warn(
            "ambiguous_comma",
            f"{error} By default, the comma is read as a thousands separator.",
            redacted=f"Column {quote_values([cells.name])} has an ambiguous comma, which is read "
            'as a thousands separator. If it is a decimal mark, set dataset.decimal to ",".',
        )
        return dataclasses.replace(cells, decimal=".").numbers


def _split_cells(table: Table, name: str, missing: list[str]) -> tuple[Table, pl.Series]:
    """Return `table` with only the numbers left in column `name`, and each cell's template."""
    cells = to_text(table.get_column(name))
    distinct, text = normalize_distinct_texts(cells, missing)
    text = text.str.replace("\u2212", "-")
    templates = text.str.replace(_NUMBER, "#").str.to_lowercase()
    templates = templates.str.replace_all(r"\s+", " ").str.replace(" ?# ?", "#")
    numbers, templates = (
        cells.replace_strict(distinct, part, default=None, return_dtype=pl.String)
        for part in (text.str.extract(_NUMBER, 0), templates)
    )
    return table.replace_column(numbers), templates


def _stack_values(numbers: np.ndarray, templates: pl.Series, vocabulary: list[str]) -> np.ndarray:
    """Return (number, template index) rows. The index is NaN for a missing value.

    A template that is not in `vocabulary` has the index `len(vocabulary)`.
    """
    indices = find_positions(templates, pl.Series(vocabulary, dtype=pl.String))
    return np.column_stack([numbers, np.where(templates.is_null(), np.nan, indices)])
