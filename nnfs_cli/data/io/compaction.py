"""Concatenate a text file's blocks, casting columns to floats or categoricals to save memory."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

from nnfs_cli.data.cells import IDENTIFIER_NAME
from nnfs_cli.data.io.delimited import BLOCK_CHARACTERS
from nnfs_cli.data.limits import check_shape
from nnfs_cli.data.parsing.normalization import COMPACT_TEXT, PADDED_PATTERN, is_missing_marker
from nnfs_cli.data.parsing.numbers import has_only_ambiguous_points
from nnfs_cli.data.settings import Dataset
from nnfs_cli.data.table import Table

MIN_COMPACTION_CELLS = 100_000


def join_blocks(
    path: Path, read_blocks: Callable[[], Iterator[Table]], dataset: Dataset, compacts: bool
) -> Table:
    """Concatenate the blocks of `read_blocks`. If `compacts`, apply lossless dtype compaction."""
    first = next(blocks := read_blocks())
    compactor, lines = Compactor(first, dataset, compacts), []
    # Estimate the row count from the first block, to fail early if memory is insufficient.
    estimate = len(first) * (path.stat().st_size // BLOCK_CHARACTERS)
    for block in itertools.chain([first], _prefetch_blocks(blocks)):
        lines.append(np.asarray(block.lines))
        check_shape(path.name, max(estimate, sum(map(len, lines))), block.frame.width)
        if not compactor.add_block(block.frame):
            del compactor
            return join_blocks(path, read_blocks, dataset, compacts=False)
    return dataclasses.replace(
        first,
        frame=compactor.to_frame(),
        lines=np.concatenate(lines),
        missing_markers=compactor.missing_markers,
        is_delimited=True,
    )


def _prefetch_blocks(blocks: Iterator[Table]) -> Iterator[Table]:
    """Read the next block in a thread while the caller compacts the current block."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, blocks, None)
        while (block := future.result()) is not None:
            future = pool.submit(next, blocks, None)
            yield block


class Compactor:
    """Accumulates a file's blocks. The first block determines each column's dtype."""

    def __init__(self, first: Table, dataset: Dataset, compacts: bool) -> None:
        compacts = compacts and len(first) * first.frame.width >= MIN_COMPACTION_CELLS
        numbers = _find_float_columns(first, dataset) if compacts else []
        self._dropped = set(map(first.find_column_name, dataset.drop))
        self._names = first.frame.columns
        self._categorical = _find_categorical_columns(first, dataset, numbers) if compacts else []
        # One growing buffer per column, because concatenation would double the peak memory.
        self._floats = {name: bytearray() for name in numbers}
        # In these columns, the point in a later 1.234 could be a thousands separator.
        self._integers = {n for n in numbers if not first.get_column(n).str.contains(r"\.").any()}
        self._texts: list[pl.DataFrame] = []
        self.missing_markers: frozenset[str] = frozenset()

    def add_block(self, block: pl.DataFrame) -> bool:
        """Append `block`. Return False if a float cast is lossy, as for a code like 250.10."""
        for values in block.select(*self._floats).cast(pl.Float64, strict=False):
            non_numeric = _find_non_numeric_cells(block[values.name], values)
            if not all(map(is_missing_marker, non_numeric)):
                return False
            if values.name in self._integers and has_only_ambiguous_points(block[values.name]):
                return False
            self._floats[values.name] += values.to_numpy().data
            if values.name not in self._dropped:
                self.missing_markers = self.missing_markers.union(non_numeric)
        texts = block.drop(*self._floats)
        self._texts.append(texts.with_columns(pl.col(self._categorical).cast(COMPACT_TEXT)))
        return True

    def to_frame(self) -> pl.DataFrame:
        columns = pl.concat(self._texts, rechunk=False).to_dict()
        columns |= {name: pl.Series(np.frombuffer(data)) for name, data in self._floats.items()}
        return pl.DataFrame({name: columns[name] for name in self._names})


def _find_float_columns(block: Table, dataset: Dataset) -> list[str]:
    """Return the numeric columns whose original text is not needed."""
    if dataset.decimal == ",":
        return []
    declared = [name for name, column_type in dataset.columns.items() if column_type != "number"]
    excluded = {block.find_column_name(name) for name in (*dataset.targets, *declared)}
    excluded |= {name for name in block.frame.columns if IDENTIFIER_NAME.search(name)}
    excluded |= {cells.name for cells in block.frame if has_only_ambiguous_points(cells)}
    head = block.frame.head(1000)
    is_code = pl.all().str.contains(rf"{PADDED_PATTERN}|^-?\d{{16,}}$").any()
    codes = head.select(is_code).row(0, named=True)
    plain = head.select(name for name in head.columns if name not in excluded and not codes[name])
    return [
        values.name
        for values in plain.cast(pl.Float64, strict=False)
        if values.is_finite().any()
        and all(map(is_missing_marker, _find_non_numeric_cells(plain[values.name], values)))
    ]


def _find_categorical_columns(block: Table, dataset: Dataset, numbers: list[str]) -> list[str]:
    others = {*numbers, *map(block.find_column_name, dataset.targets)}
    texts = (cells for cells in block.frame if cells.name not in others)
    return [cells.name for cells in texts if cells.n_unique() < len(cells) / 2]


def _find_non_numeric_cells(cells: pl.Series, values: pl.Series) -> list[str]:
    """Return the distinct `cells` that could not be cast to float, given the cast `values`."""
    if values.null_count() == cells.null_count():
        return []
    return cells.filter(values.is_null()).drop_nulls().unique().str.strip_chars().to_list()
