"""Convert a column of dates to seconds since 1970, given its day order, century and time zone."""

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from nnfs_cli.data.forks import require_polars_threads
from nnfs_cli.data.parsing import dates, zones
from nnfs_cli.data.parsing.dates import Candidates, ParsedDate, parse_date, parse_numeric_date
from nnfs_cli.data.parsing.durations import DAY
from nnfs_cli.data.parsing.normalization import factorize_cells, is_missing_marker, to_text
from nnfs_cli.data.table import Table
from nnfs_cli.utils.errors import CellError

_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d:\d\d(\.\d+)?( ?(?:[A-Z]{2,3}T|Z|UTC|[-+][:\d]+))?)?"
)
_YEAR_1000 = -30_610_224_000


@dataclasses.dataclass
class DateStyle:
    """The day order, century and time zones of a date column. Unfitted if `last_year` is None."""

    day_first: bool | None = None
    last_year: int | None = None
    zones: list[str] | None = None
    midnight: float | None = 0.0
    """The timestamp of the date assigned to a time-only cell. If None, such a cell is an error."""


class Timestamps(NamedTuple):
    local: np.ndarray
    """Seconds since 1970 in the column's local time, with NaN for missing values."""
    instants: np.ndarray
    """UTC timestamps where the offset is known, monotonic across daylight saving changes."""
    style: DateStyle


class _LocalTimes(NamedTuple):
    """Each row's local time, and the index of its zone in `zones`."""

    local_seconds: np.ndarray
    zones: list[str]
    codes: np.ndarray | int = 0
    iana_zone: str | None = None  # the IANA zone of a typed column


def read_dates(
    table: Table,
    name: str,
    style: DateStyle,
    missing: Sequence[str],
    train: np.ndarray | None = None,
) -> Timestamps:
    """Parse the column `name`. The century is inferred from the `train` rows, by default all."""
    train = np.arange(len(table)) if train is None else train
    cells, style = table.get_column(name), dataclasses.replace(style)
    if table.overrides and table.overrides.day_first is not None:
        style.day_first = table.overrides.day_first
    if cells.dtype in (pl.Date, pl.Datetime):
        times = _read_typed_dates(cells)
    else:
        cells = to_text(cells)
        times = _parse_iso(cells, missing) or _parse_text(table, cells, style, missing, train)
    local = times.local_seconds
    style.last_year = style.last_year or dates.find_last_year(name, local[train], np.empty(0))
    if style.zones is None:
        observed = {zones.normalize_zone(zone) for zone in times.zones if zone}
        style.zones = [times.iana_zone] if times.iana_zone else sorted(observed)

    instants = local.copy() if any(times.zones) else local
    for code, zone in enumerate(times.zones):
        if zone and (rows := (times.codes == code) & ~np.isnan(local)).any():
            if (converted := zones.convert_to_local_time(local[rows], zone, style.zones)) is None:
                known = f"were in {', '.join(style.zones[:5])}" if style.zones else "had no zone"
                raise CellError(
                    f"{table.describe_cell(name, int(rows.argmax()))}, but the training "
                    f"timestamps {known}, so its local time is ambiguous. "
                    "Write the cell in local time, with no zone."
                )
            instants[rows] -= zones.get_fixed_offset(zone) or 0
            local[rows] = converted
    return Timestamps(local, instants, style)


def _read_typed_dates(cells: pl.Series) -> _LocalTimes:
    if not (isinstance(cells.dtype, pl.Datetime) and (iana_zone := cells.dtype.time_zone)):
        return _LocalTimes(_to_seconds(cells), [""])
    row_offsets = zones.get_series_offsets(cells)
    offsets = np.unique(row_offsets)
    observed, codes = list(map(zones.format_offset, offsets)), np.searchsorted(offsets, row_offsets)
    local_seconds = _to_seconds(cells) + row_offsets
    return _LocalTimes(local_seconds, observed, codes, None if iana_zone == "UTC" else iana_zone)


def _parse_iso(cells: pl.Series, missing: Sequence[str]) -> _LocalTimes | None:
    """Parse with Polars if every cell is ISO 8601 in one zone. Otherwise return None."""
    if missing or len(cells) - cells.null_count() < 100:
        return None
    if not (first := _ISO.fullmatch((non_null := cells.drop_nulls())[0])):
        return None
    require_polars_threads()
    time = f"{first[1]}%H:%M:%S{'%.f' if first[2] else ''}{first[3] or ''}" if first[1] else ""
    parsed = cells.str.to_datetime("%Y-%m-%d" + time, time_unit="us", strict=False, cache=False)
    if parsed.null_count() > cells.null_count() or not (parsed_date := parse_date(non_null[0])):
        return None
    if cells.str.contains(":60", literal=True).any():  # Polars allows a leap second in any minute
        return None
    local_seconds = _to_seconds(parsed)
    # Polars would parse 24-01-31 as the year 24.
    has_short_year = np.nanmin(local_seconds) < _YEAR_1000
    return None if has_short_year else _LocalTimes(local_seconds, [parsed_date.zone])


def _to_seconds(times: pl.Series) -> np.ndarray:
    if times.dtype == pl.Date:  # avoids a query, whose overhead dominates a short column
        return times.to_physical().to_numpy() * float(DAY)
    return times.dt.epoch("us").to_numpy() / 1e6


def _parse_text(
    table: Table, cells: pl.Series, style: DateStyle, missing: Sequence[str], train: np.ndarray
) -> _LocalTimes:
    """Parse each distinct cell. If `style` is unfitted, set its day order and century."""
    texts, codes = factorize_cells(cells, missing)
    parsed_dates = list(map(_parse_cell, texts))
    cell_candidates = [_get_candidates(date, style.midnight) for date in parsed_dates]
    if style.day_first is not None:
        orders: list[bool | None] = [style.day_first] * len(texts)
    elif style.last_year is None:  # the style is being fitted
        style.day_first = _infer_day_first(texts, cell_candidates)
        orders = [style.day_first] * len(texts)
    else:  # training had no ambiguous date, so the day order is inferred per cell
        pairs = zip(texts, cell_candidates, strict=True)
        orders = [_infer_day_first([text], [candidates]) for text, candidates in pairs]
    seconds = list(map(_select_candidate, cell_candidates, orders))
    if None in seconds:
        row = int(np.array([second is None for second in seconds])[codes].argmax())
        problem, settings = _describe_error(cell_candidates[codes[row]], style.day_first)
        if table.overrides and cell_candidates[codes[row]]:  # day_first is settable after training
            problem, settings = f"{problem} {settings}", ""
        raise CellError(f"{table.describe_cell(cells.name, row)}, {problem}", settings)
    observed: dict[str, int] = {}
    zone_indices = [observed.setdefault(date.zone, len(observed)) for date in parsed_dates]
    is_short = np.array([parsed_date.has_short_year for parsed_date in parsed_dates], bool)
    local_seconds = np.array(seconds, np.float64)
    if is_short.any():
        seen, is_seen_short = local_seconds[codes[train]], is_short[codes[train]]
        full, short = seen[~is_seen_short], seen[is_seen_short]
        style.last_year = style.last_year or dates.find_last_year(cells.name, full, short)
        local_seconds[is_short] = dates.shift_to_century(local_seconds[is_short], style.last_year)
    return _LocalTimes(local_seconds[codes], list(observed), np.array(zone_indices, int)[codes])


def _parse_cell(text: str) -> ParsedDate:
    if is_missing_marker(text):
        return ParsedDate({None: np.nan})
    return parse_date(text) or parse_numeric_date(text) or ParsedDate({})


def _get_candidates(date: ParsedDate, midnight: float | None) -> Candidates:
    if date.has_day:
        return date.candidates
    return {} if midnight is None else {None: midnight + date.candidates[None]}


def _infer_day_first(texts: list[str], cell_candidates: list[Candidates]) -> bool | None:
    """Infer `day_first` from day numbers above 12, or else from dot separators (31.01.2024)."""
    unambiguous = (candidates for candidates in cell_candidates if len(candidates) == 1)
    observed = [order for (order,) in unambiguous if order is not None]
    if observed:
        return observed.count(True) >= observed.count(False)
    return True if any(re.match(r"\d\d?\.\d\d?\.", text) for text in texts) else None


def _select_candidate(candidates: Candidates, day_first: bool | None) -> float | None:
    if None in candidates or (len(candidates) == 2 and candidates[True] == candidates[False]):
        return next(iter(candidates.values()))
    return candidates.get(day_first)


def _describe_error(candidates: Candidates, day_first: bool | None) -> tuple[str, str]:
    if not candidates:
        return (
            "which is not a date. Correct the cell, or leave it empty for a missing value.",
            "Or add the value to dataset.missing, or set another column type in dataset.columns.",
        )
    if day_first is None:
        return (
            "where either the day or the month could be first. Write dates as 2024-01-31.",
            "Or set dataset.day_first to true or false.",
        )
    return (
        f"but this column's dates have the {'day' if day_first else 'month'} first. "
        "Write dates as 2024-01-31.",
        f"Or set dataset.day_first to {'false' if day_first else 'true'}, if valid for all rows.",
    )
