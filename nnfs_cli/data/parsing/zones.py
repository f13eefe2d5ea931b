"""Convert times between time zones.

A zone is an offset such as "+01:00", an IANA name such as "Europe/Oslo", or an ambiguous
abbreviation such as "IST", which cannot be converted.
"""

import re

import numpy as np
import polars as pl

UTC = "+00:00"
UNIX = "Unix time"  # UTC, but exports also use it for naive times
_OFFSET_HOURS = {
    "Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2,
    "EEST": 3, "MSK": 3, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11,
    "NZST": 12, "NZDT": 13, "EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7,
    "PST": -8, "AKDT": -8, "AKST": -9, "HST": -10,
}  # fmt: skip
# The excluded abbreviations are also IANA names.
_is_ambiguous_abbreviation = re.compile(r"(?!([CEMW]ET|[EHM]ST|GMT|UCT)$)[A-Z]{1,4}T").fullmatch
_OFFSET = re.compile(r"([-+])(\d\d?):?(\d\d)?")


def format_offset(seconds: float) -> str:
    hours, minutes = divmod(round(abs(seconds) / 60), 60)
    return f"{'-' if seconds < 0 else '+'}{hours:02}:{minutes:02}"


def get_fixed_offset(zone: str) -> float | None:
    """Return the UTC offset in seconds of a normalized zone, or None if it is not fixed."""
    if parts := _OFFSET.fullmatch(zone):
        seconds = 3600 * int(parts[2]) + 60 * int(parts[3] or 0)
        return -seconds if parts[1] == "-" else seconds
    return 0 if zone == UNIX else None


def normalize_zone(name: str) -> str:
    """Return the canonical form of `name`, so that EST and -0500 are equal."""
    offset = 3600 * _OFFSET_HOURS[name] if name in _OFFSET_HOURS else get_fixed_offset(name)
    return name if offset is None else format_offset(offset)


def get_reference_zone(zones: list[str]) -> str | None:
    """Return the only zone in `zones`, or None if there is not exactly one unambiguous zone."""
    return zones[0] if len(zones) == 1 and not _is_ambiguous_abbreviation(zones[0]) else None


def compute_offsets(zone: str, utc: np.ndarray) -> np.ndarray:
    """Return the UTC offset in seconds of an unambiguous `zone` at each time in `utc`."""
    if (offset := get_fixed_offset(zone)) is not None:
        return np.full(len(utc), float(offset))
    instants = pl.Series(np.floor(np.nan_to_num(utc)) * 1000).cast(pl.Int64)
    return get_series_offsets(instants.cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(zone))


def get_series_offsets(times: pl.Series) -> np.ndarray:
    row_offsets = times.dt.base_utc_offset() + times.dt.dst_offset()
    return row_offsets.dt.total_seconds().fill_null(0).to_numpy().astype(np.float64)


def convert_to_local_time(
    local_seconds: np.ndarray, zone: str, zones: list[str]
) -> np.ndarray | None:
    """Convert `local_seconds` from `zone` to a column's `zones`. Return None if ambiguous."""
    if zone in zones or (zone == UNIX and not zones):
        return local_seconds
    reference_zone, offset = get_reference_zone(zones), get_fixed_offset(zone)
    if reference_zone and offset is not None:
        return local_seconds - offset + compute_offsets(reference_zone, local_seconds - offset)
    # Two offsets may be one region's standard and daylight saving time. With more, each row has
    # a separate local time, which a UTC timestamp does not determine.
    return local_seconds if len(zones) > 2 and get_fixed_offset(zone) != 0 else None
