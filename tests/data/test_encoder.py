import json
import unicodedata

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nnfs_cli.data.io.files import read_table
from nnfs_cli.data.io.frames import to_table
from nnfs_cli.data.io.header import ReadHints
from nnfs_cli.data.settings import Dataset, Split
from nnfs_cli.data.table import ParseOverrides
from nnfs_cli.preprocessing.encoder import Encoder, hash_rows
from nnfs_cli.store.serialization import deserialize, serialize
from nnfs_cli.utils.errors import InputError, NnetWarning


@pytest.fixture
def data(houses, prepare_data):
    return prepare_data(houses)


@pytest.fixture
def encode_rows(data, write_file):
    """Encode new rows as prediction does: with a stored encoder, from a file."""
    encoder = deserialize(Encoder, json.loads(json.dumps(serialize(data.encoder), allow_nan=False)))
    return lambda rows: encoder.transform(read_table(write_file(rows), data.dataset))


def test_feature_matrix_orders_numbers_flags_codes(data):
    encoder = data.encoder
    assert sorted(index for c in encoder.columns for index in c.feature_indices) == list(
        range(encoder.shape.size)
    )
    assert set(data.features[:, encoder.shape.count_columns("numbers") :].ravel()) == {0, 1}
    assert (data.features.dtype, data.features.flags.c_contiguous) == (np.float32, True)


def test_encoder_finds_columns_by_name(houses, data, encode_rows):
    rows = [["extra", *row[-2::-1]] for row in houses]
    rows[0] = [name.upper() for name in rows[0]]
    assert_array_equal(encode_rows(rows), data.features)
    with pytest.raises(InputError, match="lacks 'area'"):
        encode_rows([row[1:] for row in houses])


def test_encoder_single_row_matches_batch(houses, data, encode_rows):
    for index, row in enumerate(houses[1:]):
        assert_array_equal(encode_rows([houses[0], row])[0], data.features[index])


def test_encoder_accepts_empty_file(houses, data, encode_rows):
    assert encode_rows(houses[:1]).shape == (0, data.encoder.shape.size)


def test_encoder_features_are_independent_of_separator(houses, prepare_data, write_file):
    data = prepare_data(houses, separator=",")
    table = read_table(write_file(houses, separator=";"), data.dataset)
    assert_array_equal(data.encoder.transform(table), data.features)


def test_encoder_requires_override_for_another_decimal_mark(houses, prepare_data, write_file):
    data = prepare_data(houses, separator=",")
    rows = [[str(cell).replace(".", ",") for cell in row] for row in houses]
    path = write_file(rows, separator=";")
    with pytest.raises(InputError, match=r"line 2: column 'area'.*dataset\.decimal"):
        data.encoder.transform(read_table(path, data.dataset))
    table = read_table(path, Dataset(), ReadHints(overrides=ParseOverrides(",", None)))
    assert_array_equal(data.encoder.transform(table), data.features)


def test_encoder_parses_ambiguous_number_with_training_style(prepare_data):
    table = {"a": ["1.234,5", "2.000", "7"], "b": ["0.5", "1.25", "1.234"], "y": [0.1, 0.2, 0.4]}
    data = prepare_data(table, Split(train=1))
    for row in range(3):
        assert_array_equal(
            data.encoder.transform(to_table(table).take_rows([row]))[0], data.features[row]
        )


@pytest.mark.parametrize("end", [[], [""]])
def test_encoder_accepts_headerless_file_with_or_without_target(
    end, houses, prepare_data, write_file
):
    rows = [row[::-1] for row in houses[1:]]
    data = prepare_data([row + end for row in rows], target="column_1")
    for new_rows in (rows, [row[1:] for row in rows], [rows[0][1:]], [[*row, ""] for row in rows]):
        features = data.encoder.transform(read_table(write_file(new_rows), data.dataset))
        assert_array_equal(features, data.features[: len(new_rows)])
    with pytest.raises(InputError, match="4 columns and no header"):
        data.encoder.transform(read_table(write_file([row[2:] for row in rows]), data.dataset))


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [(2, "Atlantis", "'city' has 2 rows.*'Atlantis'"), (0, "", "'area' has 2 missing values")],
)
def test_unknown_categories_and_missing_values_warn_and_stay_finite(
    column, cell, message, houses, encode_rows
):
    houses[1][column] = houses[2][column] = cell
    with pytest.warns(NnetWarning, match=message):
        assert np.isfinite(encode_rows(houses)).all()


def test_encoder_keeps_extreme_value_finite(houses, encode_rows):
    houses[1][0] = 1e308
    with pytest.warns(NnetWarning, match="far outside"):
        assert np.isfinite(encode_rows(houses)).all()


def test_encoder_normalizes_known_category(houses, data, encode_rows):
    houses[1][2], houses[2][2] = " OSLO ", "new  york"
    houses[3][2] = unicodedata.normalize("NFD", "São Paulo")
    assert_array_equal(encode_rows(houses), data.features)


def test_stored_encoder_keeps_case_variants_distinct(prepare_data):
    encoder = prepare_data({"x": ["a", "b"] * 3, "y": np.arange(6) / 7}, Split(train=1)).encoder
    serialized = serialize(encoder)
    serialized["columns"][0]["levels"] = ["A", "a"]
    assert deserialize(Encoder, serialized).transform({"x": ["A", "a"]}).tolist() == [
        [1, 0],
        [0, 1],
    ]


def test_encoder_uses_training_column_types(prepare_data):
    encoder = prepare_data({"x": ["01", "02"] * 3, "y": np.arange(6) / 7}, Split(train=1)).encoder
    assert encoder.transform({"x": [2.0, 1.0]}).tolist() == [[0, 1], [1, 0]]


def test_large_target_is_decoded_to_original_units(prepare_data):
    x = np.linspace(0, 1, 30)
    data = prepare_data({"x": x, "y": 1_000_000 + 1000 * x})
    decoded = data.encoder.task.convert_outputs(data.targets)[:, 0]
    np.testing.assert_allclose(decoded, 1_000_000 + 1000 * x, rtol=0, atol=1e-3)


def test_unknown_label_message_lists_known_classes(data):
    listing = "unseen in training: 'mid'. The classes are 'high', 'low'"
    with pytest.warns(NnetWarning, match=listing):
        indices = data.encoder.task.parse_targets(to_table({"y": ["LOW", "mid", None]}))
    assert_array_equal(indices[:, 0], [1, np.nan, np.nan])
    with pytest.raises(InputError, match=listing):
        data.encoder.task.parse_targets(to_table({"y": ["mid"]}))


def test_row_hashes_identify_training_rows_in_another_file(houses, data, write_file):
    table = read_table(write_file([row[::-1] for row in houses], separator="\t"))
    hashes = hash_rows(data.encoder.transform(table), data.encoder.task.parse_targets(table))
    is_training_row = np.isin(hashes, data.row_hashes[data.splits["train"]])
    assert_array_equal(np.flatnonzero(is_training_row), data.splits["train"])


def test_encoder_is_independent_of_threads_and_blocks(houses, data, prepare_data, monkeypatch):
    monkeypatch.setattr("nnfs_cli.preprocessing.encoder._MIN_THREADED_ROWS", 1)
    monkeypatch.setattr("nnfs_cli.preprocessing.encoder._BLOCK_ROWS", 7)
    threaded = prepare_data(houses)
    assert_array_equal(threaded.features, data.features)
    assert_array_equal(threaded.row_hashes, data.row_hashes)
