"""Date and duration columns, which are parsed as seconds and have cyclic features."""

import dataclasses
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import polars as pl

from nnfs_cli.data.cells import Cells
from nnfs_cli.data.parsing.dates import parse_date, parse_numeric_date
from nnfs_cli.data.parsing.durations import DAY, is_duration, read_durations
from nnfs_cli.data.parsing.normalization import is_text
from nnfs_cli.data.parsing.timeline import DateStyle, read_dates
from nnfs_cli.data.parsing.zones import UTC, compute_offsets, get_reference_zone
from nnfs_cli.data.settings import Scaling
from nnfs_cli.data.table import Table
from nnfs_cli.preprocessing.columns import base, numeric
from nnfs_cli.utils.onnx_graph import Graph

PERIODS = {"year": 365.2425 * DAY, "month": 30.436875 * DAY, "week": 7 * DAY, "day": DAY}
EPOCH_WEEKDAY = 3.0  # 1970-01-01 was a Thursday; Monday is 0
_DATE_NAME = re.compile(r"(^| )(?<!. to )(date|datetime|timestamp)($| )")  # not "sales to date"
_EVENT_NAME = re.compile(
    r"(^| )(created|updated|modified|dob|birth(day|date)|deadline|(created|updated|modified|deleted"
    r"|shipped|delivered|ordered|sent|received|started|ended|completed|cancell?ed|joined|hired|born"
    r"|registered|submitted|published|posted|issued|expires|due) (at|on))$"
)
_AMBIGUOUS_NAME = re.compile(r" (at|on)$")  # "price at" is an amount
_is_compact_date_or_unix_time = re.compile(r"\d{8}|1\d{9}(\.\d+|\d{3})?").fullmatch
_MAX_EVENT_TIME = 80 * PERIODS["year"]  # 2050


@dataclasses.dataclass(kw_only=True)
class CyclicColumn(numeric.NumericColumnBase):
    """A column encoded as its scaled value, then a sine and a cosine for each of `periods`."""

    periods: list[float]

    @property
    def feature_counts(self) -> base.FeatureCounts:
        return base.FeatureCounts(1 + 2 * len(self.periods), self.has_missing_flag)

    def derive_features(self, imputed: np.ndarray) -> list[np.ndarray]:
        cycles = imputed / np.array(self.periods)[:, None]
        angles = (2 * np.pi * (cycles - np.floor(cycles))).astype(np.float32)
        return [x for pair in zip(np.sin(angles), np.cos(angles), strict=True) for x in pair]

    def export_derived_features(self, graph: Graph, imputed: str, index: int) -> base.OnnxParts:
        if indices := self.feature_indices[1 : 1 + 2 * len(self.periods)]:
            cycles = graph("Div", graph.slice_columns(imputed, index, index + 1), self.periods)
            phases = graph("Sub", cycles, graph("Floor", cycles))
            angles = graph.cast(graph("Mul", phases, 2 * np.pi), np.float32)
            yield graph("Sin", angles), indices[0::2]
            yield graph("Cos", angles), indices[1::2]


def select_periods(seconds: np.ndarray, periods: Iterable[float]) -> list[float]:
    """Return the `periods` for which `seconds` covers a full cycle and has a varying phase."""
    span = seconds.max() - seconds.min() + DAY

    def compute_resultant_length(period: float) -> float:
        angles = (2 * np.pi * (seconds / period % 1)).astype(np.float32)
        return np.hypot(np.sin(angles).mean(dtype=float), np.cos(angles).mean(dtype=float))

    return [p for p in periods if span >= 0.9 * p and compute_resultant_length(p) < 0.95]


def is_mostly_parsable(parser: Callable[[str], object], cells: Cells) -> bool:
    """Return True if `parser` accepts at least 80% of a text column's sampled values."""
    if not is_text(cells.series) or not any(map(parser, set(cells.non_numeric_cells))):
        return False
    return (
        sum(not parser(cell) for cell in cells.non_missing_cells)
        <= len(cells.non_missing_cells) // 5
    )


@dataclasses.dataclass(kw_only=True)
class DateColumn(CyclicColumn):
    """A date column, parsed as local seconds since 1970 so that hours and weekdays are local."""

    type_name = "date"
    likely_error = "year"
    onnx_input = (
        np.float64,
        "seconds since 1970-01-01 UTC, or local if training had no zone or several; NaN if missing",
    )

    has_weekend_flag: bool
    day_first: bool | None
    last_year: int
    """The latest year to which a two-digit year can expand."""
    zones: list[str]
    """The time zones that occur in the training cells."""

    @classmethod
    def detect_type(cls, cells: Cells) -> str | None:
        if cells.series.dtype in (pl.Date, pl.Datetime):
            return "stored as dates"
        if _is_numeric_date_column(cells):
            return "numbers that are dates, by the column's name"
        return "dates" if is_mostly_parsable(parse_date, cells) else None

    @classmethod
    def fit(cls, cells: Cells, scaling: Scaling) -> base.FittedColumn:
        values, _, style = cells.dates
        observed = numeric.get_observed_values(cells, values)
        return cls.from_values(
            cells,
            values,
            observed,
            "standard" if scaling == "none" else scaling,
            periods=select_periods(observed, PERIODS.values()),
            has_weekend_flag=bool(0 < _is_weekend(observed).mean() < 1),
            day_first=style.day_first,
            last_year=style.last_year,
            zones=style.zones,
        )

    @property
    def details(self) -> str:
        order = {True: ", day first", False: ", month first", None: ""}[self.day_first]
        if len(self.zones) > 1:
            return f"{order}, with a time zone per cell"
        return order + "".join(f", in zone {zone}" for zone in self.zones)

    @property
    def feature_counts(self) -> base.FeatureCounts:
        return super().feature_counts._replace(flags=self.has_weekend_flag + self.has_missing_flag)

    def parse_cells(self, table: Table, name: str, missing: list[str]) -> np.ndarray:
        midnight = self.fill_value // DAY * DAY if self.scaler.scale < DAY else None
        style = DateStyle(self.day_first, self.last_year, self.zones, midnight)
        return read_dates(table, name, style, missing).local

    def format_value(self, value: float) -> str:
        return str(np.datetime_as_string(np.datetime64(int(value), "s"), unit="auto"))

    def derive_features(self, imputed: np.ndarray) -> list[np.ndarray]:
        return super().derive_features(imputed) + [_is_weekend(imputed)] * self.has_weekend_flag

    def build_effect_grid(self, features: np.ndarray, row_count: int) -> base.EffectGrid:
        """Return a partial dependence grid of date intervals, averaging over hour and weekday."""
        values = self.decode_observed_values(features)
        edges = np.linspace(values.min(), values.max(), numeric.GRID_POINTS + 1)[:, None]
        midpoints = (edges[:-1, 0] + edges[1:, 0]) / 2
        fractions = np.random.default_rng(0).random(row_count)
        return midpoints.astype("M8[s]"), edges[:-1] + fractions * np.diff(edges, axis=0)

    @classmethod
    def export(cls, graph: Graph, columns: list[Any], x: str, missing: list[str]) -> base.OnnxParts:
        local = [
            column.export_local_time(graph, graph.slice_columns(x, index, index + 1))
            for index, column in enumerate(columns)
        ]
        return super().export(graph, columns, graph("Concat", *local, axis=1), missing)

    def export_local_time(self, graph: Graph, utc: str) -> str:
        """Add conversion of `utc` to local time. ONNX lacks zones, so embed 1900-2100 offsets."""
        if (reference_zone := get_reference_zone(self.zones)) in (None, UTC):
            return utc
        instants = np.arange("1900", "2100", 1800, dtype="M8[s]").astype(np.float64)
        offsets = compute_offsets(str(reference_zone), instants)
        local = graph("Add", utc, float(offsets[0]))
        if not len(changes := np.flatnonzero(steps := np.diff(offsets))):
            return local
        is_after = graph.cast(graph("GreaterOrEqual", utc, instants[changes + 1]), np.float64)
        return graph("Add", local, graph("MatMul", is_after, steps[changes, None]))

    def export_derived_features(self, graph: Graph, imputed: str, index: int) -> base.OnnxParts:
        yield from super().export_derived_features(graph, imputed, index)
        if self.has_weekend_flag:
            seconds = graph.slice_columns(imputed, index, index + 1)
            days = graph("Add", graph("Floor", graph("Div", seconds, DAY)), EPOCH_WEEKDAY)
            weekday = graph("Sub", days, graph("Mul", graph("Floor", graph("Div", days, 7.0)), 7.0))
            yield graph("Greater", weekday, 4.5), [self.feature_indices[1 + 2 * len(self.periods)]]

    def to_cells(self, onnx_input: np.ndarray) -> np.ndarray:
        zone = get_reference_zone(self.zones)
        offsets = compute_offsets(zone, onnx_input) if zone else 0
        return ((onnx_input + offsets) * 1e6).astype("M8[us]")


def _is_numeric_date_column(cells: Cells) -> bool:
    """Return True if `cells` are valid numeric dates and their name does not imply a quantity."""
    name = re.sub(r"[_.-]|(?<=[a-z])(?=[A-Z])", " ", cells.name).lower()
    if cells.is_stored_as_categories or not cells.non_missing_cells:
        return False
    has_date_name = _DATE_NAME.search(name)
    if not (has_date_name or _EVENT_NAME.search(name)) and not (
        _AMBIGUOUS_NAME.search(name)
        and all(map(_is_compact_date_or_unix_time, cells.non_missing_cells))
    ):
        return False
    max_time = np.inf if has_date_name else _MAX_EVENT_TIME
    dates = map(parse_numeric_date, cells.non_missing_cells)
    return all(date and date.candidates[None] < max_time for date in dates)


def _is_weekend(seconds: np.ndarray) -> np.ndarray:
    return (np.floor(seconds / DAY) + EPOCH_WEEKDAY).astype(np.int64) % 7 >= 5


@dataclasses.dataclass(kw_only=True)
class DurationColumn(CyclicColumn):
    """A column of durations or times of day. Times of day also have daily cyclic features."""

    type_name = "duration"
    onnx_input = np.float64, "seconds, from midnight for a time of day; NaN if missing"

    minutes_first: bool
    has_only_pairs: bool
    """Whether all training cells had two fields, like 12:30, so `minutes_first` is ambiguous."""

    @classmethod
    def detect_type(cls, cells: Cells) -> str | None:
        if cells.series.dtype in (pl.Time, pl.Duration) or is_mostly_parsable(is_duration, cells):
            return "times of day or durations"
        return None

    @classmethod
    def fit(cls, cells: Cells, scaling: Scaling) -> base.FittedColumn:
        values, minutes_first, is_paired = read_durations(
            cells.table, cells.name, None, cells.missing
        )
        observed = numeric.get_observed_values(cells, values)
        is_time_of_day = observed.min() >= 0 and observed.max() <= DAY
        return cls.from_values(
            cells,
            values,
            observed,
            "standard" if scaling == "none" else scaling,
            periods=select_periods(observed, [DAY]) if is_time_of_day else [],
            minutes_first=minutes_first,
            has_only_pairs=bool((is_paired | np.isnan(values)).all()),
        )

    @property
    def details(self) -> str:
        return f", as {self._pair_format}" if self.has_only_pairs else ""

    @property
    def _pair_format(self) -> str:
        return "minutes:seconds" if self.minutes_first else "hours:minutes"

    def parse_cells(self, table: Table, name: str, missing: list[str]) -> np.ndarray:
        values, _, is_paired = read_durations(table, name, self.minutes_first, missing)
        if self.has_only_pairs and (bounds := self.value_range):
            alternative = values / 60 if self.minutes_first else values * 60
            is_in_range = (bounds.minimum <= alternative) & (alternative <= bounds.maximum)
            table.reject_cells(
                name,
                ~is_paired & is_in_range & bounds.is_outlier(values),
                "which is in the training range only if training cells such as 12:30 were not "
                f"{self._pair_format}. Use the training format, or train on cells with hours, "
                "minutes and seconds.",
            )
        return values

    def format_value(self, value: float) -> str:
        minutes, seconds = divmod(round(abs(value)), 60)
        return f"{'-' * (value < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"

    def sample_onnx_input(
        self, rng: np.random.Generator, row_count: int, missing: list[str]
    ) -> np.ndarray:
        values, bounds = super().sample_onnx_input(rng, row_count, missing), self.value_range
        return values.clip(bounds.minimum, bounds.maximum) if bounds else values

    def to_cells(self, onnx_input: np.ndarray) -> np.ndarray:
        return (onnx_input * 1e6).round().astype("m8[us]")
