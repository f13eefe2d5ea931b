"""Infer a column's type and fit it to the training rows, or return the reason for exclusion."""

import dataclasses

from nnfs_cli.data.cells import Cells
from nnfs_cli.data.parsing.normalization import NESTED_TEXT
from nnfs_cli.data.settings import Scaling
from nnfs_cli.data.table import FILE, IMAGE, has_scalar_dtype
from nnfs_cli.preprocessing.columns import COLUMN_TYPES
from nnfs_cli.preprocessing.columns.base import ColumnTypeMismatch, FittedColumn
from nnfs_cli.preprocessing.columns.image import ImageColumn, describe_shape


@dataclasses.dataclass
class ColumnSummary:
    """A column's inferred type and the reason. A type not in `COLUMN_TYPES` may be excluded."""

    name: str
    column_type: str
    reason: str

    @property
    def display_type(self) -> str:
        return "image" if self.column_type == ImageColumn.type_name else self.column_type


def infer_column_type(cells: Cells) -> ColumnSummary:
    is_nested_text = cells.series.dtype == NESTED_TEXT and not cells.declared_type
    if is_nested_text or not has_scalar_dtype(cells.series):
        return ColumnSummary(cells.name, "nested", "its cells contain lists or binary data")
    if cells.declared_type:
        return ColumnSummary(cells.name, cells.declared_type, "set in dataset.columns")
    for type_name, column_class in COLUMN_TYPES.items():
        if reason := column_class.detect_type(cells):
            return ColumnSummary(cells.name, type_name, reason)
    return ColumnSummary(cells.name, "empty", "no values in the training rows")


def fit_column(cells: Cells, scaling: Scaling) -> tuple[ColumnSummary, FittedColumn | None]:
    if cells.table.has_images:
        return _fit_image_column(cells, scaling)
    summary = infer_column_type(cells)
    while summary.column_type in COLUMN_TYPES:
        try:
            fitted = COLUMN_TYPES[summary.column_type].fit(cells, scaling)
            summary.reason += fitted.details
            return summary, fitted
        except ColumnTypeMismatch as mismatch:
            summary = ColumnSummary(summary.name, mismatch.column_type, mismatch.reason)
    return summary, None


def _fit_image_column(cells: Cells, scaling: Scaling) -> tuple[ColumnSummary, FittedColumn | None]:
    if cells.name != IMAGE:
        reason = "the source file of each image" if cells.name == FILE else "only pixels are inputs"
        return ColumnSummary(cells.name, "unused", reason), None
    fitted = ImageColumn.fit(cells, scaling)
    reason = describe_shape(fitted.values.shape[1:])
    return ColumnSummary(cells.name, ImageColumn.type_name, reason), fitted
