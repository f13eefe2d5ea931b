"""The schema is independent of row order, and a prediction depends only on its own row."""

import contextlib
import functools
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from nnfs_cli.commands.predict import resolve_read_options
from nnfs_cli.config import RawConfig
from nnfs_cli.data.io.files import read_chunks, read_table
from nnfs_cli.data.io.frames import to_table
from nnfs_cli.data.parsing.numbers import parse_numbers
from nnfs_cli.data.parsing.units import NumberStyle
from nnfs_cli.data.settings import (
    COLUMN_TYPE_NAMES,
    METRIC_NAMES,
    TASK_NAMES,
    Dataset,
    Preprocess,
    Split,
)
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import make_plan
from nnfs_cli.pipeline.preparation import prepare_dataset
from nnfs_cli.preprocessing.columns import COLUMN_TYPES
from nnfs_cli.preprocessing.tasks import METRICS, TASKS
from nnfs_cli.utils.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::nnfs_cli.utils.errors.NnetWarning")
# No shrinking phase: each example writes and reads files, so shrinking a failure takes minutes.
seeded = settings(max_examples=10, derandomize=True, deadline=None, phases=[Phase.generate])
ALL = Split(train=1)
COMMA_CELLS = [f"{n},{n % 10}" for n in range(1, 40)]


def add_target(**columns):
    row_count = len(next(iter(columns.values())))
    return pl.DataFrame({**columns, "y": np.random.default_rng(0).integers(900, size=row_count)})


def fit_encoder(frame, **options):
    dataset = Dataset(target="y", task="regression", keep_outliers=True, **options)
    return prepare_dataset(to_table(frame), dataset, ALL, Preprocess("none"), 0).encoder


def write_workbook(path, records):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, names := list(records[0]))
        for index, record in enumerate(records, 1):
            sheet.write_row(index, 0, [record[name] for name in names])
    return path


@functools.cache
def fit_predictor():
    """Train on y = point + 5 * comma + a city effect, so that a misparsed cell changes y."""
    random = np.random.default_rng(0)
    point, comma = random.uniform(0.5, 200, 150).round(2), random.uniform(1, 40, 150).round(1)
    frame = {
        "point": point,
        "comma": [str(value).replace(".", ",") for value in comma],
        "city": ["Oslo", "Rome", "Lima"] * 50,
        "y": point + 5 * comma + np.tile([100, 200, 300], 50) + random.normal(size=150),
    }
    config = {"dataset": {"target": "y"}, "training": {"epochs": 20}, "preset": "fast"}
    return Fit(make_plan(RawConfig(config), to_table(frame))).run_to_completion()


def test_settings_list_the_registry_keys():
    keys = [tuple(registry) for registry in (COLUMN_TYPES, TASKS, METRICS)]
    assert keys == [COLUMN_TYPE_NAMES, TASK_NAMES, METRIC_NAMES]


def test_typed_numbers_are_not_parsed_by_locale(tmp_path):
    encoder = fit_encoder(add_target(x=COMMA_CELLS))
    records = [{"x": 1.125}, {"x": "2,5"}, {"x": "1.125"}]
    (tmp_path / "new.jsonl").write_text('{"x": 1.125}\n\n{"x": "2,5"}\n{"x": "1.125"}\n')
    workbook = read_table(write_workbook(tmp_path / "new.xlsx", records), Dataset(header=True))
    for data in (records, workbook, read_table(tmp_path / "new.jsonl")):
        assert encoder.transform(data)[:, 0].tolist() == [1.125, 2.5, 1125]
    assert encoder.transform([{"x": Decimal("1.125")}]).item() == 1.125


def test_typed_numbers_keep_their_values_in_training(tmp_path, prepare_data):
    records = [
        {"x": n + 0.125, **row} for n, row in enumerate(add_target(z=COMMA_CELLS).to_dicts())
    ]
    data = prepare_data(write_workbook(tmp_path / "train.xlsx", records), ALL)
    assert data.encoder.columns[0].value_range.maximum == 38.125


@pytest.mark.parametrize("cells", [[165.125, "170,5"], ["1.500", "2.250", "1,5"]])
def test_cell_that_contradicts_the_decimal_mark_is_an_error(cells):
    encoder = fit_encoder(add_target(x=np.linspace(0.5, 200, 39)), decimal=".")
    assert encoder.transform({"x": cells[:-1]})[:, 0].tolist() == list(map(float, cells[:-1]))
    with pytest.raises(InputError, match=rf"row {len(cells)}: .*dataset\.decimal"):
        encoder.transform({"x": cells})


@pytest.mark.parametrize("cell", ["1,234", "1.234"])
def test_ambiguous_cell_without_training_evidence_is_an_error(cell):
    encoder = fit_encoder(add_target(x=range(5, 44)))
    assert encoder.transform({"x": ["1,5", "2.5"]})[:, 0].tolist() == [1.5, 2.5]
    with pytest.raises(InputError, match=r"row 2: .*dataset\.decimal"):
        encoder.transform({"x": ["2.5", cell]})


def test_decimal_override_applies_to_a_new_file(write_file):
    predictor, path = fit_predictor(), write_file("point;comma;city\n1,125;2,5;Oslo\n")
    (table,) = read_chunks(path, *resolve_read_options(predictor, path, ["dataset.decimal=,"]))
    expected = predictor.encode_features([{"point": 1.125, "comma": 2.5, "city": "Oslo"}])
    np.testing.assert_array_equal(predictor.encode_features(table), expected)


def test_day_first_override_applies_to_a_new_file(write_file):
    frame = add_target(day=[f"2024-{month:02}-15" for month in range(1, 13)] * 3)
    config = {"dataset": {"target": "y"}, "training": {"epochs": 1}, "preset": "fast"}
    predictor = Fit(make_plan(RawConfig(config), to_table(frame))).run_to_completion()
    path = write_file("day\n03/04/2024\n")

    def encode_file(*overrides):
        options = resolve_read_options(predictor, path, overrides)
        (chunk,) = read_chunks(path, *options)
        return [predictor.encode_features(t).tolist() for t in (chunk, read_table(path, *options))]

    for value, date in (("true", "2024-04-03"), ("false", "2024-03-04")):
        expected = predictor.encode_features({"day": [date]}).tolist()
        assert encode_file(f"dataset.day_first={value}") == [expected, expected]
    with pytest.raises(InputError, match=r"line 2: .*dataset\.day_first"):
        encode_file()


@pytest.mark.parametrize(
    "style",
    [
        NumberStyle(".", "", "", size_range=(1, 9000)),
        NumberStyle(",", "", "", size_range=(1, 9000)),
        NumberStyle(".", "", "$", size_range=(1, 9000)),
        NumberStyle(".", "K", "", size_range=(1, 9000)),
        NumberStyle("."),  # a format 1 model, which may store no unit or currency
    ],
)
def test_number_parsing_is_independent_of_other_cells(style):
    def parse_cells(cells):
        return parse_numbers(to_table({"x": cells}), "x", style, []).tolist()

    expected = {}
    for cell in ("$5", "€6", "7 GBP", "3 kg", "4 g", "5,", "1 200", "2K", "1.1M", "0.00007", "8"):
        with contextlib.suppress(InputError):
            (expected[cell],) = parse_cells([cell])
    assert len(expected) > 3
    assert parse_cells(list(expected)) == list(expected.values())


@pytest.mark.parametrize("step", [1, -1])
def test_thousands_points_are_inferred_in_any_row_order(prepare_data, step):
    rents = [f"{n:,}".replace(",", ".") for n in range(500, 1500, 5)]
    frame = add_target(rent=rents, area=[f"{n},5" for n in range(200)])[::step]
    assert (
        prepare_data(frame.write_csv(separator=";"), ALL).encoder.columns[0].value_range.maximum
        == 1495
    )
    ambiguous = frame.drop("area").write_csv(separator=";")
    with pytest.raises(InputError, match=r"column 'rent'.*dataset\.decimal"):
        prepare_data(ambiguous, ALL)
    assert prepare_data(ambiguous, ALL, decimal=",").encoder.columns[0].value_range.maximum == 1495


@seeded
@given(st.integers(0, 2**32))
def test_schema_is_independent_of_row_order(seed):
    rows = range(1200)
    frame = add_target(
        position=rows,
        rent=[f"{n + 300:,}".replace(",", ".") for n in rows],
        area=[f"{n % 90},5" if n > 1100 else str(n % 90) for n in rows],
        periodic=[str(n % 50) if n % 3 else f"word {'abcde'[n % 5]}" for n in rows],
        code=[f"{n % 7:03}" if n == 601 else str(n % 7) for n in rows],
    )
    shuffled = frame[np.random.default_rng(seed).permutation(len(frame))]
    expected, actual = (
        [(c.name, c.type_name, vars(c).get("style")) for c in fit_encoder(table).schema.columns]
        for table in (frame, shuffled)
    )
    assert actual == expected


def test_predictor_learns_effect_of_each_column():
    """The property test below would be vacuous if the model ignored an input."""
    record = {"point": 50.0, "comma": "10,5", "city": "Oslo"}
    changes = [{}, {"point": 150.0}, {"comma": "30,5"}, {"city": "Rome"}]
    predictions = fit_predictor().predict([record | change for change in changes])
    np.testing.assert_allclose(predictions, [202.5, 302.5, 302.5, 302.5], rtol=0.05)


RECORDS = st.fixed_dictionaries(
    {
        "point": st.integers(1000, 200_000).map(lambda n: n / 1000),
        "comma": st.sampled_from(["1,125", "1.125", "2,5", "17", "1.234,5", None]),
        "city": st.sampled_from(["Oslo", "ROME", "Paris", None]),
        "unused": st.sampled_from(["2,5", "2.5", "1.000", "text"]),
    }
)


@seeded
@given(records=st.lists(RECORDS, min_size=1, max_size=6))
def test_prediction_is_independent_of_other_rows_and_format(tmp_path_factory, records):
    predictor, directory = fit_predictor(), tmp_path_factory.mktemp("formats")
    expected = [predictor.predict([record | {"unused": None}]).item() for record in records]
    frame = pl.DataFrame(records)
    frame.write_csv(directory / "rows.csv")
    frame.write_parquet(directory / "rows.parquet")
    frame.write_ndjson(directory / "rows.jsonl")
    write_workbook(directory / "rows.xlsx", records)
    inputs = [records, frame, frame.drop("unused"), pd.DataFrame(records)]
    for path in directory.iterdir():
        inputs += read_chunks(path, *resolve_read_options(predictor, path, []))
    for data in inputs:
        np.testing.assert_allclose(predictor.predict(data), expected, rtol=1e-5)
    np.testing.assert_allclose(predictor.predict(records[::-1])[::-1], expected, rtol=1e-5)
