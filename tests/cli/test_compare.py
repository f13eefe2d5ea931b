import json
import shutil
from pathlib import Path

import pytest

from nnfs_cli.store import run_directory

CONFIG = """
dataset: iris
layers: [{type: dense, units: 8}, relu, {type: dense, units: 3}]
training: {epochs: 20}
"""


@pytest.fixture
def runs(train):
    """Train `good`, which converges, and `poor`, whose learning rate is too low."""
    for name, rate in (("poor", 0.00001), ("good", 0.03)):
        train(CONFIG, f"optimizer.learning_rate={rate}", "--out", f"runs/{name}")


def run_compare(nnet, *arguments):
    result = nnet("compare", "--json", *arguments)
    return json.loads(result.stdout), result.stderr


def test_compare_ranks_by_validation_and_shows_differing_settings(nnet, runs, metrics_of):
    inflated_metrics = metrics_of(Path("runs/poor"))
    inflated_metrics["test"] |= {"log_loss": 0, "accuracy": 1}
    Path("runs/poor/metrics.json").write_text(json.dumps(inflated_metrics))
    [comparison], warnings = run_compare(nnet)
    assert warnings == ""
    assert [(run["rank"], Path(run["run"]), run["settings"]) for run in comparison["runs"]] == [
        (1, Path("runs/good"), {"optimizer.learning_rate": 0.03}),
        (2, Path("runs/poor"), {"optimizer.learning_rate": 0.00001}),
    ]
    table = nnet("compare", "runs/poor", "runs/good", "--metric", "accuracy").stdout
    assert table.index("by validation accuracy") < table.index("good") < table.index("poor")
    assert "learning_rate=0.03" in table


def test_compare_warns_of_different_splits_and_data(nnet, runs, train):
    train(CONFIG, "seed=1", "layers=[{type: dense, units: 3}]", "--out", "runs/reseeded")
    train(CONFIG, "split.test=0.2", "--out", "runs/unvalidated")
    train(CONFIG, "dataset=wine", "--out", "runs/wine")
    (iris, wine), warnings = run_compare(nnet)
    assert "different data" in warnings
    assert "different splits" in warnings
    assert [Path(run["run"]).name for run in wine["runs"]] == ["wine"]
    by_name = {Path(run["run"]).name: run for run in iris["runs"]}
    assert by_name["good"]["split"] == by_name["poor"]["split"] != by_name["reseeded"]["split"]
    assert by_name["reseeded"]["settings"]["layers"] == [{"type": "dense", "units": 3}]
    assert by_name["unvalidated"]["rank"] is None


def test_compare_skips_corrupt_runs_with_warning(nnet, runs):
    corruptions = [
        *((name, "{") for name in ("run.json", "metrics.json", "config.yaml", "rows.safetensors")),
        ("metrics.json", '{"train": {}, "validation": {"log_loss": "low"}}'),
    ]
    for index, (name, content) in enumerate(corruptions):
        Path(shutil.copytree("runs/good", f"runs/bad{index}"), name).write_text(content)
    Path(shutil.copytree("runs/good", "runs/unfinished"), "metrics.json").unlink()
    nnet("cv", "config.yaml", "--folds", 2)
    [comparison], warnings = run_compare(nnet)
    assert [Path(run["run"]).name for run in comparison["runs"]] == ["good", "poor"]
    assert warnings.count("Warning: Skipped") == len(corruptions) + 1


def test_compare_rejects_missing_runs_and_invalid_metric(nnet):
    assert "nnet train" in nnet("compare", status=2).stderr
    assert "does not exist" in nnet("compare", "absent", status=2).stderr
    assert "not a ranking metric" in nnet("compare", "--metric", "loss", status=2).stderr


def test_compare_shows_full_key_of_replaced_layer(nnet, train, configs):
    for activation in ("relu", "tanh"):
        train(configs / "iris.yaml", f"layers.1={activation}", "training.epochs=1")
    assert "layers.1=relu" in nnet("compare").stdout


def test_compare_reads_each_config_once(nnet, runs, monkeypatch):
    paths, load = [], run_directory.load_raw_config
    monkeypatch.setattr(
        run_directory, "load_raw_config", lambda path: paths.append(path) or load(path)
    )
    nnet("compare")
    assert [path.parent.name for path in paths] == ["good", "poor"]
