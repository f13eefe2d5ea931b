"""A table gives the same predictions in every file format, for any training format."""

import datetime as dt
import io
import json
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import polars as pl
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from nnfs_cli.cli import app
from nnfs_cli.data.io import compaction

FORMATS = ["csv", "xlsx", "parquet", "jsonl"]
WORDS = ["Total", "None", "NA", "a, b", 'say "x"', "=1+1", "Tromsø", "東京", "true", "#1", "x^2"]
LAYERS = "layers: [{type: dense, units: 1}]\ntraining: {epochs: 2, threads: 1}\nsplit: {train: 1}"


class Cell(NamedTuple):
    text: str  # as a text file spells it
    value: object  # as a workbook or Parquet stores it
    number_format: str = ""  # a workbook's number format


def make_text_cell(text):
    return Cell(text, text)


def make_datetime(n):
    return dt.datetime(2021, 1, 1) + dt.timedelta(minutes=977 * n)


# Each factory makes a cell from an integer below 1,000.
CELL_FACTORIES = {
    "number": lambda n: Cell(str(n / 8 - 20), n / 8 - 20),
    "unit": lambda n: make_text_cell(f"{n / 10} kg"),
    "money": lambda n: Cell(f"${n * 7.25:,.2f}", n * 7.25, "$#,##0.00"),
    "magnitude": lambda n: make_text_cell(f"{n / 10}K" if n % 3 else str(n)),
    "percent": lambda n: Cell(f"{n / 10}%", n / 1000, "0.0%"),
    "rate": lambda n: Cell(f"{n % 50 + 5}%", (n % 50 + 5) / 100, "0%"),
    "date": lambda n: Cell(f"{make_datetime(n):%d %b %Y}", make_datetime(n).date(), "yyyy-mm-dd"),
    "moment": lambda n: Cell(
        f"{make_datetime(n):%Y-%m-%d %H:%M}", make_datetime(n), "yyyy-mm-dd hh:mm"
    ),
    "time": lambda n: Cell(f"{make_datetime(n):%H:%M:%S}", make_datetime(n).time(), "hh:mm:ss"),
    "code": lambda n: make_text_cell(f"{n % 12:03}"),
    "long code": lambda n: make_text_cell(str(10**18 + n % 5)),
    "bounded": lambda n: make_text_cell(
        ">20" if n % 4 == 0 else "<1" if n % 7 == 0 else str(n % 20 + 1)
    ),
    "flag": lambda n: Cell("yes" if n % 2 else "no", bool(n % 2)),
    "word": lambda n: make_text_cell(WORDS[n % len(WORDS)]),
}


def write_table(path, columns):
    def get_columns(field):
        return {name: [cell and getattr(cell, field) for cell in cells] for name, cells in columns}

    if path.suffix == ".csv":
        pl.DataFrame(get_columns("text")).write_csv(path)
    elif path.suffix == ".parquet":
        pl.DataFrame(get_columns("value")).write_parquet(path)
    elif path.suffix == ".jsonl":
        records = pl.DataFrame(get_columns("value")).to_dicts()
        path.write_text("".join(json.dumps(row, default=str) + "\n" for row in records))
    else:
        with xlsxwriter.Workbook(path, {"strings_to_formulas": False}) as workbook:
            sheet = workbook.add_worksheet()
            for index, (name, cells) in enumerate(columns):
                sheet.write(0, index, name)
                number_format = workbook.add_format(
                    {"num_format": next(filter(None, cells), make_text_cell("")).number_format}
                )
                for row, cell in enumerate(cells, 1):
                    sheet.write(row, index, cell and cell.value, number_format)
    return path


def parse_predictions(result):
    assert result.exit_code == 0, result.stderr
    return pl.read_csv(io.StringIO(result.stdout))["prediction"].to_numpy()


@settings(
    max_examples=25,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    column_types=st.lists(
        st.sampled_from(list(CELL_FACTORIES)), min_size=2, max_size=6, unique=True
    ),
    missing_fraction=st.sampled_from([0, 0.1]),
    training_format=st.sampled_from(FORMATS),
    is_long=st.booleans(),
    seed=st.integers(0, 99),
)
def test_predictions_are_independent_of_file_format(
    train, column_types, missing_fraction, training_format, is_long, seed
):
    random, row_count = np.random.default_rng(seed), 1100 if is_long else 60
    columns = [
        (
            column_type,
            [
                CELL_FACTORIES[column_type](n) if random.random() >= missing_fraction else None
                for n in numbers.tolist()
            ],
        )
        for column_type, numbers in zip(
            column_types, random.integers(1000, size=(6, row_count)), strict=False
        )
    ]
    columns.append(
        ("y", [Cell(str(y), y) for y in random.normal(size=row_count).round(3).tolist()])
    )
    first_rows = [(name, cells[:3]) for name, cells in columns]
    directory = Path(tempfile.mkdtemp(dir="."))
    files = [write_table(directory / f"all.{extension}", columns) for extension in FORMATS]
    files += [write_table(directory / f"first.{extension}", first_rows) for extension in FORMATS]

    with mock.patch.object(compaction, "MIN_COMPACTION_CELLS", 1000):
        config = f"dataset: {{path: {directory}/all.{training_format}, target: y}}\n{LAYERS}"
        run = train(config, "--out", directory / "run")
        results = [CliRunner().invoke(app, ["predict", str(run), str(file)]) for file in files]

    summaries = json.loads((run / "run.json").read_text())["columns"]
    assert {summary["kind"] for summary in summaries}.isdisjoint(
        {"id", "text", "constant", "empty"}
    )
    expected = parse_predictions(results[FORMATS.index(training_format)])
    assert len(expected) == row_count
    for file, result in zip(files, results, strict=True):
        if result.exit_code:  # a stored 0.5 may be 50% or 0.5%, if training had both magnitudes
            assert "column 'percent'" in result.stderr and file.suffix != f".{training_format}"
            continue
        expected_rows = expected if file.stem == "all" else expected[:3]
        np.testing.assert_allclose(
            parse_predictions(result), expected_rows, atol=1e-5, err_msg=file.name
        )
