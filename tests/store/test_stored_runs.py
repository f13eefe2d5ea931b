"""Run directories of each released format must keep giving the same predictions.

Never regenerate these directories. A new format adds one beside them.
"""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import nnfs_cli
from nnfs_cli.store.experiment import _hash_config
from nnfs_cli.store.run_directory import RunDirectory

FIXTURES = Path(__file__).parent
FINISHED = [path.parent for path in sorted(FIXTURES.glob("format_*/*/model.safetensors"))]


@pytest.fixture(params=FINISHED, ids=lambda path: f"{path.parent.name}/{path.name}")
def run(request, tmp_path):
    shutil.copytree(request.param.parent, tmp_path, dirs_exist_ok=True)
    return tmp_path / request.param.name


@pytest.fixture
def format_1(tmp_path):
    shutil.copytree(FIXTURES / "format_1", tmp_path, dirs_exist_ok=True)


@pytest.fixture
def format_2(tmp_path):
    shutil.copytree(FIXTURES / "format_2", tmp_path, dirs_exist_ok=True)


def test_stored_run_reproduces_predictions(run, nnet):
    expected = pl.read_csv(f"{run.name}.csv")
    table = "new.csv" if Path("new.csv").exists() else "prices.csv"
    if Path(f"{run.name}.new.csv").exists():
        table = f"{run.name}.new.csv"
    data = "pictures.npz" if "file" in expected else table
    interval = ["--interval", 0.8] if "lower" in expected else []
    nnet("predict", run, data, "-o", "again.csv", *interval)
    assert_frame_equal(pl.read_csv("again.csv"), expected, abs_tol=1e-5)


def test_stored_run_reproduces_scores(run, nnet, metrics_of):
    scores = json.loads(nnet("eval", run, "--json").stdout)
    for split in "train", "validation", "test":
        recorded = metrics_of(run)[split]
        assert {key: scores[split][key] for key in recorded} == pytest.approx(
            recorded, rel=1e-5, abs=1e-5
        )


def test_stored_run_supports_explain_plot_and_retraining(run, nnet, train, metrics_of):
    nnet("explain", run, status=2 if run.name == "pictures" else 0)  # images have no columns
    nnet("plot", run)
    assert (run / "report.html").exists()
    retrained = train(run / "config.yaml")
    # Pooled levels can change which rows are duplicates, and those stay in one split.
    assert abs(metrics_of(retrained)["test"]["rows"] - metrics_of(run)["test"]["rows"]) <= 1


def test_export_warns_that_earlier_models_hold_training_values(format_2, nnet):
    assert "values of single training rows" in nnet("export", "pictures", "-o", "m.onnx").stderr


def test_run_of_format_1_resumes_from_checkpoint(format_1, nnet):
    assert "is unfinished" in nnet("eval", "unfinished").stderr
    nnet("resume", "unfinished")
    histories = [pl.read_csv(f"{run}/history.csv") for run in ("unfinished", "regression")]
    assert_frame_equal(*(history.drop("^validation_.*$") for history in histories), rel_tol=1e-3)
    # A bias before batch_norm has a gradient of pure rounding error, which Adam amplifies. It is
    # platform-dependent, and affects only the validation metrics.
    assert_frame_equal(*(history.select("validation_loss") for history in histories), rel_tol=1e-2)


def test_sweep_of_format_1_resumes_at_last_trial(format_1, nnet):
    assert "2 ended earlier" in nnet("resume", "sweep").stderr
    assert pl.read_csv("sweep/trials.csv")["status"].to_list() == ["done"] * 3


def test_weighted_sweep_of_format_1_restarts_trials(format_1, nnet):
    config, directory = Path("sweep/config.yaml"), RunDirectory(Path("sweep"))
    config.write_text(config.read_text().replace("drop: [big]", "weight: big"))
    directory.add_to_record(settings=_hash_config(directory.read_config()))
    earlier = Path("sweep/trials.jsonl").read_bytes()
    messages = " ".join(nnet("resume", "sweep").stderr.split())
    assert "every trial is rerun" in messages and "ended earlier" not in messages
    assert Path("sweep/trials.earlier.jsonl").read_bytes() == earlier
    assert pl.read_csv("sweep/trials.csv")["status"].to_list() == ["done"] * 3


def test_run_of_format_1_keeps_hidden_sheet_and_merged_cell_parsing(tmp_path, nnet):
    shutil.copytree(FIXTURES / "format_1" / "workbook", tmp_path, dirs_exist_ok=True)
    scores = json.loads(nnet("eval", "run", "--json").stdout)
    assert scores["train"] == pytest.approx(
        json.loads(Path("run/metrics.json").read_text())["train"]
    )


def test_model_of_format_2_loads_blend_threshold_and_background():
    predictor = nnfs_cli.load(FIXTURES / "format_2" / "ensemble" / "model.safetensors")
    assert list(predictor.ensemble.blend_weights) == ["main", "means", "neighbours"]
    assert predictor.task.threshold == predictor.with_threshold("recall=0.9").task.threshold
    effects = predictor.contributions(pl.read_csv(FIXTURES / "format_2" / "new.csv").head(3))
    assert effects.columns == ["area", "town", "note", "base"]
    expected = pl.read_csv(FIXTURES / "format_2" / "ensemble.csv")["probability_yes"].head(3)
    assert effects.sum_horizontal().to_list() == pytest.approx(expected.to_list(), abs=1e-5)


def test_run_of_format_2_resumes_to_uninterrupted_result(format_2, nnet):
    assert "is unfinished" in nnet("eval", "unfinished").stderr
    nnet("resume", "unfinished")
    histories = (pl.read_csv(f"{run}/history.csv") for run in ("unfinished", "regression"))
    assert_frame_equal(*histories, rel_tol=1e-3)
    nnet("predict", "unfinished", "new.csv", "-o", "again.csv")
    expected = pl.read_csv("regression.csv").select("prediction")
    assert_frame_equal(pl.read_csv("again.csv"), expected, rel_tol=1e-4)


def test_sweep_of_format_2_resumes_at_last_trial(format_2, nnet):
    logged_trials = Path("sweep/trials.jsonl").read_bytes()
    assert "2 ended earlier" in nnet("resume", "sweep").stderr
    assert Path("sweep/trials.jsonl").read_bytes().startswith(logged_trials)
    assert pl.read_csv("sweep/trials.csv")["status"].to_list() == ["done"] * 3


def test_cv_of_format_2_restarts_on_same_folds(format_2, nnet):
    expected = pl.read_csv("cv/predictions.csv").select("row", "fold", "actual")
    for name in "metrics.json", "predictions.csv":
        Path("cv", name).unlink()
    nnet("resume", "cv")
    assert_frame_equal(pl.read_csv("cv/predictions.csv").select(expected.columns), expected)


def test_bare_model_of_format_2_predicts_same_values():
    model = nnfs_cli.Model.load(FIXTURES / "format_2" / "bare_model.safetensors")
    expected = pl.read_csv(FIXTURES / "format_2" / "bare_model.csv")
    predictions = model.predict(expected.select("x").to_numpy())[:, 0]
    assert predictions == pytest.approx(expected["prediction"].to_numpy(), abs=1e-6)
