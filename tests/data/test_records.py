"""The single-record fast path matches the table path for any cell value."""

import datetime
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest

from nnfs_cli.config import RawConfig
from nnfs_cli.data.io.files import read_chunks
from nnfs_cli.data.io.frames import extract_single_row, to_table
from nnfs_cli.data.settings import Dataset, Preprocess, Split
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import make_plan
from nnfs_cli.pipeline.preparation import prepare_dataset
from nnfs_cli.preprocessing import encoder as encoder_module
from nnfs_cli.preprocessing.drift import DriftCollector
from nnfs_cli.preprocessing.encoder import Encoder
from nnfs_cli.store.serialization import deserialize, serialize
from nnfs_cli.utils.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::nnfs_cli.utils.errors.NnetWarning")
EDGE_CASE_CELLS = [
    *(None, True, False, 0, 1, 1.0, 0.0, -0.0, 0.2, 7, -999, 77, 1e9, 1e300, 2**63, 10**400),
    *(np.nan, np.inf, "", " ", "NA", "nan", "-inf", "77", "-999", "3", " 3.5 ", "1.234", " 1.234"),
    *("1,234", "1,5", "1e3", "1_0", "$1,200", "€5", "20%", "3 kg", "yes", "OSLO", "\ud800", "1:30"),
    *("2024-01-31", "01/02/2024", "2024-01-31T10:00:00Z", 20240131, datetime.date(2024, 1, 31)),
]


def make_records(rows):
    random = np.random.default_rng(0)
    return [
        {
            "size": round(random.normal(5, 2), 3),
            "rooms": -999 if row % 9 == 0 else int(random.integers(1, 7)),
            "age": None if row % 7 == 0 else round(random.uniform(1, 60), 1),
            "price": f"${random.integers(900, 9000):,}",
            "rate": f"{random.integers(10, 40)}%",
            "city": ["Oslo", "Rome", "Lima", None][row % 4],
            "street": f"s{random.integers(30)}",
            "garden": bool(random.integers(2)),
            "sold": str(datetime.date(2022, 1, 1) + datetime.timedelta(int(random.integers(900)))),
            "wait": f"{random.integers(1, 9)}:{random.integers(10, 60)}:00",
            "dose": ["<5", "trace", ">90"][row % 3] if row % 5 == 0 else str(row % 83),
            "y": ["low", "mid", "high"][int(random.integers(3))],
        }
        for row in range(rows)
    ]


def fit_encoder(scaling="standard"):
    dataset = Dataset(target="y", missing=["77"], columns={"dose": "mixed"})
    return prepare_dataset(
        to_table(make_records(200)), dataset, Split(), Preprocess(scaling), 0
    ).encoder


def try_transform(encoder, data):
    try:
        return encoder.transform(
            data, drift=(drift := DriftCollector())
        ).tolist(), drift.format_messages()
    except InputError as error:
        return str(error)


@pytest.mark.parametrize(("scaling", "note"), [("standard", "none"), ("robust", "2,5")])
def test_single_record_matches_table_features_warnings_and_errors(scaling, note):
    encoder, base_record = fit_encoder(scaling), make_records(2)[1] | {"note": note}
    for column in encoder.columns:
        for cell in EDGE_CASE_CELLS:
            record = [base_record | {column.name: cell}]
            assert extract_single_row(record)
            expected = try_transform(encoder, to_table(record))
            assert try_transform(encoder, record) == expected, record
            assert try_transform(encoder, record) == expected, record  # from the cell cache


def make_input_variants(cell, tmp_path):
    """Return a table in each input format, file first, with `cell` as the first `size` value."""
    first, second = make_records(3)[1] | {"size": cell}, make_records(3)[2]
    pl.DataFrame([first]).write_csv(tmp_path / "row.csv")
    (file,) = read_chunks(tmp_path / "row.csv")
    batches = [first, first], [first, second | {"size": 0}]
    frames = [
        constructor([first] * rows)
        for constructor in (pl.DataFrame, pd.DataFrame)
        for rows in (1, 2)
    ]
    return [file, [first], *batches, *frames]


def test_number_column_rejects_boolean_in_every_input_format(tmp_path):
    encoder = fit_encoder()
    for data in make_input_variants(True, tmp_path):
        with pytest.raises(InputError, match=r"'size' is '[Tt]rue', which is not a number"):
            encoder.transform(data)


@pytest.mark.parametrize("cell_type", [bool, int])
def test_binary_number_column_accepts_booleans_in_every_input_format(tmp_path, cell_type):
    table = to_table([row | {"size": cell_type(row["size"] > 5)} for row in make_records(200)])
    dataset = Dataset(target="y", columns={"size": "number", "dose": "mixed"})
    encoder = prepare_dataset(table, dataset, Split(), Preprocess("none"), 0).encoder
    encoder = deserialize(Encoder, serialize(encoder))
    for cell in (True, False):
        assert {encoder.transform(data)[0, 0] for data in make_input_variants(cell, tmp_path)} == {
            cell
        }


def test_features_ignore_the_decimal_mark_of_an_unused_column():
    encoder, record = fit_encoder(), make_records(2)[1] | {"size": "1,234"}
    pair = [[record | {"note": note}] for note in ("2.5", "2,5")]
    results = [try_transform(encoder, data) for data in pair]
    assert results == [try_transform(encoder, to_table(data)) for data in pair]
    assert results[0] == results[1]


def test_single_record_resolves_column_names_like_table():
    encoder, record = fit_encoder(), make_records(2)[1]
    for changed in (
        dict(reversed(record.items())),
        {name.upper(): cell for name, cell in record.items()},
        {f" {name}": cell for name, cell in record.items()},
        {name: cell for name, cell in record.items() if name != "city"},
    ):
        assert try_transform(encoder, [changed]) == try_transform(encoder, to_table([changed]))


def test_cell_cache_is_thread_safe_and_bounded(monkeypatch):
    monkeypatch.setattr(encoder_module, "_CELL_CACHE_SIZE", 20)
    encoder, rows = fit_encoder(), make_records(100)
    with ThreadPoolExecutor(4) as pool:
        single_results = list(pool.map(lambda record: encoder.transform([record])[0], rows))
    np.testing.assert_array_equal(single_results, encoder.transform(rows))
    assert len(encoder._cell_cache) <= 20 + 4


def test_single_record_prediction_matches_file_prediction(tmp_path):
    rows, config = make_records(200), {"dataset": {"target": "y"}, "training": {"epochs": 2}}
    predictor = Fit(
        make_plan(RawConfig(config | {"preset": "fast"}), to_table(rows))
    ).run_to_completion()
    pl.DataFrame(rows).write_csv(tmp_path / "rows.csv")
    (table,) = read_chunks(tmp_path / "rows.csv")
    labels, probabilities = predictor.predict(table), predictor.predict_proba(table)
    for index, record in enumerate(rows[:30]):
        columns = {name: [cell] for name, cell in record.items()}
        for data in ([record], columns, pl.DataFrame(columns), pd.DataFrame(columns)):
            assert extract_single_row(data)
            assert predictor.predict(data).tolist() == [labels[index]]
            np.testing.assert_allclose(predictor.predict_proba(data)[0], probabilities[index], 1e-5)
    with ThreadPoolExecutor(4) as pool:
        single_results = list(pool.map(lambda record: predictor.predict_proba([record])[0], rows))
    np.testing.assert_allclose(single_results, probabilities, 1e-5)
