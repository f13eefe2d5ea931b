import re

import polars as pl

LONG_NAME = "floor area of the house in square metres, with neither cellar nor loft"


def read_worst_rows(run):
    page = (run / "report.html").read_text(encoding="utf-8")
    table = page.partition("Worst-predicted")[2].partition("</table>")[0]
    return [re.findall(r"<t[hd][^>]*>(.*?)</t", row) for row in table.split("<tr>")[1:]]


def test_worst_rows_show_only_kept_columns(nnet, train_houses, houses):
    houses = houses.rename({"area": LONG_NAME}).with_columns(id="0" * 50 + pl.col("id"))
    houses.write_csv("houses.csv")
    run = train_houses("price", "training.epochs=1")
    nnet("plot", run)
    assert read_worst_rows(run)[0] == ["", "residual"]

    nnet("plot", run, "--keep", "ID", "--keep", "town", "--keep", LONG_NAME)
    header, *rows = read_worst_rows(run)
    assert header == ["", "id", "town", LONG_NAME, "residual"]
    sources = [int(row[0].removeprefix("line ")) - 2 for row in rows]
    assert len(rows) == 10
    assert [tuple(row[1:3]) for row in rows] == houses[sources].select("id", "town").rows()

    assert "Did you mean id?" in nnet("plot", run, "--keep", "idd", status=2).stderr
    assert "exactly one run" in nnet("plot", run, run, "--keep", "id", status=2).stderr


def test_worst_rows_show_class_labels_by_default(nnet, train_houses, houses):
    nnet("plot", run := train_houses("sold", "training.epochs=1"))
    header, (location, actual, predicted), *_ = read_worst_rows(run)
    assert header == ["", "actual", "predicted"]
    assert actual.split()[0] == houses["sold"][int(location.removeprefix("line ")) - 2]
    assert {actual.split()[0], predicted.split()[0]} == {"yes", "no"}


def test_worst_rows_show_predictions_only_if_all_targets_are_kept(nnet, train, houses):
    config = "dataset: {path: houses.csv, target: [price, area]}\nlayers: [{type: dense, units: 2}]"
    nnet("plot", run := train(config, "training.epochs=1"), "--keep", "area")
    assert read_worst_rows(run)[0] == ["", "area", "residual"]
