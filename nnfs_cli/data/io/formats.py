"""Read Parquet, JSON, ARFF, LIBSVM and NumPy .npz files."""

import io
import json
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from nnfs_cli.data.io.frames import to_series, to_table
from nnfs_cli.data.io.header import ReadHints
from nnfs_cli.data.io.text import open_text, read_lines
from nnfs_cli.data.limits import check_memory, check_shape
from nnfs_cli.data.settings import Dataset
from nnfs_cli.data.table import Table
from nnfs_cli.utils.errors import InputError, quote_values

CHUNK_CELLS = 2**21


def read_parquet(path: Path) -> Table:
    scan, row_count, column_count = _scan_parquet(path)
    check_shape(path.name, row_count, column_count)
    return Table(scan.collect(), path.name)


def read_parquet_chunks(path: Path) -> Iterator[Table]:
    scan, row_count, column_count = _scan_parquet(path)
    check_shape(path.name, 0, column_count)
    step = CHUNK_CELLS // max(column_count, 1)
    for start in range(0, max(row_count, 1), step):
        frame = scan.slice(start, step).collect()
        yield Table(frame, path.name, np.arange(frame.height) + start + 1)


def _scan_parquet(path: Path) -> tuple[pl.LazyFrame, int, int]:
    scan = pl.scan_parquet(path.resolve(), glob=False)
    return scan, scan.select(pl.len()).collect().item(), len(scan.collect_schema())


def read_json(path: Path, dataset: Dataset) -> Table:
    """Read one object per row, from JSON Lines or from a JSON array."""
    columns: dict[str, list[Any]] = {}
    line_numbers: list[int] = []
    with open_text(path, dataset.encoding) as file:
        unit, records = _read_json_records(path.name, file)
        for number, record in records:
            if not record.keys() <= columns.keys() or number % 10_000 == 0:
                check_shape(path.name, len(line_numbers), len(columns.keys() | record.keys()))
                columns |= {key: [None] * len(line_numbers) for key in record if key not in columns}
            for key, cells in columns.items():
                cells.append(record.get(key))
            line_numbers.append(number)
    if not columns:
        raise InputError(f"{path.name} is empty. Pass a file with at least one record.")
    table, lines = to_table(columns), np.array(line_numbers)
    typed_numbers = {index: lines[rows - 1] for index, rows in table.typed_numbers.items()}
    return Table(table.frame, path.name, lines, unit, typed_numbers=typed_numbers)


def _read_json_records(name: str, file: IO[str]) -> tuple[str, Iterator[tuple[int, dict]]]:
    """Return the unit of the record numbers ("line" or "row"), and the numbered records."""
    start = file.read(4096).removeprefix("\ufeff")
    file.seek(0)
    if not start.lstrip().startswith("["):
        lines = ((n, line) for n, line in enumerate(read_lines(name, file), 1) if line.strip())
        return "line", ((n, _parse_json_object(line, f"{name} line {n}")) for n, line in lines)
    records = json.loads(file.read().removeprefix("\ufeff"))
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise InputError(
                f"{name} row {number} is {quote_values([record])}, but must be a JSON object."
            )
    return "row", enumerate(records, 1)


def _parse_json_object(line: str, location: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InputError(
            f"{location} is {quote_values([line.strip()])}, but JSON Lines requires one complete "
            'object per line, such as {"x": 1}. Use that format, or one array of objects.'
        )
    return record


def read_npz(path: Path) -> Table:
    """Read each 1-D array as a column, and each matrix X as the columns X_1, X_2 and so on."""
    check_unpacked_size(path)
    columns: list[pl.Series] = []
    with np.load(path, allow_pickle=False) as archive:
        for key, array in archive.items():
            if not isinstance(array, np.ndarray) or array.ndim == 0:
                continue
            width = math.prod(array.shape[1:])
            check_shape(path.name, len(array), len(columns) + width)
            for index, cells in enumerate(array.reshape(len(array), width).T, 1):
                columns.append(to_series(key if width == 1 else f"{key}_{index}", cells))
    if len(lengths := {len(cells) for cells in columns}) != 1:
        raise InputError(
            f"{path.name} must contain arrays of equal length, got {sorted(lengths)} rows."
        )
    return Table(pl.DataFrame(columns), path.name)


def check_unpacked_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        check_memory(f"{path.name}, unpacked,", sum(item.file_size for item in archive.infolist()))


def read_arff(path: Path, dataset: Dataset) -> Table:
    from scipy.io import arff

    with open_text(path, dataset.encoding) as file:
        text = file.read()
    try:
        records, _ = arff.loadarff(io.StringIO(text))
    except (StopIteration, IndexError):
        raise ValueError("the @data line is missing, or a row has too few cells") from None
    strings = pl.col(pl.String).replace("?", None)
    return Table(to_table(records).frame.with_columns(strings), path.name)


def read_libsvm(path: Path, dataset: Dataset, hints: ReadHints) -> Table:
    """Read the columns `label` and `feature_N` for each index N. An absent entry is 0."""
    from sklearn.datasets import load_svmlight_file

    with open_text(path, dataset.encoding) as file:
        text = file.read()
    matrix, labels = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    indices = np.unique(matrix.indices)
    check_shape(path.name, len(labels), len(indices))
    features = matrix[:, indices].toarray().T
    columns = {f"feature_{i}": values for i, values in zip(indices, features, strict=True)}
    zeros = {name: np.zeros(len(labels)) for name in hints.names if name.startswith("feature_")}
    return Table(to_table(zeros | columns | {"label": labels}).frame, path.name)
