"""Convert NumPy arrays, pandas or Polars frames, and Python containers to a `Table`."""

import contextlib
import datetime
import json
import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from nnfs_cli.data.limits import check_shape
from nnfs_cli.data.parsing.normalization import NESTED_TEXT, to_text
from nnfs_cli.data.table import Table, find_typed_numbers, make_unique_names
from nnfs_cli.nn.data_loader import is_masked
from nnfs_cli.utils.errors import InputError

_CELL_TYPES = {str, int, float, bool, datetime.date, type(None)}
# The dtypes that convert to Python values exactly. A float32 would gain digits.
_POLARS_DTYPES = {pl.String, pl.Int64, pl.Int32, pl.Float64, pl.Boolean, pl.Date, pl.Null}
_PANDAS_DTYPES = {"str", "object", "int64", "float64", "bool"}


def to_table(data: Any) -> Table:
    """Convert a NumPy array, a pandas or Polars frame, a dict of columns or a list of records."""
    if isinstance(data, Table):
        return data
    if isinstance(data, pl.DataFrame):
        check_shape("the table", 0, data.width)
        if pl.Object in data.dtypes:
            data = pl.DataFrame([to_series(cells.name, cells) for cells in data])
        return Table(data)
    if is_pandas(data, "DataFrame"):
        has_header = not is_pandas(data.columns, "RangeIndex")
        header = [str(name) if has_header else "" for name in data.columns]
        return _from_columns(header, [cells for _, cells in data.items()], has_header)
    if isinstance(data, dict):
        return _from_columns([str(name) for name in data], list(data.values()))
    if is_records(data):
        names = dict.fromkeys(name for record in data for name in record)
        return to_table({name: [record.get(name) for record in data] for name in names})
    array = data if isinstance(data, np.ndarray) else np.asarray(data, dtype=object)
    if array.dtype.names:
        return to_table({name: array[name] for name in array.dtype.names})
    if array.ndim != 2:
        raise InputError(
            f"Expected a 2D array, but this array has shape {array.shape}. "
            "Use reshape(-1, 1) for one column, or reshape(1, -1) for one row."
        )
    check_shape("the array", *array.shape)
    return _from_columns(
        [""] * array.shape[1], list(np.asarray(fill_masked_values(array)).T), False
    )


def extract_single_row(data: Any) -> tuple[Sequence[str], Sequence[Any]] | None:
    """Return (header, cells) if `data` is one row of scalars, else None. No frame is built."""
    cells: Sequence[Any]
    if isinstance(data, list | tuple) and len(data) == 1 and isinstance(data[0], dict):
        header, cells = list(data[0]), list(data[0].values())
    elif isinstance(data, dict):
        if set(map(type, data.values())) != {list} or set(map(len, data.values())) != {1}:
            return None
        header, cells = list(data), [cell for (cell,) in data.values()]
    elif isinstance(data, pl.DataFrame) and data.height == 1:
        if not _POLARS_DTYPES.issuperset(map(type, data.dtypes)):
            return None
        header, cells = data.columns, data.row(0)
    elif is_pandas(data, "DataFrame") and len(data) == 1 and data.columns.is_unique:
        if not _PANDAS_DTYPES.issuperset(dtype.name for dtype in set(data.dtypes)):
            return None
        header, cells = data.columns.tolist(), data.to_numpy(object, na_value=None)[0].tolist()
    else:
        return None
    is_plain = set(map(type, header)) == {str} and _CELL_TYPES.issuperset(map(type, cells))
    return (header, cells) if is_plain else None


def is_records(data: Any) -> bool:
    return isinstance(data, list | tuple) and {isinstance(row, Mapping) for row in data} == {True}


def fill_masked_values(values: Any) -> Any:
    """Convert a masked array to an ndarray with missing values at the masked entries."""
    if not is_masked(values):
        return values
    missing = np.array(None, values.dtype if values.dtype.kind in "fMm" else object)
    return np.where(values.mask, missing, values.data) if values.mask.any() else values.data


def _from_columns(header: list[str], columns: list[Any], has_header: bool = True) -> Table:
    check_shape("the table", 0, len(header))
    series = [to_series(*pair) for pair in zip(make_unique_names(header), columns, strict=True)]
    if len(lengths := {len(cells) for cells in series}) > 1:
        raise InputError(f"Columns must have equal lengths, got {sorted(lengths)} rows.")
    texts = (
        cells if converted.dtype == pl.String and np.iterable(cells) else ()
        for cells, converted in zip(columns, series, strict=True)
    )
    typed_numbers = find_typed_numbers(texts)
    return Table(pl.DataFrame(series), has_header=has_header, typed_numbers=typed_numbers)


def is_pandas(value: Any, class_name: str) -> bool:
    pandas = sys.modules.get("pandas")  # a pandas object implies that pandas is imported
    return pandas is not None and isinstance(value, getattr(pandas, class_name))


def _from_pandas(name: str, cells: Any) -> pl.Series:
    """Convert `cells` through NumPy, because Polars' conversion requires pyarrow."""
    if cells.dtype.kind == "M" and cells.dt.tz:
        utc = _from_pandas(name, cells.dt.tz_convert(None))
        if (zoned := _convert_from_utc(utc, _get_zone_name(cells.dt.tz))) is not None:
            return zoned
    if cells.dtype.name == "Float32":
        return to_series(name, cells.to_numpy(np.float32, na_value=np.nan))
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind != "O":
        return to_series(name, cells.to_numpy())
    series = to_series(name, cells.astype(object).to_numpy(na_value=None))
    # Numeric levels of a categorical are labels, not quantities.
    return to_text(series).cast(pl.Categorical) if cells.dtype.name == "category" else series


def _get_zone_name(zone: Any) -> str:
    """Return the IANA name of a zoneinfo, pytz or dateutil time zone, or "" if it has none."""
    if zone is datetime.UTC:
        return "UTC"
    names = (getattr(zone, attribute, None) for attribute in ("key", "zone", "_filename"))
    return str(next(filter(None, names), "")).rpartition("zoneinfo/")[2]


def _convert_from_utc(utc: pl.Series, zone_name: str) -> pl.Series | None:
    """Convert `utc` to `zone_name`. Return None if Polars does not support the zone."""
    if zone_name:
        with contextlib.suppress(pl.exceptions.ComputeError):
            return utc.dt.replace_time_zone("UTC").dt.convert_time_zone(zone_name)
    return None


def to_series(name: str, values: Any) -> pl.Series:
    """Convert `values` to a series of their common dtype, or of strings if the dtypes conflict."""
    if isinstance(values, pl.Series):
        return to_series(name, list(values)) if values.dtype == pl.Object else values.alias(name)
    if is_pandas(values, "Series"):
        return _from_pandas(name, values)
    if isinstance(values := fill_masked_values(values), np.ndarray):
        if values.dtype.kind in "Mm":
            return pl.Series(name, values.astype(f"{values.dtype.kind}8[us]"))
        if values.dtype.kind in "biuf" and values.itemsize <= 8:
            return pl.Series(name, np.ascontiguousarray(values, values.dtype.newbyteorder("=")))
        values = values.tolist()
    cells = list(values) if np.iterable(values) and not isinstance(values, str) else [values]
    return _from_scalars(name, cells)


def _from_scalars(name: str, cells: list[Any]) -> pl.Series:
    types = set(map(type, cells)) - {type(None)}
    if not types <= {str, int, float, bool, datetime.date}:
        cells = [None if _is_missing(cell) else cell for cell in cells]
        if (series := _infer_extended_type(name, cells)) is not None:
            return series
        cells = list(map(_to_builtin, cells))
        types = set(map(type, cells)) - {type(None)}
    if types == {int, float} or types in ({str}, {int}, {float}, {bool}, {datetime.date}):
        try:
            return pl.Series(name, cells, pl.Float64 if float in types else None)
        except (OverflowError, TypeError, UnicodeError):
            pass  # an integer too large for Polars is kept as text
    return pl.Series(name, [_format_value(cell) for cell in cells], pl.String)


def _is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating | np.datetime64 | np.timedelta64):
        return bool(np.isnan(value))
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and (value is pandas.NA or value is pandas.NaT))


def _infer_extended_type(name: str, cells: list[Any]) -> pl.Series | None:
    """Return a series if `cells` are all nested, float32, Decimal or datetimes in one zone."""
    values = [cell for cell in cells if cell is not None]
    if not values:
        return None
    if all(isinstance(value, list | tuple | dict | np.ndarray) for value in values):
        return pl.Series(name, list(map(_format_value, cells)), pl.String).cast(NESTED_TEXT)
    if all(isinstance(value, np.float32) for value in values):
        return pl.Series(name, np.array(cells, np.float32))
    if all(isinstance(v, Decimal) and v.is_finite() and v.same_quantum(values[0]) for v in values):
        with contextlib.suppress(RuntimeError, TypeError, pl.exceptions.PolarsError):  # > 38 digits
            return pl.Series(name, cells)
    if all(isinstance(value, datetime.datetime) and value.tzinfo for value in values):
        zone_name, *others = {_get_zone_name(value.tzinfo) for value in values}
        if zone_name and not others:
            utc = [cell and cell.astimezone(datetime.UTC).replace(tzinfo=None) for cell in cells]
            return _convert_from_utc(pl.Series(name, np.array(utc, "M8[us]")), zone_name)
    return None


def _to_builtin(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):  # `item` returns an integer for ns units
        return value.astype(f"{value.dtype.kind}8[us]").item()
    if isinstance(value, Decimal):
        return int(value) if value.same_quantum(1) else float(value)
    return value.item() if isinstance(value, np.generic) else value


def _format_value(value: Any) -> str | None:
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return None
    if isinstance(value, bool | list | dict):
        value = json.dumps(value, default=str)
    if not isinstance(value, bytes):
        value = str(value).encode(errors="replace")
    return value.decode(errors="replace")
