import io
import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import nnfs_cli
from nnfs_cli.commands import predict
from nnfs_cli.store import migrations


@pytest.fixture
def run_predict(nnet):
    def run_predict(run, frame, *options):
        frame.write_csv("new.csv")
        result = nnet("predict", run, "new.csv", *options)
        run_predict.stderr = result.stderr
        return pl.read_csv(io.StringIO(result.stdout), schema_overrides={"id": pl.String})

    return run_predict


def test_predict_matches_columns_by_name(nnet, train_houses, run_predict, houses):
    run = train_houses("sold")
    expected = run_predict(run, houses)
    assert expected.columns == ["prediction", "probability_no", "probability_yes"]
    changed = houses.select("garden", AREA="area", Town="town", extra=1)
    assert run_predict(run, changed).equals(expected)
    houses.drop("town").write_csv("new.csv")
    assert "lacks 'town'" in nnet("predict", run, "new.csv", status=2).stderr


def test_predict_warns_of_unseen_categories_and_missing_values_only(
    train_houses, run_predict, houses
):
    run, rows = train_houses("price"), houses.head(3)
    recased = rows.with_columns(" " + pl.col("town").str.to_uppercase())
    assert run_predict(run, recased).equals(run_predict(run, rows)) and run_predict.stderr == ""
    unseen = rows.with_columns(town=pl.lit("Elsewhere"), area=pl.Series([None, 50, None]))
    assert run_predict(run, unseen)["prediction"].is_finite().all()
    assert (
        "'town' has 3 rows" in run_predict.stderr
        and "'area' has 2 missing values" in run_predict.stderr
    )


def test_predict_agrees_for_single_row_file_and_python_api(train_houses, run_predict, houses):
    run = train_houses("price", "ensemble.folds=2")
    all_rows = run_predict(run, houses, "--keep", "id", "--interval", "0.9")
    assert all_rows.columns == ["id", "prediction", "lower", "upper"]
    assert all_rows["id"].equals(houses["id"])
    assert run_predict(run, houses[7])["prediction"][0] == pytest.approx(
        all_rows["prediction"][7], 1e-6
    )
    assert (nnfs_cli.load(run).predict(houses) == all_rows["prediction"].to_numpy()).all()


def test_train_eval_and_predict_agree_in_target_units(nnet, train, run_predict, metrics_of):
    x = np.linspace(0, 1, 200)
    frame = pl.DataFrame({"x": x, "y": 1_000_000 + 1000 * x})
    frame.write_csv("line.csv")
    config = "dataset: {path: line.csv, target: y}\nlayers: [{type: dense, units: 1}]"
    run = train(config, "split.train=1", "optimizer.learning_rate=0.005")
    rmse = np.sqrt(((run_predict(run, frame)["prediction"] - frame["y"]) ** 2).mean())
    assert rmse < 30
    assert metrics_of(run)["train"]["rmse"] == pytest.approx(rmse, abs=1e-3)
    scores = json.loads(nnet("eval", run, "--data", "line.csv", "--json").stdout)
    assert scores["data"]["rmse"] == pytest.approx(rmse, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "read"),
    [("o.csv", pl.read_csv), ("o.parquet", pl.read_parquet), ("o.jsonl", pl.read_ndjson)],
)
def test_predict_writes_chunks_in_order_in_each_format(
    nnet, train_houses, run_predict, houses, monkeypatch, name, read
):
    run = train_houses("sold")
    expected, read_chunks = run_predict(run, houses, "--keep", "town"), predict.read_chunks

    def read_three_chunks(*arguments):
        (table,) = read_chunks(*arguments)
        return map(table.take_rows, np.split(np.arange(300), 3))

    monkeypatch.setattr(predict, "read_chunks", read_three_chunks)
    nnet("predict", run, "houses.csv", "--keep", "town", "-o", name)
    assert read(name)[:, :2].equals(expected[:, :2])
    assert np.allclose(read(name)[:, 2:].to_numpy(), expected[:, 2:].to_numpy(), atol=1e-6)


def test_predict_preserves_input_and_existing_output_on_error(nnet, train_houses, houses):
    run = train_houses("price")
    assert (
        "would be overwritten"
        in nnet("predict", run, "houses.csv", "-o", "./houses.csv", status=2).stderr
    )
    Path("out.csv").write_text("good")
    nnet("predict", run, "houses.csv", "-o", "out.csv", "--keep", "absent", status=2)
    assert Path("out.csv").read_text() == "good" and not list(Path().glob(".*.tmp"))


def test_predict_rejects_options_invalid_for_model(nnet, train_houses):
    regressor, classifier = train_houses("price", "split.test=0.1"), train_houses("sold")
    for run, option, message in [
        (regressor, "--threshold=0.3", "requires two classes"),
        (regressor, "--interval=0.9", "no validation rows"),
        (classifier, "--threshold=30", "from 0 to 1"),
        (classifier, "--interval=0.9", "interval requires regression"),
        (classifier, "seed=1", "cannot be set"),
    ]:
        assert message in nnet("predict", run, "houses.csv", option, status=2).stderr


def test_predict_applies_threshold_to_positive_class(nnet, train_houses, run_predict, houses):
    run = train_houses("sold")
    strict = run_predict(run, houses, "--threshold", "0.9")
    assert ((strict["prediction"] == "yes") == (strict["probability_yes"] > 0.9)).all()
    scores = json.loads(nnet("eval", run, "--data=houses.csv", "--threshold=0.9", "--json").stdout)
    assert scores["data"]["accuracy"] == (strict["prediction"] == houses["sold"]).mean()


def test_predict_accepts_encoding_override(nnet, train_houses):
    run = train_houses("price")
    Path("new.csv").write_bytes("area,town,garden,who\n50,Town A,Small,Zoë\n".encode("cp1252"))
    assert "encoding" in nnet("predict", run, "new.csv", status=2).stderr
    assert "Zoë," in nnet("predict", run, "new.csv", "dataset.encoding=cp1252", "--keep=who").stdout


def test_predict_needs_no_source_file_but_explain_does(nnet, train_houses, run_predict, houses):
    shutil.move(train_houses("price"), "moved")
    houses.head(299).write_csv("houses.csv")
    assert "has changed" in nnet("explain", "moved", status=2).stderr
    Path("houses.csv").unlink()
    assert "does not exist" in nnet("explain", "moved", status=2).stderr
    assert (
        len(run_predict("moved", houses))
        == len(run_predict("moved/model.safetensors", houses))
        == 300
    )


def test_predict_rejects_corrupt_and_newer_model_files(nnet, train_houses, monkeypatch):
    path = train_houses("price") / "model.safetensors"
    original = path.read_bytes()
    for corrupt in (
        original[:-20],
        original[:-1] + bytes([original[-1] ^ 1]),
        original.replace(b"Town", b"Tawn"),
    ):
        path.write_bytes(corrupt)
        assert "is corrupt" in nnet("predict", path.parent, "houses.csv", status=2).stderr
    path.write_bytes(original)
    monkeypatch.setattr(migrations, "FORMAT", 0)
    assert "Upgrade nnet" in nnet("predict", path.parent, "houses.csv", status=2).stderr
