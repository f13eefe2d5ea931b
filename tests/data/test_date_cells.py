import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from nnfs_cli.data.io.frames import to_table
from nnfs_cli.data.parsing import dates
from nnfs_cli.data.settings import Split
from nnfs_cli.preprocessing.encoder import Encoder
from nnfs_cli.store.migrations import migrate_encoder
from nnfs_cli.store.serialization import deserialize, serialize
from nnfs_cli.utils.errors import InputError

SECONDS = np.arange(40) * 2111 + 5
DURATIONS = pl.Series(SECONDS.astype("m8[s]").astype("m8[us]"))
TIME_STRINGS = [f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}" for s in SECONDS]
TIMESTAMPS = pl.Series(np.datetime64("2023-01-01", "us") + np.arange(120) * np.timedelta64(67, "h"))
OSLO = TIMESTAMPS.dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Oslo")


def format_times(times, suffix=""):
    return times.dt.strftime("%Y-%m-%d %H:%M:%S" + suffix)


def to_seconds(text):
    return np.datetime64(text, "s").astype(float)


def read_values(column, cells):
    return column.parse_cells(to_table({"x": cells}), "x", []).tolist()


@pytest.fixture
def prepare_column(prepare_data):
    def prepare_cells(cells, name="x", split=None, **settings):
        table = {name: cells, "y": np.random.default_rng(0).random(len(cells))}
        return prepare_data(table, split or Split(train=1), **settings)

    return prepare_cells


@pytest.fixture
def fit_column(prepare_column):
    """Fit a column and return it after a serialization round trip."""
    return lambda *arguments: deserialize(
        Encoder, serialize(prepare_column(*arguments).encoder)
    ).columns[0]


@pytest.mark.parametrize("suffix", ["csv", "ndjson", "parquet"])
@pytest.mark.parametrize("cells", [DURATIONS, pl.Series(TIME_STRINGS).str.to_time("%H:%M:%S")])
def test_duration_features_are_independent_of_file_format(
    cells, suffix, prepare_data, prepare_column, tmp_path
):
    if suffix == "csv" and cells.dtype == pl.Duration:
        cells = cells.dt.to_string()
    path, frame = tmp_path / f"t.{suffix}", pl.DataFrame({"x": cells, "y": np.sqrt(np.arange(40))})
    getattr(frame, f"write_{suffix}")(path)
    data, expected = prepare_data(path, Split(train=1)), prepare_column(TIME_STRINGS)
    assert expected.features.shape == (40, 3)
    np.testing.assert_array_equal(data.features, expected.features)
    np.testing.assert_array_equal(data.encoder.transform({"x": TIME_STRINGS}), expected.features)
    np.testing.assert_array_equal(expected.encoder.transform(frame), expected.features)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("9:30 PM", 77_400), ("12:05 am", 300), ("09:30", 34_200), ("26:00:01", 93_601),
        ("-0:01:30", -90), ("1:02.5", 62.5), ("1 day, 0:00:05", 86_405), ("1h 30m", 5400),
        ("-1 days +23:00:00", -3600), ("PT1M3S", 63), ("P1DT2H", 93_600), ("NA", np.nan),
        (None, np.nan),
    ],
)  # fmt: skip
def test_duration_parser_accepts_each_format(cell, expected, fit_column):
    np.testing.assert_array_equal(read_values(fit_column(TIME_STRINGS), [cell]), [expected])


@pytest.mark.parametrize("cell", [0.28, "P3M", "1:75", "2024-01-31 10:00", "soon"])
def test_duration_parser_rejects_invalid_cell(cell, fit_column):
    with pytest.raises(InputError, match=r"row 2: column 'x'.*not a time of day"):
        read_values(fit_column(TIME_STRINGS), ["1:00:00", cell])


def test_duration_column_stores_unit_of_two_field_times(fit_column):
    laps = fit_column(["34:06", "17:56", "41:36", "24:45"])
    assert read_values(laps, ["17:56"]) == read_values(laps, ["0:17:56"]) == [1076]
    assert read_values(laps, ["1:02:03"]) == [3723]
    assert read_values(fit_column(["0:34:06", "0:17:56", "0:41:36"]), ["17:56"]) == [1076]
    assert read_values(fit_column(["09:00", "17:30", "12:15"]), ["17:56"]) == [64_560]
    with pytest.raises(InputError, match=r"column 'x' is '34:06:00'.*minutes:seconds"):
        read_values(laps, ["34:06:00"])


def test_duration_inference_ignores_similar_values(fit_column):
    assert fit_column(["2020.10", "2021.11", "2022.03"]).type_name == "number"
    assert fit_column(["9:00 start", "9:30 start"] * 5).type_name == "category"
    assert fit_column(["P5S", "P3H"] * 5).type_name == "category"
    assert fit_column(["5 m", "7 m", "12 m", "3 m"]).type_name == "number"


@pytest.mark.parametrize("row_count", [10, 120])
@pytest.mark.parametrize("zone", ["-05:00", " EST", " -0500", " GMT-5"])
def test_date_column_converts_other_zones_to_training_zone(
    zone, row_count, fit_column, prepare_column
):
    cells = format_times(TIMESTAMPS[:row_count], zone)
    np.testing.assert_array_equal(
        prepare_column(cells).features, prepare_column(TIMESTAMPS[:row_count]).features
    )
    column, friday_night = fit_column(cells), to_seconds("2023-03-03T22:00")
    equivalent_cells = [
        "2023-03-03 22:00",
        "2023-03-04T03:00Z",
        "2023-03-03 19:00 PST",
        "1677898800",
    ]
    assert read_values(column, equivalent_cells) == [friday_night] * 4
    assert read_values(column, pl.Series(equivalent_cells[:1]).str.to_datetime()) == [friday_night]
    assert read_values(column, OSLO) == read_values(column, format_times(TIMESTAMPS, "Z"))


def test_stored_zone_applies_daylight_saving_time(fit_column, prepare_column):
    column = fit_column(OSLO)
    assert read_values(column, ["2023-01-05 11:00Z", "2023-07-05 10:00Z"]) == read_values(
        column, ["2023-01-05 12:00", "2023-07-05 12:00"]
    )
    as_text = prepare_column(format_times(OSLO, "%z"))
    np.testing.assert_array_equal(as_text.features, prepare_column(OSLO).features)
    np.testing.assert_array_equal(as_text.encoder.transform({"x": OSLO}), as_text.features)


@pytest.mark.parametrize(
    "cells", [TIMESTAMPS, format_times(OSLO, "%z"), format_times(TIMESTAMPS, " IST")]
)
@pytest.mark.parametrize(
    "new_cells", [["2023-03-04 03:00Z"], TIMESTAMPS.dt.replace_time_zone("Asia/Tokyo")]
)
def test_date_column_rejects_inconvertible_zone(cells, new_cells, fit_column):
    with pytest.raises(InputError, match=r"row 1: column 'x'.*local time is ambiguous"):
        read_values(fit_column(cells), new_cells)


def test_date_column_with_many_offsets_uses_local_times(fit_column):
    column = fit_column([f"2023-03-0{day} 10:00+0{day}:00" for day in range(1, 5)])
    assert read_values(column, ["2023-03-04 08:00-07:00"]) == [to_seconds("2023-03-04T08:00")]


def test_time_split_orders_instants_and_durations(prepare_column):
    split = Split(kind="time", column="x", train=0.8, test=0.2)
    zoned = [f"2023-03-01 {20 - hour}:00-{2 * hour:02}:00" for hour in range(6)]
    for cells in (zoned, ["9:00", "10:00", "25:00", "31:00", "45:10", "1:00:00"]):
        assert (np.diff(prepare_column(cells, split=split).splitter.keys) > 0).all()


@pytest.mark.parametrize(
    ("name", "years", "short_year", "expected"),
    [
        ("dob", ["73", "86", "99", "04"], "50", 1950),
        ("dob", ["73", "86", "99", "04"], "30", 1930),
        ("dob", ["31", "45", "68", "15"], "31", 1931),
        ("born", ["1901", "1920", "1935"], "20", 1920),
        ("birth_date", ["21", "24", "26"], "29", 2029),
        ("hired", ["55", "62", "75", "90"], "55", 1955),
        ("matures", ["28", "45", "71"], "71", 2071),
        ("sold", ["2019", "2021", "2024"], "99", 1999),
    ],
)
def test_two_digit_year_uses_training_century(
    name, years, short_year, expected, fit_column, monkeypatch
):
    monkeypatch.setattr(dates, "_get_current_year", lambda: 2027)
    column = fit_column([f"06/15/{year}" for year in years], name)
    assert read_values(column, [f"06/15/{years[0]}"]) == [column.value_range.minimum]
    monkeypatch.setattr(dates, "_get_current_year", lambda: 2090)
    assert read_values(column, [f"06/15/{short_year}"]) == [to_seconds(f"{expected}-06-15")]


def test_two_digit_year_is_independent_of_other_rows(fit_column):
    column, cell = fit_column(["13/01/2023", "15/06/2024", "20/03/2024"]), "24-01-25 10:00:00"
    assert read_values(column, [*format_times(TIMESTAMPS), cell])[-1:] == read_values(
        column, [cell]
    )


@pytest.mark.parametrize("name", ["created_at", "updatedAt", "shipped_on", "dob"])
def test_serial_numbers_are_dates_under_event_name(name, fit_column):
    column = fit_column([44321, 45231, 44104, 44574], name)
    assert (
        read_values(column, [45231])
        == read_values(column, ["2023-11-01"])
        == [to_seconds("2023-11-01")]
    )


def test_serial_date_inference_ignores_other_numbers(fit_column):
    assert fit_column([44321, 45231, 44104], "salary").type_name == "number"
    assert fit_column([44321, 85000, 23000], "valued_at").type_name == "number"


def test_date_column_rejects_time_without_date(fit_column):
    with pytest.raises(InputError, match="column 'x' is '10:30', which is not a date"):
        read_values(fit_column(TIMESTAMPS), ["10:30"])


def test_migrated_date_column_keeps_legacy_zone_and_century(prepare_column):
    serialized = serialize(prepare_column(TIMESTAMPS).encoder)
    del serialized["columns"][0]["zones"], serialized["columns"][0]["last_year"]
    cells = ["2023-03-04 03:00+02:00", "2023-03-04 03:00", "15 Jun 68", "15 Jun 69"]
    expected = ["2023-03-04T01:00", "2023-03-04T03:00", "2068-06-15", "1969-06-15"]
    assert read_values(deserialize(Encoder, migrate_encoder(serialized)).columns[0], cells) == list(
        map(to_seconds, expected)
    )


def test_time_without_date_uses_sole_training_day(fit_column):
    column = fit_column([datetime.datetime(1899, 12, 31, hour) for hour in range(0, 24, 3)])
    assert read_values(column, ["6:30:00"]) == [to_seconds("1899-12-31T06:30")]


@pytest.mark.parametrize("zone", ["Europe/Oslo", datetime.timezone(datetime.timedelta(hours=5.5))])
def test_date_column_keeps_pandas_zone(zone, fit_column):
    times = pd.Series(TIMESTAMPS.to_numpy()).dt.tz_localize("UTC").dt.tz_convert(zone)
    column = fit_column(times.astype(str).tolist())
    assert read_values(column, times) == read_values(column, times.dt.tz_localize(None))


def test_duration_target_is_regression(prepare_data):
    assert (
        prepare_data({"x": np.sqrt(np.arange(40)), "y": DURATIONS}).encoder.task.name
        == "regression"
    )
