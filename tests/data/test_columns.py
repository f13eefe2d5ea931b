import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from nnfs_cli.data.io.frames import to_table
from nnfs_cli.data.parsing.numbers import infer_number_style
from nnfs_cli.data.parsing.timeline import DateStyle, read_dates
from nnfs_cli.data.settings import Preprocess, Split
from nnfs_cli.preprocessing.columns import COLUMN_TYPES
from nnfs_cli.utils.errors import InputError, NnetWarning

ALL = Split(train=1)


def parse_cells(cells, **others):
    return infer_number_style(to_table({"x": cells, **others}), "x", [])[0]


def add_target(**columns):
    rows = len(next(iter(columns.values())))
    random = np.random.default_rng(0)
    return {**columns, "noise": random.normal(size=rows), "y": random.normal(size=rows)}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "1,234"], [1.5, 1.234]),
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["1\xa0234,5", "1'000", "7"], [1234.5, 1000, 7]),
        (["12,34,567"], [1234567]),
        (["$1,200", "-$5", "($7)"], [1200, -5, -7]),
        (["12%", "0.5 %"], [12, 0.5]),
        (["3.4 kg", "5kg", "6"], [3.4, 5, 6]),
        (["12,50 €", "3 €"], [12.5, 3]),
        (["\u22123", "4-", "(5)", "\uff16", " 1e3 "], [-3, -4, -5, 6, 1000]),
        (["1", "?", "NA", "#DIV/0!", "inf", " ", None], [1, *[np.nan] * 6]),
    ],
)
def test_number_parser_accepts_each_format(cells, expected):
    np.testing.assert_array_equal(parse_cells(cells), expected)


def test_ambiguous_decimal_mark_is_resolved_by_other_columns_or_setting(prepare_data):
    assert parse_cells(["1,200"], other=["0.5"]) == 1200
    assert parse_cells(["1,200"], other=["0,5"]) == 1.2
    assert parse_cells(["1.200"], other=["0,5"]) == 1200
    table = add_target(x=["1,200", "3,400", "5,600"])
    with pytest.raises(InputError, match=r"column 'x' is '1,200'.*dataset\.decimal"):
        prepare_data(table, ALL)
    assert prepare_data(table, ALL, decimal=".").encoder.columns[0].fill_value == pytest.approx(
        3400
    )
    assert prepare_data(table, ALL, decimal=",").encoder.columns[0].fill_value == pytest.approx(3.4)


def test_missing_markers_are_counted_and_flagged(houses, prepare_data):
    for row, marker in enumerate(["?", "NA", "#DIV/0!", "inf", " ", "-999"], 3):
        houses[row][0] = marker
    data = prepare_data(houses, missing="-999")
    assert data.summaries[0].column_type == "number"
    assert "6 missing values" in data.summaries[0].reason
    assert data.features[:, data.encoder.columns[0].feature_indices[-1]].sum() == 6
    assert np.isfinite(data.features).all()


@pytest.mark.parametrize("row", [1, 17, 40])
@pytest.mark.parametrize("word", ["oops", "3 g"])
def test_number_column_error_names_invalid_cell(row, word, houses, prepare_data):
    houses[row][0] = word
    with pytest.raises(InputError, match=f"line {row + 1}: column 'area' is '{word}'"):
        prepare_data(houses)
    assert prepare_data(houses, missing=[word]).summaries[0].column_type == "number"


def test_recurring_word_among_few_numbers_becomes_category_with_warning(prepare_data):
    with pytest.warns(NnetWarning, match=r"row 4: column 'x' is '3\+'"):
        data = prepare_data(add_target(x=["0", "1", "2", "3+"] * 5), ALL)
    assert data.encoder.columns[0].levels == ["0", "1", "2", "3+"]


@pytest.mark.parametrize(
    "labels", [["None", "NA", "01", "1", "yes"], ["01", "1"], ["None", "NA"], ["1", "2", "None"]]
)
def test_labels_stay_distinct_and_keep_spelling(labels, prepare_data):
    cells = labels * 6
    rows = [[index % 7, cell, cells[index // 2]] for index, cell in enumerate(cells)]
    data = prepare_data([["x", "y", "word"], *rows], ALL, columns={"word": "category"})
    assert [data.encoder.task.classes[int(index)] for index in data.targets[:, 0]] == cells
    assert data.encoder.columns[1].levels == sorted(labels)


def test_codes_and_na_are_categories(prepare_data):
    data = prepare_data(add_target(a=["01", "1", "02"] * 4, b=["NA", "EU", "None"] * 4), ALL)
    assert [c.levels for c in data.encoder.columns[:2]] == [["01", "02", "1"], ["EU", "NA", "None"]]


@pytest.mark.parametrize(
    "date_format",
    [
        "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%d-%b-%y",
        "%a, %d %b %Y", "%Y-%m-%dT00:00:00Z", "%Y-%m-%d 00:00+02:00", "%m/%d/%Y 12:00 AM",
    ],
)  # fmt: skip
def test_date_features_are_independent_of_format(date_format, houses, prepare_data, assert_clean):
    for row in houses[1:]:
        row[3] = f'"{row[3].strftime(date_format)}"'
    assert_clean(prepare_data(houses))


@pytest.mark.parametrize("cell", ["2024-01-31", "2024-01-31 10:20:30", "2024-01-31T10:20:30.5Z"])
def test_date_fast_path_matches_general_parser(cell):
    long, short = (
        read_dates(to_table({"x": [cell] * n}), "x", DateStyle(), [])[0] for n in (200, 1)
    )
    expected = datetime.datetime.fromisoformat(cell).replace(tzinfo=datetime.UTC).timestamp()
    assert long[0] == short[0] == expected


def test_ambiguous_day_order_requires_setting(prepare_data):
    table = add_target(x=["01/02/2024", "03/04/2024", "05/06/2024"])
    with pytest.raises(InputError, match=r"row 1: column 'x'.*dataset\.day_first"):
        prepare_data(table, ALL)
    encoder = prepare_data(table, ALL, day_first=True).encoder
    day_first, iso = (
        encoder.transform({"x": [x], "noise": [0]}) for x in ("01/02/2024", "2024-02-01")
    )
    np.testing.assert_array_equal(day_first, iso)
    with pytest.raises(InputError, match="day first"):
        encoder.transform({"x": ["02/13/2024"], "noise": [0]})


def test_date_column_encodes_covered_cycles(prepare_data):
    days = np.datetime64("2024-01-01") + np.arange(21)  # three weeks from a Monday
    data = prepare_data(add_target(x=days), ALL)
    _, sine, _, weekend = data.features[:, data.encoder.columns[0].feature_indices].T
    np.testing.assert_allclose(sine[:7], sine[7:14], atol=1e-6)
    assert weekend[:7].tolist() == [0, 0, 0, 0, 0, 1, 1]


def test_uninformative_columns_are_dropped_with_reason(prepare_data):
    table = add_target(
        counter=np.arange(30),
        customer_id=np.arange(30)[::-1] * 7,
        code=[f"C{i}" for i in range(30)],
        same=["a"] * 30,
        five=[5] * 30,
        blank=[None] * 30,
    )
    data = prepare_data(to_table(table).frame.with_columns(lists=pl.Series([[1]] * 30)))
    column_types = [summary.column_type for summary in data.summaries]
    assert [name for name in column_types if name not in ("target", *COLUMN_TYPES)] == [
        "id", "id", "id", "constant", "constant", "empty", "nested",
    ]  # fmt: skip
    assert data.encoder.shape.size == 1


def test_id_detection_keeps_sole_input_column(prepare_data):
    assert (
        prepare_data({"x": np.arange(50), "y": 3 * np.arange(50) + 1}).summaries[0].column_type
        == "number"
    )


@pytest.mark.parametrize(("center", "step"), [(0, 1e-20), (1e9, 1), (0, 1e200), (0, 1e-200)])
def test_scaling_preserves_tiny_and_large_values(center, step, prepare_data):
    data = prepare_data(add_target(x=[str(center + sign * step) for sign in (-1, 1) * 5]), ALL)
    np.testing.assert_allclose(data.features[:, 0], (-1, 1) * 5)


@pytest.mark.parametrize(("x", "scale"), [([0, 1, 2, 3, 1000] * 3, 2), ([0, 2, 2, 2, 10], 5)])
def test_robust_scaling_matches_formula(x, scale, prepare_data):
    z = (np.array(x) - 2) / scale
    data = prepare_data(add_target(x=x), ALL, Preprocess(features="robust"))
    np.testing.assert_allclose(data.features[:, 0], z / np.sqrt(1 + (z / 3) ** 2), rtol=1e-6)


def test_high_cardinality_column_is_one_capped_code_column(prepare_data, monkeypatch):
    monkeypatch.setattr("nnfs_cli.preprocessing.columns.category.MAX_LEVELS", 100)
    data = prepare_data(add_target(x=[f"v{i % 150}" for i in range(1500)] + ["once"]), ALL)
    assert (data.encoder.shape.size, data.encoder.shape.levels) == (2, [101])
    assert set(data.features[:, -1]) == set(range(151))  # only target encoding uses the last 50
    assert data.features[-1, -1] == 0


def test_numbers_named_like_codes_are_categories(prepare_data):
    codes = np.arange(60) % 12 * 1000 + 1234
    names = ["zip", "Postal Code", "store_id", "storeId", "paid", "humid"]
    data = prepare_data(dict.fromkeys(names, codes) | {"y": np.arange(60) % 5})
    assert [summary.column_type for summary in data.summaries[:-1]] == ["category"] * 4 + [
        "number"
    ] * 2


def test_pandas_numeric_categorical_is_category(prepare_data):
    grades = [3, 1, 2, None] * 10
    frame = pd.DataFrame({"grade": pd.Categorical(grades), "y": np.sqrt(np.arange(40))})
    data = prepare_data(frame)
    assert data.encoder.columns[0].levels == ["", "1", "2", "3"]
    np.testing.assert_array_equal(data.encoder.transform({"grade": grades}), data.features)


def test_number_column_rejects_mixed_currencies(prepare_data):
    with pytest.raises(InputError, match=r"row 3.*'¥900'.*one currency"):
        prepare_data({"price": ["$5", "$7", "¥900", "$6"], "y": [0.5, 1.5, 2.5, 3.5]})
