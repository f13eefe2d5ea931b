import csv
import gzip
import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nnfs_cli.data.io import compaction, delimited, formats
from nnfs_cli.data.io.files import load_dataset, read_chunks, read_table
from nnfs_cli.data.io.frames import to_table
from nnfs_cli.data.parsing.normalization import factorize_cells
from nnfs_cli.data.settings import Dataset, Split
from nnfs_cli.utils.errors import InputError, NnetWarning

FINGERPRINTS = {
    "iris": "7965d2bab37e7700",
    "wine": "3b7c8f951f0e8322",
    "breast_cancer": "a5e88a7dd0b41a86",
    "digits": "adeae2230837804c",
    "diabetes": "0be52e50900b324e",
}


def format_rows(rows, separator=",", end="\n", cell=str):
    return "".join(separator.join(map(cell, row)) + end for row in rows)


def to_frame(rows):
    return pl.DataFrame(rows[1:], rows[0], orient="row")


def quote_cell(cell):
    return f'"{cell}"'


DIALECTS = {
    "semicolons": lambda rows: format_rows(rows, ";"),
    "tabs": lambda rows: format_rows(rows, "\t"),
    "bars": lambda rows: format_rows(rows, "|"),
    "runs of spaces": lambda rows: format_rows(rows, "   ", cell=quote_cell),
    "spaces and a tab": lambda rows: format_rows(rows, "  ", cell=quote_cell).replace(
        '  "low', '\t"low'
    ),
    "space after separator": lambda rows: format_rows(rows, ", "),
    "space before quotes": lambda rows: format_rows(rows, ", ", cell=quote_cell),
    "quoted": lambda rows: format_rows(rows, cell=quote_cell),
    "bom": lambda rows: "\ufeff" + format_rows(rows, cell=quote_cell),
    "crlf": lambda rows: format_rows(rows, end="\r\n"),
    "cr": lambda rows: format_rows(rows, end="\r"),
    "mixed line ends": lambda rows: (
        format_rows(rows[:9], end="\r\n") + format_rows(rows[9:], end="\r")
    ),
    "no final line end": lambda rows: format_rows(rows).rstrip(),
    "blank lines": lambda rows: "\n" + format_rows(rows, end="\n\n") + "  \n",
    "bare separators": lambda rows: (
        format_rows(rows[:5]) + ",,,,,\n" + format_rows(rows[5:]) + ",,,,,\n"
    ),
    "trailing separator": lambda rows: format_rows(rows, end=",\n"),
    "trailing separator below": lambda rows: (
        format_rows(rows[:1]) + format_rows(rows[1:], end=",\n")
    ),
    "trailing separator above": lambda rows: (
        format_rows(rows[:1], end=",\n") + format_rows(rows[1:])
    ),
    "sep line": lambda rows: "sep=;\n" + format_rows(rows, ";"),
    "decimal commas": lambda rows: format_rows(rows, ";").replace(".", ","),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialects_match_clean_file(dialect, houses, prepare_data, assert_clean):
    assert_clean(prepare_data(DIALECTS[dialect](houses)))


@pytest.mark.parametrize(
    ("position", "extra"),
    [
        (0, "Sales, 2024\n"),
        (0, "Sales,,,,,\n,,,,,\n"),
        (0, "Exported by,Ann,,,,\nDate,2024-01-31,,,,\n"),
        (0, "Size,,Place,Sale,,Result\n"),
        (1, "m2,count,,date,,\n"),
        (20, "Subtotal,70,,,,\n"),
        (41, "200000,140,Total,,,\n"),
    ],
)
def test_reader_skips_titles_units_and_totals(position, extra, houses, prepare_data, assert_clean):
    with pytest.warns(NnetWarning, match=f"line {position + 1}.*skipped as"):
        data = prepare_data(format_rows(houses[:position]) + extra + format_rows(houses[position:]))
    assert_clean(data)


def test_reader_detects_unlabeled_total_by_column_sums(write_file):
    rows = [[i % 7 + 1, i % 5 + 1] for i in range(20)]
    with pytest.warns(NnetWarning, match="line 22.*totals"):
        assert len(read_table(write_file([["x", "y"], *rows, np.sum(rows, axis=0)]))) == 20
    assert len(read_table(write_file([["x", "y"], *rows, [500, 900]]))) == 21


@pytest.mark.parametrize(
    "brands",
    [
        ["Total", "Shell", "Esso", "Aral"],
        ["Shell", "Esso", "Total", "Aral"],
        ["Total", "Shell", "Esso", "Total"],
    ],
    ids=["first", "in the middle", "last, and also above"],
)
def test_reader_keeps_total_category_unless_unique_and_last(brands, write_file):
    rows = [["brand", "y"], *zip(brands, [1, 2, 3, 6], strict=True)]
    assert read_table(write_file(rows)).frame["brand"].to_list() == brands


def test_reader_skips_final_total_with_warning(write_file):
    with pytest.warns(NnetWarning, match="line 5.*totals"):
        table = read_table(write_file("brand,y\nAral,1\nShell,2\nEsso,3\nTotal,6\n"))
    assert table.frame["brand"].to_list() == ["Aral", "Shell", "Esso"]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
@pytest.mark.parametrize("cells", [["b", None, " a", "a", "?"], ["b", "a"], [None]])
def test_factorize_cells_codes_each_cell_of_long_column(cells, dtype):
    words, codes = factorize_cells(pl.Series(cells * 1001, dtype=dtype), ["?"])
    assert [words[code] for code in codes] == [(cell or "").strip(" ?") for cell in cells] * 1001


@pytest.mark.parametrize(("name", "prefix"), FINGERPRINTS.items())
def test_builtin_dataset_fingerprints_are_stable(name, prefix):
    assert load_dataset(Dataset(type=name), Split(), 0).fingerprint.startswith(prefix)


@pytest.mark.parametrize("cell_count", [5, 7])
def test_reader_rejects_ragged_row_with_line_number(cell_count, houses, prepare_data):
    houses[30] = (houses[30] * 2)[:cell_count]
    with pytest.raises(InputError, match=f"line 32 has {cell_count} cells"):
        prepare_data("\n" + format_rows(houses))


def test_reader_rejects_unclosed_quote(houses, prepare_data):
    houses[30][-1] = '"low'
    with pytest.raises(InputError, match="line 31 opens a quote"):
        prepare_data(houses)


def test_reader_keeps_first_row_of_headerless_file(houses, prepare_data, assert_clean):
    assert_clean(prepare_data(houses[1:], target="column_6"))


def test_ambiguous_header_error_names_setting(write_file):
    path = write_file("ant,bee\ncat,dog\neel,fox\n")
    with pytest.raises(InputError, match=r"dataset\.header"):
        read_table(path)
    assert len(read_table(path, Dataset(header=False))) == 3
    assert len(read_table(path, Dataset(target="bee"))) == 2


def test_reader_accepts_years_as_column_names(write_file):
    path = write_file("land,2019,2020\nA,1.5,2\nB,2.5,3\nC,3.5,4\n")
    assert read_table(path, Dataset(target="2020")).frame.columns == ["land", "2019", "2020"]


def test_reader_makes_blank_and_duplicate_names_unique(write_file):
    assert read_table(write_file(",a,a\n1,2,3\n")).frame.columns == ["column_1", "a", "a_2"]


def test_reader_treats_pattern_like_names_literally(houses, prepare_data, assert_clean):
    assert_clean(prepare_data([["*", "^a.*$", "[red]", "=SUM(A1)", "花园", "y"], *houses[1:]]))


def test_encoding_error_names_setting(houses, prepare_data, assert_clean):
    with pytest.raises(InputError, match=r"dataset\.encoding"):
        prepare_data(format_rows(houses).encode("cp1252"))
    for encoding in ("cp1252", "utf-16"):
        assert_clean(prepare_data(format_rows(houses).encode(encoding), encoding=encoding))


def test_prepared_arrays_are_independent_of_file_format(
    houses, prepare_data, write_file, tmp_path, assert_clean
):
    frame = to_frame(houses)
    frame.write_parquet(tmp_path / "t[1].parquet")
    frame.write_excel(tmp_path / "t.XLSX")
    frame.write_ndjson(tmp_path / "t.jsonl")
    np.savez(tmp_path / "t.npz", **{c.name: np.array(c.cast(str).to_list()) for c in frame})
    for name in ("t[1].parquet", "t.XLSX", "t.jsonl", "t.npz"):
        assert_clean(prepare_data(tmp_path / name))
    assert_clean(prepare_data(write_file(gzip.compress(format_rows(houses).encode()), "t.data.gz")))
    assert_clean(prepare_data(frame))
    assert_clean(prepare_data(pd.DataFrame(houses[1:], columns=houses[0])))
    assert_clean(prepare_data(np.array(houses[1:], dtype=object), target="column_6"))


def test_to_table_keeps_pandas_missing_values_and_types():
    frame = pd.DataFrame(
        {
            "whole": pd.array([1, None], "Int64"),
            "word": pd.Categorical(["a", None]),
            "mixed": [1, "b"],
            "when": pd.to_datetime(["1970-01-01T01:00+01:00", None]),
        }
    )
    first, second = to_table(frame).frame.rows()
    assert first == (1, "a", "1", "1970-01-01 01:00:00+01:00")
    assert second == (None, None, "b", None)


def test_npz_reader_numbers_matrix_columns(tmp_path):
    np.savez(tmp_path / "t.npz", X=np.eye(3)[:, :2], y=np.arange(3))
    assert read_table(tmp_path / "t.npz").frame.columns == ["X_1", "X_2", "y"]


def test_workbook_reader_keeps_tiny_numbers_codes_and_late_text(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        workbook.add_worksheet("Notes").write(0, 0, "Read me")
        sheet = workbook.add_worksheet("Data")
        for row, cells in enumerate([["x", "code"], *[[1e-20, "01"]] * 1200, ["oops", "1"]], 2):
            sheet.write_row(row, 1, cells)
    with pytest.warns(NnetWarning, match="'Data'"):
        table = read_table(tmp_path / "t.xlsx")
    assert (float(table.frame["x"][0]), table.frame["code"][0]) == (1e-20, "01")
    assert table.describe_cell("x", 1200) == "t.xlsx row 1204: column 'x' is 'oops'"
    with pytest.raises(InputError, match="Did you mean Data"):
        read_table(tmp_path / "t.xlsx", Dataset(path=tmp_path / "t.xlsx", sheet="Date"))


def test_jsonl_error_names_invalid_line(write_file):
    with pytest.raises(InputError, match="line 3"):
        read_table(write_file(json.dumps({"x": 1}) + "\n\n{oops}\n", "t.jsonl"))


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.npz", "t.csv.gz", "t.jsonl", "t.csv"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04\xff\xfe"])
def test_read_table_rejects_corrupt_files(name, content, write_file):
    with pytest.raises(InputError, match=name):
        read_table(write_file(content, name))


CELLS = st.text('ab1 ,"\n', max_size=4).map(lambda cell: "x" + cell)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), max_examples=40)
@given(rows=st.lists(st.tuples(CELLS, CELLS, st.none() | CELLS), max_size=12))
def test_read_chunks_round_trips_csv_rows(rows, write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 20)
    monkeypatch.setattr(delimited, "HEAD_ROWS", 2)
    file = io.StringIO()
    csv.writer(file).writerows([["a", "b", "c"], *rows])
    path = write_file(file.getvalue())
    chunks = read_chunks(path, Dataset(path=path, header=True, separator=","))
    assert [row for chunk in chunks for row in chunk.frame.rows()] == rows


def test_read_chunks_tracks_lines_and_keeps_final_total(houses, write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 173)
    monkeypatch.setattr(delimited, "HEAD_ROWS", 9)
    chunks = list(read_chunks(write_file(format_rows(houses) + "Total,9,,,,\n\n\n")))
    assert len(chunks) > 5
    assert np.concatenate([chunk.lines for chunk in chunks]).tolist() == list(range(2, 43))


def test_parquet_is_read_in_chunks(houses, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "CHUNK_CELLS", 90)
    to_frame(houses).write_parquet(tmp_path / "t.parquet")
    chunks = list(read_chunks(tmp_path / "t.parquet"))
    assert [len(chunk) for chunk in chunks] == [15, 15, 10]
    assert pl.concat([chunk.frame for chunk in chunks]).equals(to_frame(houses))


def test_compacted_blocks_match_uncompacted_text(houses, prepare_data, monkeypatch):
    houses[35][0], houses[20][1] = "?", ""
    with monkeypatch.context() as patch:
        patch.setattr(compaction, "MIN_COMPACTION_CELLS", np.inf)
        as_text = prepare_data(houses)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 200)
    monkeypatch.setattr(delimited, "HEAD_ROWS", 9)
    np.testing.assert_array_equal(prepare_data(houses).features, as_text.features)
    houses[38][1] = "oops"
    with pytest.raises(InputError, match="line 39: column 'rooms' is 'oops'"):
        prepare_data(houses)


@pytest.mark.filterwarnings("ignore:.*among cells that are mostly numbers")
def test_compaction_keeps_code_spelling_when_letters_appear_late(prepare_data, monkeypatch):
    codes = ["250.1", "250.10", "428"] * 20 + ["V57", "E885"] * 20
    rows = [["diagnosis", "y"], *[[code, index % 7 / 2] for index, code in enumerate(codes)]]
    short = prepare_data(rows)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 200)
    monkeypatch.setattr(delimited, "HEAD_ROWS", 9)
    np.testing.assert_array_equal(prepare_data(rows).features, short.features)


def test_reader_keeps_single_column_containing_spaces(write_file):
    path = write_file("city\nNew York\nSan Jose\nNew York\n")
    assert read_table(path, Dataset(header=True)).frame.shape == (3, 1)


def test_reader_splits_headerless_file_on_spaces_and_tab(write_file):
    assert read_table(write_file('1.5   8\t"a b"\n2.5   4\t"c d e"\n')).frame.shape == (2, 3)


def test_reader_does_not_skip_invalid_first_row_as_caption(prepare_data):
    with pytest.raises(InputError, match="line 2: column 'x' is 'oops'"):
        prepare_data(
            [["x", "y"], ["oops", "a"], *[[index / 7, "ab"[index % 2]] for index in range(20)]]
        )


@pytest.mark.parametrize("target", ["cured", 0])
def test_reader_keeps_category_starting_with_subtotal(target, write_file):
    rows = [[name, 60, target] for name in ["Subtotal colectomy", "Biopsy"] * 5]
    assert len(read_table(write_file([["procedure", "age", "y"], *rows]))) == 10


def test_reader_skips_repeated_header_of_concatenated_file(houses, prepare_data, assert_clean):
    with pytest.warns(NnetWarning, match="line 22.*repeated header"):
        data = prepare_data(
            format_rows(houses[:21]) + "\ufeff" + format_rows([houses[0], *houses[21:]])
        )
    assert_clean(data)


@pytest.mark.parametrize(
    "content", ["x,grade\n1,poor\n2,good\n3,average\n", "milk,eggs\nmilk,\nmilk,eggs\n,eggs\n"]
)
def test_reader_keeps_rows_resembling_totals_or_headers(content, write_file):
    assert len(read_table(write_file(content), Dataset(header=True))) == 3
