"""The parsed value of a numeric cell depends only on the cell and the fitted schema."""

import json

import numpy as np
import polars as pl
import pytest

from nnfs_cli.data.io.frames import to_table
from nnfs_cli.data.settings import Split
from nnfs_cli.preprocessing.encoder import Encoder
from nnfs_cli.store.migrations import migrate_encoder
from nnfs_cli.store.serialization import deserialize, serialize
from nnfs_cli.utils.errors import InputError, NnetWarning

ALL = Split(train=1)
PERCENTS = [f"{n}%" for n in range(5, 65)]
YEARS = ["<1", *map(str, range(1, 21)), ">20", ">20"] * 3


def make_rows(cells, name="x"):
    random = np.random.default_rng(0)
    return [[name, "noise", "y"], *([cell, *random.normal(size=2).round(3)] for cell in cells)]


def make_frame(cells):
    noise, y = np.random.default_rng(0).normal(size=(2, len(cells)))
    return pl.DataFrame({"x": cells, "noise": noise, "y": y})


def make_target_rows(cells):
    return [["x", "y"], *zip(np.random.default_rng(0).normal(size=len(cells)), cells, strict=True)]


def round_trip_encoder(data):
    return deserialize(Encoder, json.loads(json.dumps(serialize(data.encoder))))


def read_values(data, cells):
    return round_trip_encoder(data).columns[0].parse_cells(to_table({"x": cells}), "x", []).tolist()


@pytest.mark.parametrize("make_table", [make_rows, make_frame])
def test_percentage_is_converted_for_unitless_column(make_table, prepare_data):
    fractions = prepare_data(make_table([n / 100 for n in range(5, 65)]), ALL)
    assert read_values(fractions, ["20%", "0.3", "33.3%"]) == [0.2, 0.3, 0.333]
    assert read_values(prepare_data(make_table(list(range(5, 65))), ALL), ["20%"]) == [20]
    with pytest.raises(InputError, match="column 'x' is '3 kg'"):
        read_values(fractions, ["3 kg"])


@pytest.mark.parametrize("cells", [["29%", "0%"], ["0.29", "0"], [0.29, 0], [29, 0]])
def test_percentage_column_accepts_stored_fraction(cells, prepare_data):
    assert read_values(prepare_data(make_rows(PERCENTS), ALL), cells) == [29, 0]


def test_percentage_column_rejects_ambiguous_scale(prepare_data):
    with pytest.raises(InputError, match=r"column 'x' is .*0\.2% or 20%"):
        read_values(prepare_data(make_rows(["0.1%", *PERCENTS]), ALL), [0.2])


def test_percentage_column_keeps_scale_of_unitless_training_cells(prepare_data):
    assert read_values(prepare_data(make_rows(["0.1%", "0.2", *PERCENTS]), ALL), [0.2]) == [0.2]


def test_number_column_stores_currency(prepare_data):
    data = prepare_data(make_rows([f"${n}" for n in range(100, 160)]), ALL)
    assert read_values(data, ["120 USD", "US$130", "140"]) == [120, 130, 140]
    with pytest.raises(InputError, match=r"column 'x' is '¥500'.* in \$"):
        read_values(data, ["¥500"])


def test_target_keeps_unit_and_currency(prepare_data):
    task = round_trip_encoder(prepare_data(make_target_rows(PERCENTS), ALL)).task
    assert task.center == [34.5]
    assert task.parse_targets(to_table({"y": ["0.2", "20%"]})).tolist() == [[20], [20]]
    task = round_trip_encoder(
        prepare_data(make_target_rows([f"€{n}" for n in range(100, 160)]), ALL)
    ).task
    with pytest.raises(InputError, match=r"column 'y' is '\$5'"):
        task.parse_targets(to_table({"y": ["$5"]}))


def test_migrated_column_without_unit_rejects_percentage(prepare_data):
    serialized = serialize(prepare_data(make_frame([n / 100 for n in range(5, 65)]), ALL).encoder)
    serialized["columns"][0]["style"] = {"decimal": None, "unit": None, "is_firm": False}
    column = deserialize(Encoder, migrate_encoder(serialized)).columns[0]
    assert column.parse_cells(to_table({"x": ["0.2 kg"]}), "x", []) == 0.2
    with pytest.raises(InputError, match="column 'x' is '20%'"):
        column.parse_cells(to_table({"x": ["20%"]}), "x", [])


@pytest.mark.parametrize("others", [["666", "120"], ["1.2M", "3bn"]])
def test_number_parser_applies_magnitude_suffixes(others, prepare_data):
    data = prepare_data(make_rows([f"{n}.5K" for n in range(1, 900, 30)] + others * 9), ALL)
    cells = ["666", "666.0K", "66.6K", "66600", "1.2M", "2 bn"]
    assert read_values(data, cells) == [666, 666_000, 66_600, 66_600, 1.2e6, 2e9]


def test_column_in_thousands_converts_other_magnitudes(prepare_data):
    data = prepare_data(make_rows([f"{n}K" for n in range(20, 80)]), ALL)
    assert read_values(data, ["50K", "1.2M", "66600"]) == [50, 1200, 66.6]


@pytest.mark.parametrize("unit", ["m", "K"])
def test_number_parser_treats_meters_and_kelvin_as_units(unit, prepare_data):
    data = prepare_data(make_rows([f"{n}{unit}" for n in range(270, 320)] + ["295", "301"]), ALL)
    assert read_values(data, [f"300{unit}", "300"]) == [300, 300]


@pytest.mark.parametrize(
    ("cells", "cell", "number", "template"),
    [
        (YEARS, ">20", 20, ">#"),
        ([*map(str, range(400, 460)), "V57", "V45", "V58"], "V57", 57, "v#"),
        ([f"{n}.5 {('kmpl', 'km/kg')[n % 2]}" for n in range(40)], "9.5km/kg", 9.5, "#km/kg"),
        (
            [f"{n / 10} out of 5 stars" for n in range(50)],
            "4.0 out of 5 stars",
            4,
            "#out of 5 stars",
        ),
        ([f"{n}{' p' * (n % 3 == 0)}" for n in range(-30, 30)], "-1,200.5 p", -1200.5, "#p"),
        ([*map(str, range(40)), *["unknown"] * 5], "Unknown", np.nan, "unknown"),
    ],
)
def test_mixed_column_keeps_number_and_template(cells, cell, number, template, prepare_data):
    data = prepare_data(make_rows(cells), ALL)
    column = data.encoder.columns[0]
    assert data.summaries[0].column_type == "mixed"
    assert "reads number and words" in data.summaries[0].reason
    np.testing.assert_array_equal(
        read_values(data, [cell]), [[number, column.templates.index(template)]]
    )
    features = round_trip_encoder(data).transform({"x": cells, "noise": [0] * len(cells)})
    np.testing.assert_array_equal(
        features[:, column.feature_indices], data.features[:, column.feature_indices]
    )


def test_mixed_column_summary_quotes_no_cell(prepare_data):
    (summary, *_) = prepare_data(
        make_rows(["3", *(f"{n / 10} Out of 5" for n in range(40, 90))]), ALL
    ).summaries
    assert summary.reason == "mixed numeric and text values; reads number and words"


def test_mixed_column_accepts_typed_numbers_and_warns_of_unknown_templates(prepare_data):
    data = prepare_data(make_rows(YEARS), ALL)
    assert read_values(data, [3, 20]) == read_values(data, ["3", "20"])
    assert read_values(data, ["20"]) != read_values(data, [">20"])
    with pytest.warns(NnetWarning, match="column 'x' has 1 cell with words.*'~5'"):
        data.encoder.transform({"x": ["~5"], "noise": [0]})


def test_mixed_column_has_grid_and_rejects_onnx_export(prepare_data):
    data = prepare_data(make_rows(YEARS), ALL)
    column = data.encoder.columns[0]
    points, settings = column.build_effect_grid(data.features, 5)
    assert points[[0, -1]] == pytest.approx([1, 20], abs=1e-4)
    assert np.column_stack(column.transform(settings[0]))[0, 1:].tolist() == [1, 0, 0]
    with pytest.raises(InputError, match=r"ONNX.*'x'"):
        column.export(None, [column], "x", [])


@pytest.mark.parametrize("text", ["Store {0}", "level_{0}", "I saw {0} cats", "{0} Road no. {0}"])
def test_mixed_inference_ignores_names_containing_digits(text, prepare_data):
    assert (
        prepare_data(make_rows([text.format(n % 30) for n in range(90)]), ALL)
        .summaries[0]
        .column_type
        == "category"
    )


def test_mixed_inference_ignores_labels_starting_with_digit(prepare_data):
    labels = ["1st phase", "2nd phase"] * 10 + [f"other {letter}" for letter in "abcdefghijkl"]
    assert prepare_data(make_rows(labels * 3), ALL).summaries[0].column_type == "category"


def test_non_numeric_cells_in_several_columns_emit_one_warning(prepare_data):
    ages = ["21", "26", "31", "50plus"] * 10
    table = {"age": ages, "size": range(40), "guess": ages[::-1], "set": ages, "y": range(40)}
    with pytest.warns(NnetWarning) as caught:
        prepare_data(table, ALL, columns={"set": "category"})
    (message,) = [
        str(warning.message) for warning in caught if "mostly numbers" in str(warning.message)
    ]
    assert "row 4: column 'age' is '50plus'" in message
    assert "The same applies to 'guess'. " in message


def test_target_with_suffix_is_rejected_with_line_number(prepare_data):
    with pytest.raises(InputError, match="line 3: column 'y' is '101 p'"):
        prepare_data(make_target_rows([f"{n}{' p' * (n % 3 == 2)}" for n in range(100, 220)]))


def test_unnamed_index_column_is_dropped(prepare_data):
    index = np.random.default_rng(0).permutation(500)[:60]
    assert prepare_data(make_rows(index, name="")).summaries[0].column_type == "id"
    assert prepare_data(make_rows(index + 0.5, name="")).summaries[0].column_type == "number"


@pytest.mark.parametrize("make_table", [make_rows, make_frame])
@pytest.mark.parametrize("name", ["x", "account_id"])
def test_recurring_long_codes_are_category(make_table, name, prepare_data):
    codes = [1234567890123456780 + n % 5 for n in range(60)]
    data = prepare_data(
        make_rows(codes, name)
        if make_table is make_rows
        else make_frame(codes).rename({"x": name}),
        ALL,
    )
    assert data.encoder.columns[0].levels == [str(code) for code in codes[:5]]


@pytest.mark.parametrize("sentinels", [[-9999], [-9999, -999], [-32768]])
@pytest.mark.parametrize("count", [60, 3000])
def test_sentinel_is_flagged_as_missing(sentinels, count, prepare_data):
    cells = [*np.linspace(-5, 30, count).round(2), *sentinels * (count // 10)]
    data = prepare_data(make_rows(cells), ALL)
    column = data.encoder.columns[0]
    assert f"{sentinels[-1]} read as missing" in data.summaries[0].reason
    assert data.features[:, column.feature_indices[-1]].sum() == len(cells) - count
    assert np.isnan(read_values(data, sentinels)).all()
    assert (
        read_values(prepare_data(make_rows(cells), ALL, keep_outliers=True), sentinels) == sentinels
    )


@pytest.mark.parametrize(
    "cells",
    [
        [*range(1990, 2020), *[0] * 9],
        [*range(0, 900, 20), *[999] * 9],
        [*(2**n for n in range(30)), *[2**31] * 9],
        [0, 1, 2, 500] * 9,
    ],
)
def test_sentinel_detection_ignores_zeros_caps_and_heavy_tails(cells, prepare_data):
    assert not prepare_data(make_rows(cells), ALL).encoder.columns[0].has_missing_flag


def test_target_sentinel_drops_row(prepare_data):
    with pytest.warns(NnetWarning) as warnings:
        data = prepare_data(make_target_rows([*np.linspace(1, 30, 50), *[-9999] * 6]), ALL)
    assert "-9999" in str(warnings[0].message)
    assert len(data.targets) == 50


THOUSANDS = [f"{n:,}" for n in range(1234, 41_000, 999)]


def make_csv(**columns):
    y = np.random.default_rng(0).integers(100, size=len(columns["x"]))
    return pl.DataFrame({**columns, "y": y}).write_csv()


def test_mixed_column_warns_of_ambiguous_comma(prepare_data):
    table = make_csv(
        x=[f"{cell} {'views' if i % 2 else 'likes'}" for i, cell in enumerate(THOUSANDS)]
    )
    with pytest.warns(
        NnetWarning, match=r"line 2: column 'x' is '1,234'.*is read as a thousands separator"
    ):
        assert read_values(prepare_data(table, ALL), ["2,500 views"])[0][0] == 2500
    assert read_values(prepare_data(table, ALL, decimal=","), ["2,500 views"])[0][0] == 2.5


def test_mixed_column_parses_indian_digit_grouping(prepare_data):
    data = prepare_data(make_rows(YEARS), ALL)
    assert read_values(data, [">1,23,456"])[0][0] == 123_456


def test_decimal_mark_inferred_from_one_cell_warns(prepare_data):
    cells = [*THOUSANDS, "12,34"]
    with pytest.warns(NnetWarning, match="'12,34', so the column's commas are read as decimal"):
        prepare_data(make_csv(x=cells), ALL)
    assert read_values(prepare_data(make_csv(x=cells), ALL, decimal=","), ["1,234"]) == [1.234]
    with pytest.raises(InputError, match="'12,34', which is not a number"):
        prepare_data(make_csv(x=cells), ALL, decimal=".")
    with pytest.raises(InputError, match=r"'12,34', which is not a number.*dataset\.decimal"):
        read_values(prepare_data(make_csv(x=THOUSANDS), ALL, decimal="."), cells)


@pytest.mark.parametrize("others", [["192.168.100.200", "10.0.0.1"], ["1,2", "1,2,3"]])
def test_decimal_mark_inference_ignores_addresses_and_lists(others, prepare_data):
    with pytest.raises(InputError, match="could mark thousands or decimals"):
        prepare_data(make_csv(x=THOUSANDS, other=others * 20), ALL, drop="other")


def test_decimal_mark_inference_is_independent_of_compaction(prepare_data):
    points, commas = ([f"{n}{mark}5" for n in range(40)] for mark in ".,")
    assert (
        prepare_data(make_csv(x=THOUSANDS, a=points), ALL).encoder.columns[0].value_range.minimum
        == 1234
    )
    with pytest.raises(InputError, match="could mark thousands or decimals"):
        prepare_data(make_csv(x=THOUSANDS, a=points, b=commas), ALL)
