"""One class for each type of column."""

from nnfs_cli.preprocessing.columns.base import Column
from nnfs_cli.preprocessing.columns.boolean import BooleanColumn
from nnfs_cli.preprocessing.columns.category import CategoryColumn
from nnfs_cli.preprocessing.columns.mixed import MixedColumn
from nnfs_cli.preprocessing.columns.number import NumberColumn
from nnfs_cli.preprocessing.columns.temporal import DateColumn, DurationColumn
from nnfs_cli.preprocessing.columns.text import TextColumn

# Type inference calls `detect_type` in this order.
COLUMN_TYPES: dict[str, type[Column]] = {
    "boolean": BooleanColumn,
    "duration": DurationColumn,
    "date": DateColumn,
    "number": NumberColumn,
    "mixed": MixedColumn,
    "category": CategoryColumn,
    "text": TextColumn,
}
