"""`nnet explain --data FILE` without `--row`."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from nnfs_cli.commands.explain import explain_run
from nnfs_cli.store import RunDirectory


def compute_ranking(nnet, run, frame, *overrides, separator=","):
    frame.write_csv("new.csv", separator=separator)
    result = nnet("explain", run, "--json", "--data", "new.csv", *overrides)
    return json.loads(result.stdout), result.stderr


@pytest.mark.parametrize("target", ["price", "sold"])
def test_importance_uses_given_rows_without_source_file(nnet, train_houses, houses, target):
    run = train_houses(target, "ensemble.folds=3")
    Path("houses.csv").unlink()
    frame = houses.with_columns(pl.col("area") + 0.01, town=pl.lit("Town A"))
    ranking, stderr = compute_ranking(nnet, run, frame, "dataset.separator=;", separator=";")
    assert next(iter(ranking)) == "area"
    assert ranking["town"]["importance"] == 0  # permuting a constant changes nothing
    assert "training rows" not in stderr


def test_dependence_grid_spans_given_rows(train_houses, houses):
    run = train_houses("price")
    houses.filter(pl.col("area") > 150).with_columns(pl.col("area") + 0.01).write_csv("new.csv")
    inspector, importances, *_ = explain_run(RunDirectory(run), data_path=Path("new.csv"))
    area = next(column for column, *_ in importances if column.name == "area")
    dependence = inspector.compute_dependence(area)
    assert dependence.points.min() > 150
    assert dependence.outputs[-1] > dependence.outputs[0]


def test_importance_is_finite_with_missing_values_and_unknown_labels(nnet, train_houses, houses):
    run = train_houses("sold")
    frame = houses.with_columns(area=None, sold=pl.Series(["maybe", None, *houses["sold"][2:]]))
    ranking, stderr = compute_ranking(nnet, run, frame)
    assert np.isfinite([entry["importance"] for entry in ranking.values()]).all()
    assert "1 of 300 rows have no target" in stderr


def test_explain_rejects_invalid_tables(nnet, train_houses, houses):
    run = train_houses("price")
    for frame, expected in [(houses.drop("price"), "'price'"), (houses.head(2), "at least 3")]:
        frame.write_csv("new.csv")
        assert expected in nnet("explain", run, "--data", "new.csv", status=2).stderr


def test_term_importance_uses_given_texts(nnet, train):
    random = np.random.default_rng(0)
    labels = random.choice(["good", "awful"], 300)
    vocabulary = [f"{first}{second}" for first in "bcdfg" for second in ("at", "og", "un", "ip")]
    texts = [" ".join([*random.choice(vocabulary, 5), label]) for label in labels]
    frame = pl.DataFrame({"review": texts, "label": labels})
    frame.write_csv("reviews.csv")
    run = train("""
        dataset: {path: reviews.csv, target: label, columns: {review: text}}
        layers: [{type: dense, units: 1}]
        training: {epochs: 2}
    """)
    ranking, _ = compute_ranking(nnet, run, frame.rename({"review": "Review"}))
    assert ranking["review"]["words"]["good"][0] == "good"
    no_common_words = frame.head(3).with_columns(review=pl.Series(["bat", "cog", "dun"]))
    ranking, _ = compute_ranking(nnet, run, no_common_words)
    assert ranking["review"]["words"] == {"awful": [], "good": []}
