"""Values are parsed by their data type, independent of file format, batch and row order."""

import datetime
import json
import zoneinfo
from decimal import Decimal

import dateutil.tz
import numpy as np
import pandas as pd
import polars as pl
import pytest

from nnfs_cli import NNetRegressor
from nnfs_cli.config import RawConfig
from nnfs_cli.data.io.frames import to_table
from nnfs_cli.data.sampling import subsample_by_stride
from nnfs_cli.data.settings import Split
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import make_plan
from nnfs_cli.utils.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::nnfs_cli.utils.errors.NnetWarning")

TIMES = pl.Series(np.datetime64("2023-01-01", "us") + np.arange(120) * np.timedelta64(7, "h"))
NOISE = np.random.default_rng(0).random(120)


def train_predictor(columns, outputs=1, **config):
    layers = [{"type": "dense", "units": outputs}, *["softmax"] * (outputs > 1)]
    dataset = {"target": "y", "task": "classification" if outputs > 1 else "regression"}
    config |= {"dataset": dataset, "layers": layers, "training": {"epochs": 1}}
    return Fit(make_plan(RawConfig(config), to_table(columns))).run_to_completion()


def read_values(column, cells):
    return column.parse_cells(to_table({"x": cells}), "x", []).tolist()


def to_seconds(text):
    return np.datetime64(text, "s").astype(float)


@pytest.fixture
def fit_column(prepare_data):
    def fit(cells, name="x"):
        table = {name: cells, "y": np.random.default_rng(0).random(len(cells))}
        return prepare_data(table, Split(train=1)).encoder.columns[0]

    return fit


def test_missing_marker_matches_float32(prepare_data, tmp_path):
    x = np.where(NOISE < 0.1, -999.9, NOISE - 100).astype(np.float32)
    pl.DataFrame({"x": x, "y": NOISE}).write_parquet(tmp_path / "table.parquet")
    encoder = prepare_data(tmp_path / "table.parquet", missing=["-999.9"]).encoder
    expected = encoder.transform({"x": [None]})
    assert expected[0, -1] == 1
    for cells in ([-999.9], [np.float32(-999.9)], pd.Series([-999.9], dtype="Float32")):
        np.testing.assert_array_equal(encoder.transform({"x": cells}), expected)


def test_nested_json_is_dropped_unless_declared(prepare_data, write_file):
    records = [
        {"x": value, "tags": ["red"] * (index % 3), "address": {"city": index % 4}, "y": value**2}
        for index, value in enumerate(NOISE.tolist())
    ]
    path = write_file("\n".join(map(json.dumps, records)), "table.jsonl")
    assert [column.name for column in prepare_data(path).encoder.columns] == ["x"]
    encoder = prepare_data(path, columns={"tags": "category"}).encoder
    assert encoder.transform([{"x": 0.5, "tags": ["red"]}])[0, 1:].sum() == 1


class PytzLikeZone(datetime.tzinfo):
    zone = "GB"

    def utcoffset(self, time):
        return datetime.timedelta(0)


@pytest.mark.parametrize(("zone", "hour"), [("CET", 12), ("GB", 11), ("Japan", 19)])
def test_date_column_keeps_zone_without_slash(zone, hour, fit_column):
    column = fit_column(TIMES.dt.replace_time_zone("UTC").dt.convert_time_zone(zone))
    assert read_values(column, ["2023-07-05 10:00Z"]) == [to_seconds(f"2023-07-05T{hour}:00")]


@pytest.mark.parametrize("get_zone", [zoneinfo.ZoneInfo, dateutil.tz.gettz])
@pytest.mark.parametrize("convert", [pd.Series, list])
def test_date_column_keeps_zone_of_any_library(get_zone, convert, fit_column):
    times = pd.Series(TIMES.to_numpy()).dt.tz_localize("UTC").dt.tz_convert(get_zone("Europe/Oslo"))
    column = fit_column(convert(times))
    assert read_values(column, ["2023-07-05 10:00Z"]) == [to_seconds("2023-07-05T12:00")]


def test_date_column_keeps_pytz_zone(fit_column):
    assert fit_column([time.replace(tzinfo=PytzLikeZone()) for time in TIMES]).zones == ["GB"]


def test_estimator_keeps_types_of_dataframe_subclass():
    class Sales(pd.DataFrame):
        pass

    frame = Sales({"sold": TIMES.to_numpy(), "shop": pd.Categorical([1, 2, 3] * 40)})
    columns = NNetRegressor([], epochs=1).fit(frame, NOISE).predictor_.encoder.columns
    assert [(column.name, column.type_name) for column in columns] == [
        ("sold", "date"),
        ("shop", "category"),
    ]


def test_predictor_reads_pandas_and_numpy_scalars():
    predictor = train_predictor({"city": ["Oslo", "Bern", None] * 40, "time": TIMES, "y": NOISE})
    expected = [{"city": None, "time": "2023-01-05 12:00"}, {"city": "Oslo", "time": None}]
    records = [
        {"city": pd.NA, "time": np.datetime64("2023-01-05T12:00", "ns")},
        {"city": "Oslo", "time": pd.NaT},
    ]
    for rows in (slice(0, 1), slice(1, 2), slice(0, 2)):
        actual = predictor.encode_features(records[rows])
        np.testing.assert_array_equal(actual, predictor.encode_features(expected[rows]))


@pytest.mark.parametrize(
    ("labels", "expected"), [(["1.50", "2.25"], [1.5, 2.25]), (["0.00", "10.00"], [0, 10])]
)
def test_decimal_labels_are_numbers(labels, expected):
    columns = {"x": NOISE, "y": list(map(Decimal, labels)) * 60}
    predictor = train_predictor(columns, outputs=2)
    assert predictor.task.classes == expected
    assert predictor.predict(columns).dtype == np.array(expected).dtype
    assert not predictor.task.find_unknown_labels(to_table(columns)).any()


def test_subsample_does_not_alias_with_periodic_rows():
    sample = subsample_by_stride(np.arange(15_000), 10_000)
    assert len(sample) <= 10_000
    assert (np.diff(sample) > 0).all()
    assert (sample % 2).mean() == pytest.approx(0.5, abs=0.03)


def test_date_column_keeps_daily_cycle_of_long_table(fit_column):
    times = np.datetime64("2000-01-01", "us") + np.arange(15_000) * np.timedelta64(12, "h")
    assert 86_400 in fit_column(times).periods


@pytest.mark.parametrize("zone", ["+10:00", "-08:00"])
def test_forecast_horizon_uses_local_time(zone):
    times = TIMES.dt.strftime("%Y-%m-%d %H:%M:%S" + zone)
    predictor = train_predictor({"x": times, "y": NOISE}, split={"kind": "time", "column": "x"})
    local = np.array(read_values(predictor.encoder.columns[0], times))
    assert np.abs(local - predictor.time_reference.last).min() < 1


@pytest.mark.parametrize("name", ["price_at", "balance_on", "valuedAt", "sales_to_date"])
def test_date_inference_ignores_amounts(name, fit_column):
    assert fit_column([14_321, 45_231, 24_104, 34_574], name).type_name == "number"


@pytest.mark.parametrize("row_count", [1, 120])
@pytest.mark.parametrize(
    "time", ["12:00:99", "12:00:60", "24:59", "24:00:01", "13:30 am", "12:00+99:00", "12:00+01:75"]
)
def test_date_column_rejects_invalid_time(time, row_count, fit_column):
    with pytest.raises(InputError, match="not a date"):
        read_values(fit_column(TIMES), [f"2023-01-05 {time}"] * row_count)


def test_duration_column_rejects_invalid_time_of_day(fit_column):
    with pytest.raises(InputError, match="not a time of day"):
        read_values(fit_column(["9:30 am", "1:30 pm", "2:45 pm"]), ["13:30 am"])


def test_day_order_is_not_inferred_from_new_batch(fit_column):
    column = fit_column(TIMES)
    expected = list(map(to_seconds, ["2023-01-13", "2023-01-14", "2023-02-01"]))
    assert read_values(column, ["13/01/2023", "01/14/2023", "01.02.2023"]) == expected
    with pytest.raises(InputError, match=r"row 2.*day or the month"):
        read_values(column, ["13/01/2023", "01/02/2023"])


@pytest.mark.parametrize(
    "cells",
    [
        ["01/02/55", "03/04/62", "25/06/90", "07/08/1975"],
        ["2023-01-05 10:00+01:00", "2023-07-05 10:00+02:00", "2023-08-05 10:00+02:00"],
        ["09:00", "17:30", "34:06", "12:15"],
    ],
)
def test_temporal_column_is_independent_of_order_and_batch(cells, fit_column):
    column = fit_column(cells)
    expected = read_values(column, cells)
    assert read_values(fit_column(cells[::-1]), cells) == expected
    assert [read_values(column, [cell])[0] for cell in cells] == expected
