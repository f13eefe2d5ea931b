import io
from pathlib import Path

import polars as pl
import pytest

from nnfs_cli.store.predictions import write_csv
from nnfs_cli.utils.errors import NnetWarning


def write_and_read(*chunks):
    write_csv(chunks, file := io.BytesIO())
    return pl.read_csv(file.getvalue(), infer_schema=False)


def test_write_csv_leaves_signs_and_numbers_unchanged():
    cells = ["+", "-", "=", "@", " - ", "--", "+/-", "-1.5", "+3e5", "-2%", "A+", "\ttext"]
    assert write_and_read(pl.DataFrame({"label": cells}))["label"].to_list() == cells


@pytest.mark.parametrize("formula", ["=A1", "-abc", "+1+1", "@SUM(A1)", "\t=1", "--A1", "=\nA1"])
def test_write_csv_escapes_formula_and_warns_once_per_column(formula):
    chunks = [pl.DataFrame({"ref": [cell], "label": ["+"]}) for cell in ("a", formula, formula)]
    with pytest.warns(NnetWarning, match="Column 'ref'") as caught:
        written = write_and_read(*chunks)
    assert [warning.message.code for warning in caught] == ["formula_escaped"]
    assert written["ref"].to_list() == ["a", f"'{formula}", f"'{formula}"]


def test_write_csv_escapes_header_and_warns():
    with pytest.warns(NnetWarning, match="Column '=A1'"):
        assert write_and_read(pl.DataFrame({"=A1": [1]})).columns == ["'=A1"]


def test_predict_keeps_sign_labels_and_names_escaped_column(nnet, train):
    rows = [f"-id{index},{index}.5,{'+-'[index < 20]}" for index in range(40)]
    Path("t.csv").write_text("\n".join(["ref,x,approved", *rows]))
    run = train("""
        dataset: {path: t.csv, target: approved, drop: [ref]}
        layers: [{type: dense, units: 2}]
        optimizer: {learning_rate: 0.1}
    """)
    result = nnet("predict", run, "t.csv", "--keep", "ref")
    assert set(pl.read_csv(result.stdout.encode())["prediction"]) == {"+", "-"}
    assert result.stderr.count("Warning") == 1 and "Column 'ref'" in result.stderr
