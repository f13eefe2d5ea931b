"""The fitted encoder, which transforms a table or a record to a feature matrix."""

import dataclasses
import functools
import hashlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, TypeVar

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

from nnfs_cli.data.io.frames import extract_single_row, to_series, to_table
from nnfs_cli.data.limits import check_memory
from nnfs_cli.data.table import Table
from nnfs_cli.nn.shapes import Block, Shape
from nnfs_cli.preprocessing.columns.base import Column
from nnfs_cli.preprocessing.columns.exposure import Exposure
from nnfs_cli.preprocessing.columns.number import NumberBatch
from nnfs_cli.preprocessing.columns.numeric import NumericColumnBase
from nnfs_cli.preprocessing.drift import DriftCollector, DriftStatistics, report_drift
from nnfs_cli.preprocessing.schema import TableSchema
from nnfs_cli.preprocessing.tasks.base import Task
from nnfs_cli.utils.errors import CellError, InputError, format_count
from nnfs_cli.utils.onnx_graph import Graph

_BLOCK_ROWS, _BLOCK_CELLS = 8192, 2**20
_MIN_THREADED_ROWS = 50_000
_CELL_CACHE_SIZE, _MAX_CACHED_LENGTH, _MAX_CACHED_FEATURES = 50_000, 80, 16

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclasses.dataclass
class Encoder(ABC):
    """The fitted transformation from input data to a feature matrix, for one type of input.

    It has no state between calls, so a large input can be transformed in chunks.
    """

    supports_column_inspection: ClassVar[bool]
    """Whether statistics per input column are meaningful: attributions, importances, leakage."""
    accepts_records: ClassVar[bool]
    """Whether one row can be given as a mapping from column name to value, as in JSON."""
    identifier_columns: ClassVar[tuple[str, ...]] = ()
    """Columns that identify a row, and are copied to its predictions."""

    columns: list[Column]
    task: Task
    source_names: list[str]
    """All column names of the training table, in order. They apply to a table with no header."""
    missing: list[str]
    weight_name: str | None
    captions: list[list[str]]
    """One item per caption row under the training table's header. Training stores empty items,
    because the row may be a real record. Only older stored models contain the cells."""

    def __post_init__(self) -> None:
        """Initialize the attributes that subclasses derive from `columns`."""
        self.shape = Shape(())  # the network's input shape
        self.exposure: Exposure | None = None

    @property
    def offset_index(self) -> int | None:
        """The index of the exposure's offset in the feature matrix, after the network inputs."""
        return self.exposure.feature_indices[0] if self.exposure else None

    @abstractmethod
    def transform(
        self,
        data: Any,
        dtype: DTypeLike = np.float32,
        is_new: bool = True,
        drift: DriftCollector | None = None,
    ) -> np.ndarray:
        """Return the feature matrix of `data`. If `is_new`, report drift from the training data."""

    @abstractmethod
    def assemble_features(self, values: Sequence[np.ndarray], dtype: DTypeLike) -> np.ndarray:
        """Return the feature matrix, given the result of `Column.parse_cells` for each column."""

    @abstractmethod
    def export(self, graph: Graph, inputs: dict[str, str]) -> str:
        """Add `transform` to `graph` as ONNX operators. `inputs` has a tensor name per column."""

    @abstractmethod
    def describe_inputs(self) -> str:
        """Return a phrase for reports, such as "12 columns"."""

    @abstractmethod
    def compute_baseline_features(self, features: np.ndarray) -> np.ndarray:
        """Convert rows of the feature matrix to float64 inputs of the linear baseline."""

    @property
    def baseline_shape(self) -> Shape:
        """The shape of one row of `compute_baseline_features`."""
        return self.shape

    def get_pixel_scale(self) -> int | None:
        """Return the pixel scale inferred in training for image arrays, or None."""
        return None

    def join_columns(self, values: dict[str, np.ndarray]) -> Any:
        """Convert `values`, a mapping from column name to array, to an input for `transform`."""
        return values

    def apply_header(self, table: Table) -> Table:
        """Return `table` with the column names of the training data."""
        return table

    def check_column_inspection(self) -> None:
        """Raise InputError unless `supports_column_inspection`."""
        return None


class TableEncoder(Encoder):
    """The encoder of tables. `shape` has up to three blocks: numbers, flags and category codes.

    The blocks are the network's inputs. An exposure adds one last column to the feature matrix.
    """

    supports_column_inspection = True
    accepts_records = True

    def __post_init__(self) -> None:
        counts = [column.feature_counts for column in self.columns]
        numbers, flags, codes = map(sum, zip(*counts, strict=True))
        levels = tuple(count for column in self.columns for count in column.cardinalities)
        blocks = (
            Block("numbers", (numbers,)),
            Block("flags", (flags,)),
            Block("codes", (codes,), levels),
        )
        self.shape = Shape(tuple(block for block in blocks if block.size))
        counters = [itertools.count(start) for start in (0, numbers, numbers + flags)]
        for column in self.columns:
            column.feature_indices = [
                next(counter)
                for counter, count in zip(counters, column.feature_counts, strict=True)
                for _ in range(count)
            ]
        self.exposure = next((c for c in self.columns if isinstance(c, Exposure)), None)
        if self.exposure:
            self.exposure.feature_indices = [self.shape.size]
        self.schema = TableSchema(
            self.columns, self.missing, self.source_names, self.task.columns, self.weight_name
        )
        self._cell_cache: dict[tuple[int, str], tuple[list[float], DriftStatistics]] = {}

    def transform(
        self,
        data: Any,
        dtype: DTypeLike = np.float32,
        is_new: bool = True,
        drift: DriftCollector | None = None,
    ) -> np.ndarray:
        """Match the columns of `data` by name, and parse them with the training schema."""
        try:
            if row := extract_single_row(data):
                source, (matrix, statistics) = Table.name, self._encode_row(*row, dtype)
            else:
                table = self.apply_header(to_table(data))
                source, (matrix, statistics) = table.name, self._encode_table(table, dtype, is_new)
        except CellError as error:
            raise InputError(error.problem) from None
        if is_new:
            report_drift(drift, source, len(matrix), statistics)
        return matrix

    def _encode_table(
        self, table: Table, dtype: DTypeLike, measures_drift: bool
    ) -> tuple[np.ndarray, DriftStatistics]:
        header = table.frame.columns
        names = [header[index] for index in self.schema.find_column_indices(header, table.name)]

        def parse_column(pair: tuple[Column, str]) -> tuple[np.ndarray, DriftStatistics]:
            return self._parse_column(pair[0], table, pair[1], measures_drift)

        parsed = map_items_parallel(len(table), parse_column, zip(self.columns, names, strict=True))
        statistics = [item for _, column_statistics in parsed for item in column_statistics]
        return self.assemble_features([values for values, _ in parsed], dtype), statistics

    def _parse_column(
        self, column: Column, table: Table, name: str, measures_drift: bool = True
    ) -> tuple[np.ndarray, DriftStatistics]:
        values = self.schema.parse_column(column, table, name)
        stats = column.measure_drift(table, name, values, self.missing) if measures_drift else ()
        return values, [(column, statistic) for statistic in stats]

    @functools.cached_property
    def _number_batch(self) -> NumberBatch:
        return NumberBatch(self.columns, self.missing)

    def _encode_row(
        self, header: Sequence[str], cells: Sequence[Any], dtype: DTypeLike
    ) -> tuple[np.ndarray, DriftStatistics]:
        """Encode one row in few NumPy calls, since per-call overhead dominates its latency."""
        cells = [cells[index] for index in self.schema.find_column_indices(header, Table.name)]
        row = np.zeros(self.shape.size + bool(self.exposure), dtype)
        indices, features, statistics = list[int](), list[float](), DriftStatistics()
        for index in self._number_batch.encode_row(row, cells):
            cell_features, cell_statistics = self._encode_cell(index, cells[index])
            indices += self.columns[index].feature_indices
            features += cell_features
            statistics += cell_statistics
        row[indices] = features
        return row[None], statistics

    def _encode_cell(self, index: int, cell: Any) -> tuple[list[float], DriftStatistics]:
        """Encode `cell` as a single-cell table. The result is deterministic, so it is memoized."""
        if (result := self._cell_cache.get(key := (index, repr(cell)))) is None:
            column = self.columns[index]
            table = Table(to_series(column.name, [cell]).to_frame())
            values, statistics = self._parse_column(column, table, column.name)
            result = [float(feature.item()) for feature in column.transform(values)], statistics
            if len(self._cell_cache) >= _CELL_CACHE_SIZE:
                self._cell_cache.clear()
            if len(key[1]) <= _MAX_CACHED_LENGTH and len(result[0]) <= _MAX_CACHED_FEATURES:
                self._cell_cache[key] = result
        return result

    def assemble_features(self, values: Sequence[np.ndarray], dtype: DTypeLike) -> np.ndarray:
        row_count, width = len(values[0]), self.shape.size + bool(self.exposure)
        size = row_count * width * np.dtype(dtype).itemsize
        check_memory(f"A matrix of {row_count:,} rows and {width:,} features", size)
        matrix = np.empty((row_count, width), dtype)

        def fill_block(start: int) -> None:
            # A column-wise write to the matrix would cause a cache miss on every row.
            block = matrix[start : start + _BLOCK_ROWS]
            transposed = np.empty((width, len(block) + 16), dtype)[:, : len(block)]
            for column, cells in zip(self.columns, values, strict=True):
                features = column.transform(cells[start : start + _BLOCK_ROWS])
                for index, feature in zip(column.feature_indices, features, strict=True):
                    transposed[index] = feature
            block[:] = transposed.T

        map_items_parallel(row_count, fill_block, range(0, row_count, _BLOCK_ROWS))
        return matrix

    def apply_header(self, table: Table) -> Table:
        return self.schema.apply_header(table)

    def describe_inputs(self) -> str:
        return format_count(len(self.columns), "column")

    def compute_baseline_features(self, features: np.ndarray) -> np.ndarray:
        """Return `features` with the clipping scalers inverted, as clipping is nonlinear."""
        features = features.astype(np.float64)
        for column in self.columns:
            if isinstance(column, NumericColumnBase) and column.scaler.is_clipping:
                index = column.feature_indices[0]
                features[:, index] = column.scaler.inverse_transform(features[:, index])
        return features

    def export(self, graph: Graph, inputs: dict[str, str]) -> str:
        parts: list[tuple[str, list[int]]] = []
        for type_name in dict.fromkeys(column.type_name for column in self.columns):
            columns = [column for column in self.columns if column.type_name == type_name]
            x = graph("Concat", *(inputs[column.name] for column in columns), axis=1)
            parts += columns[0].export(graph, columns, x, self.missing)
        joined = graph("Concat", *(graph.cast(part, np.float32) for part, _ in parts), axis=1)
        order = np.argsort([index for _, indices in parts for index in indices])
        return graph("Gather", joined, order, axis=1)


def map_items_parallel(
    row_count: int, function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Apply `function` to `items`, in a thread pool if `row_count` justifies its overhead."""
    if row_count < _MIN_THREADED_ROWS:
        return [function(item) for item in items]
    with ThreadPoolExecutor(min(pl.thread_pool_size(), 8)) as pool:
        return list(pool.map(function, items))


def hash_rows(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return a uint64 hash per encoded row, which is independent of the file format."""
    hashes = np.empty(len(features), np.uint64)
    factors = get_hash_factors(features.shape[1] + targets.shape[1])
    step = min(_BLOCK_ROWS, _BLOCK_CELLS // max(len(factors), 1) + 1)

    def fill_block(start: int) -> None:
        rows = slice(start, start + step)
        block = np.concatenate([features[rows], targets[rows]], axis=1, dtype=np.float32)
        hashes[rows] = np.einsum("rc,c->r", block.view(np.uint32), factors)

    map_items_parallel(len(features), fill_block, range(0, len(features), step))
    return hashes


@functools.cache
def get_hash_factors(count: int) -> np.ndarray:
    """Return `count` odd pseudorandom multipliers, independent of library versions."""
    return np.frombuffer(hashlib.shake_128(b"rows").digest(8 * count), "<u8") | np.uint64(1)
