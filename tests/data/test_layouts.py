"""File formats and layouts: which rows are read, and that `predict` outputs one row for each."""

import bz2
import datetime
import io
import json
import lzma
import zipfile
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter
from typer.testing import CliRunner

from nnfs_cli.cli import app
from nnfs_cli.data.io import delimited
from nnfs_cli.data.io.files import read_chunks, read_table
from nnfs_cli.data.settings import Dataset
from nnfs_cli.utils.errors import InputError, NnetWarning

BRANDS = ("Shell", "Esso", "Tromsø")
BODY = "".join(f"{BRANDS[i % 3]},{i * 7 % 31 + 0.5},{i * 7 % 31 + i % 4 / 4}\n" for i in range(30))
NUMBERS = [(str(i * 7 % 11 + 0.5), str(i % 4 + 0.25), str(i / 2)) for i in range(20)]
SHELL = "brand,x\nShell,1\nEsso,2\nShell,3\n"


def format_number_rows(separator=","):
    return "".join(separator.join(row) + "\n" for row in NUMBERS)


@pytest.fixture
def train_on_text(train):
    def train_on_text(text="brand,x,y\n" + BODY, *settings, encoding="utf-8"):
        Path("train.csv").write_text(text, encoding=encoding)
        config = """
            dataset: {path: train.csv, target: y}
            layers: [{type: dense, units: 1}]
            training: {epochs: 2}
        """
        return train(config, *settings)

    return train_on_text


@pytest.fixture
def predict_text(nnet):
    def predict_text(run, text, *options):
        Path("new.csv").write_text(text, encoding="utf-8")
        return pl.read_csv(io.StringIO(nnet("predict", run, "new.csv", *options).stdout))

    return predict_text


@pytest.fixture
def write_workbook(tmp_path):
    """Write NUMBERS to a workbook, call `fill_sheet(workbook, sheet)`, and return the path."""

    def write_sheet(fill_sheet):
        with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
            sheet = workbook.add_worksheet("Data")
            sheet.write_row(0, 0, ["x", "z", "y"])
            for row, cells in enumerate(NUMBERS, 1):
                sheet.write_row(row, 0, map(float, cells))
            fill_sheet(workbook, sheet)
        return tmp_path / "t.xlsx"

    return write_sheet


def assert_numbers(table):
    assert table.frame.columns[-3:] == ["x", "z", "y"]
    assert table.frame[:, -3:].cast(float).rows() == [tuple(map(float, row)) for row in NUMBERS]


@pytest.mark.parametrize(
    ("text", "brands"),
    [
        ("brand,x\nShell,1\n,\n\nEsso,2\n,\n", ["Shell", None, "Esso", None]),
        ("brand\tx\n\t\nShell\t1\n  \nEsso\t2\n", [None, "Shell", "Esso"]),
        (",\nShell,1\nEsso,2\n", [None, "Shell", "Esso"]),
        (SHELL + "Total,6\n", ["Shell", "Esso", "Shell", "Total"]),
        ("brand,x,y\nTotal,,tbd\nShell,1,2\nEsso,2,3\n", ["Total", "Shell", "Esso"]),
    ],
)
def test_predict_outputs_every_row_except_blank_lines(text, brands, train_on_text, predict_text):
    predictions = predict_text(train_on_text(), text, "--keep", "brand")
    assert predictions["brand"].to_list() == brands
    assert predictions["prediction"].is_finite().sum() == len(brands)


def test_read_chunks_keeps_all_missing_row_in_any_block(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 30)
    monkeypatch.setattr(delimited, "HEAD_ROWS", 3)
    path = write_file("x,y\n" + "1,2\n,\n\n" * 40)
    assert [row for c in read_chunks(path) for row in c.frame["x"]] == ["1", None] * 40
    assert len(read_table(path)) == 40


def test_predict_keeps_positions_of_unparsable_totals_and_captions(
    nnet, train_on_text, predict_text
):
    run = train_on_text()
    text = "brand,x\nTotal,tbd\nShell,1\nEsso,2\nShell,3\n,Total\n"
    predictions = predict_text(run, text, "--keep", "x")["prediction"].to_list()
    assert "line 2 and 1 more: the prediction is null" in nnet("predict", run, "new.csv").stderr
    assert predictions == [None, *predict_text(run, SHELL)["prediction"], None]
    Path("new.csv").write_text(SHELL + "Esso,oops\nShell,4\n")
    assert "line 5" in nnet("predict", run, "new.csv", status=2).stderr


@pytest.mark.parametrize(
    ("head", "settings"),
    [
        ("Maker,Size,Result\nbrand,x,y\n", []),
        ("brand,x,y\nname,litres,kr\n", []),
        ("Maker,Size,Result\nx,x,y\n,litres,kr\n", []),
        ("x,x,y\n", []),
        ("", ["dataset.target=column_3"]),
    ],
)
def test_predict_reads_training_file_with_training_layout(
    head, settings, nnet, train_on_text, predict_text
):
    run = train_on_text(head + BODY, *settings)
    predictions = predict_text(run, head + BODY)
    assert predictions["prediction"].count() == len(predictions) == 30
    assert predict_text(run, BODY).equals(predictions)
    result = nnet("eval", run, "--data", "train.csv", "--json")
    assert "of 30 rows in train.csv are training rows" in result.stderr


def test_predict_distinguishes_column_names_by_case(nnet, train_on_text):
    run = train_on_text("Rate,rate,y\n" + format_number_rows())
    Path("new.csv").write_text("rate\n1\n2\n")
    assert "lacks 'Rate'" in nnet("predict", run, "new.csv", status=2).stderr


def test_encoding_setting_applies_only_to_its_file(nnet, train_on_text, predict_text):
    run = train_on_text("brand,x,y\n" + BODY, "dataset.encoding=cp1252", encoding="cp1252")
    predictions = predict_text(run, "brand,x,y\n" + BODY, "--keep=brand")
    assert set(predictions["brand"]) == set(BRANDS)
    output = nnet("predict", run, "train.csv", "--keep=brand").stdout
    assert pl.read_csv(io.StringIO(output)).equals(predictions)
    Path("new.csv").write_text("brand,x\nTromsø,1\n", encoding="cp1252")
    assert "set dataset.encoding" in nnet("predict", run, "new.csv", status=2).stderr
    assert (
        "Tromsø"
        in nnet("predict", run, "new.csv", "dataset.encoding=cp1252", "--keep=brand").stdout
    )


def test_predict_gives_kept_columns_unique_names(train_on_text, predict_text):
    text = "brand,x,prediction,input_prediction\nShell,1,7,8\n"
    predictions = predict_text(
        train_on_text(), text, "--keep=prediction", "--keep=input_prediction"
    )
    assert predictions[:, :2].to_dicts() == [{"input_input_prediction": 7, "input_prediction": 8}]


def test_predict_and_eval_read_standard_input(nnet, train_on_text):
    run, frame, parquet = str(train_on_text()), pl.read_csv("train.csv"), io.BytesIO()
    frame.write_parquet(parquet)
    for command in (["predict", run], ["eval", run, "--json", "--data"]):
        expected = nnet(*command, "train.csv").stdout
        for piped in (frame.write_csv(), frame.write_ndjson(), parquet.getvalue()):
            assert CliRunner().invoke(app, [*command, "-"], input=piped).stdout == expected


def test_workbook_reader_fills_merged_cells(write_workbook):
    path = write_workbook(
        lambda _, sheet: [sheet.merge_range(r, 3, r + 9, 3, f"R{r}") for r in (1, 11)]
    )
    assert read_table(path).frame["column_4"].to_list() == ["R1"] * 10 + ["R11"] * 10


@pytest.mark.filterwarnings("ignore:.*largest sheet")
def test_workbook_reader_ignores_error_on_another_sheet(write_workbook):
    def fill_sheet(workbook, _):
        workbook.add_worksheet().write_formula(0, 0, "=oops()", None, "#NAME?")

    assert_numbers(read_table(write_workbook(fill_sheet)))


def test_workbook_reader_ignores_formatted_blank_cell(write_workbook):
    def fill_sheet(workbook, sheet):
        sheet.write_blank("XFD1048576", None, workbook.add_format({"bold": True}))

    assert_numbers(read_table(write_workbook(fill_sheet)))


def test_workbook_reader_reads_hidden_sheet_only_by_name(write_workbook):
    def fill_sheet(workbook, _):
        hidden = workbook.add_worksheet("Lookup")
        hidden.write_column(0, 0, ["code", *range(500)])
        hidden.hide()

    assert_numbers(read_table(path := write_workbook(fill_sheet)))
    assert len(read_table(path, Dataset(path=path, sheet="Lookup"))) == 500


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (0.2, "0%", "0.2"),
        (True, "General", "true"),
        (datetime.date(2024, 1, 31), "dd/mm/yy", "2024-01-31"),
        (datetime.datetime(2024, 1, 31, 6, 45), "dd/mm/yy hh:mm", "2024-01-31 06:45:00"),
        (datetime.time(6, 45), "hh:mm", "6:45:00"),
        (0, "hh:mm", "0:00:00"),
        (1.5, "[h]:mm:ss", "36:00:00"),
        (1.5, "h:mm", "36:00:00"),
        (205 / 86_400, "mm:ss", "0:03:25"),
    ],
)
def test_workbook_reader_returns_stored_values(value, number_format, text, write_workbook):
    path = write_workbook(
        lambda b, sheet: sheet.write(5, 0, value, b.add_format({"num_format": number_format}))
    )
    assert read_table(path).frame["x"][4] == text


def test_empty_sheet_row_is_predicted_but_not_trained_on(write_workbook):
    path = write_workbook(lambda _, sheet: sheet.write_row(22, 0, [1, 2, 3]))
    assert (len(read_table(path)), len(next(read_chunks(path)))) == (21, 22)


def test_delimited_reader_rejects_unmatched_quotes_spanning_rows(write_file):
    rows = [["bolt", *row] for row in NUMBERS]
    rows[3][0], rows[12][0] = '"heavy bolt', 'pipe 12"'
    with pytest.raises(InputError, match="line 5 opens a quote"):
        read_table(write_file([["item", "x", "z", "y"], *rows], "t.tsv", "\t"))
    assert len(read_table(write_file('x,note\n1,"Dear Bo\nhi, there"\n2,b\n'))) == 2


@pytest.mark.parametrize("separator", [" ", "\t", ","])
def test_delimited_reader_accepts_r_row_names(separator, write_file):
    rows = [[f'"{number}"', *row] for number, row in enumerate(NUMBERS, 1)]
    assert_numbers(read_table(write_file([['"x"', '"z"', '"y"'], *rows], separator=separator)))


@pytest.mark.parametrize(
    "text",
    [
        "# Means\n# Provisional, and may change\n#\n# Office, room 2, floor 3, east\nx,z,y\n"
        + format_number_rows(),
        "# one, two, three\n" * 100 + "x,z,y\n" + format_number_rows(),
        "Hill Farm (north field)\nSite 12, 25m above sea level\nx   z   y\n"
        + format_number_rows("   "),
    ],
    ids=["comments", "many comments", "prose"],
)
def test_delimited_reader_skips_comments_and_prose_above_header(text, write_file):
    with pytest.warns(NnetWarning, match="skipped as"):
        assert_numbers(read_table(write_file(text)))


def test_delimited_reader_finds_header_with_trailing_separator_above_units(write_file):
    with pytest.warns(NnetWarning, match="line 2.*skipped as"):
        assert_numbers(
            read_table(write_file("x,z,y,\nm,kg,s\n" + format_number_rows()), Dataset(target="y"))
        )


def test_delimited_reader_accepts_numpy_header(write_file):
    assert_numbers(read_table(write_file("# x z y\n" + format_number_rows(" "))))


def test_delimited_reader_accepts_omitted_trailing_cells(write_file):
    table = read_table(write_file("x;y;note\n" + "1;2;\n" * 5 + "3;4\n" * 15))
    assert table.frame.rows() == [("1", "2", None)] * 5 + [("3", "4", None)] * 15
    with pytest.raises(InputError, match="line 7 has 1 cell"):
        read_table(write_file("x;y;note\n" + "1;2;\n" * 5 + "3\n"))


def test_read_table_does_not_mistake_text_for_compressed_data(write_file):
    assert read_table(write_file("f,y\nx^2,1\nx^3,2\n")).frame["f"].to_list() == ["x^2", "x^3"]


def test_read_table_reads_json_array(write_file):
    records = [dict(zip("xzy", row, strict=True)) for row in NUMBERS]
    assert_numbers(read_table(write_file(json.dumps(records, indent=1), "t.json")))
    with pytest.raises(InputError, match="row 2 is '3'"):
        read_table(write_file('[{"x": 1}, 3]', "t.json"))


def test_read_table_reads_compressed_files(write_file, tmp_path):
    text = ("x,z,y\n" + format_number_rows()).encode()
    assert_numbers(read_table(write_file(bz2.compress(text), "t.csv.bz2")))
    assert_numbers(read_table(write_file(lzma.compress(text), "t.csv.xz")))
    pl.read_csv(text).write_parquet(tmp_path / "t.parquet.gzip", compression="gzip")
    assert_numbers(read_table(tmp_path / "t.parquet.gzip"))
    with zipfile.ZipFile(tmp_path / "t.csv.zip", "w") as archive:
        archive.writestr("t.csv", text)
    assert_numbers(read_table(tmp_path / "t.csv.zip"))
    with zipfile.ZipFile(tmp_path / "t.csv.zip", "a") as archive:
        archive.writestr("u.csv", text)
    with pytest.raises(InputError, match="must contain one table"):
        read_table(tmp_path / "t.csv.zip")


def test_read_table_reads_arff(write_file):
    text = "@relation t\n@attribute x numeric\n@attribute y {hi,lo}\n@data\n1.5,hi\n2,?\n"
    assert read_table(write_file(text, "t.arff")).frame.rows() == [(1.5, "hi"), (2, None)]
    with pytest.raises(InputError, match="as ARFF"):
        read_table(write_file("x,y\n1,2\n", "t.arff"))


def test_read_table_reads_libsvm(write_file):
    text = "-1 1:0.5 3:2\n+1 1:1.5 2:4\n"
    frame = read_table(write_file(text, "t.libsvm")).frame
    assert frame.columns == ["feature_1", "feature_2", "feature_3", "label"]
    assert frame.rows() == [(0.5, 0, 2, -1), (1.5, 4, 0, 1)]
    with pytest.raises(InputError, match="LIBSVM format"):
        read_table(write_file(text, "t.txt"))


def test_utf_16_error_names_encoding_setting(write_file):
    path = write_file(("x\tz\ty\n" + format_number_rows("\t")).encode("utf-16"), "t.txt")
    with pytest.raises(InputError, match=r"is UTF-16 text\. Set dataset\.encoding=utf-16"):
        read_table(path)
    assert_numbers(read_table(path, Dataset(encoding="utf-16")))


@pytest.mark.parametrize("block_characters", [1, 7, 10_000])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_read_chunks_keeps_inner_empty_lines_of_one_column(
    block_characters, newline, write_file, monkeypatch
):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block_characters)
    monkeypatch.setattr(delimited, "HEAD_ROWS", 3)
    cells = [None, *["1.5", None, "2", "3", None, None, None, "4"] * 9]
    text = newline.join(["", "x", *(cell or "" for cell in cells), "", "", ""])
    chunks = list(read_chunks(write_file(text)))
    assert [cell for chunk in chunks for cell in chunk.frame["x"]] == cells
    assert [line for chunk in chunks for line in chunk.lines] == list(range(3, 3 + len(cells)))


@pytest.mark.parametrize("text", ["x\n0.5\n\n-1.0\n", "\nx\n0.5\n\n-1.0\n\n"])
def test_predict_outputs_row_for_inner_empty_line_of_one_column(text, train_on_text, predict_text):
    run = train_on_text("brand,x,y\n" + BODY, "dataset.drop=brand")
    expected = predict_text(run, "brand,x\na,0.5\nb,\nc,-1.0\n")
    assert len(expected) == 3 and predict_text(run, text).equals(expected)
    piped = CliRunner().invoke(app, ["predict", str(run), "-"], input=text)
    assert pl.read_csv(io.StringIO(piped.stdout)).equals(expected)
