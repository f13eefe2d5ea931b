import errno
import json
import os
import re
import shutil
import textwrap
import types
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import nnfs_cli
from nnfs_cli.cli import terminal
from nnfs_cli.commands.example_configs import list_examples
from nnfs_cli.reports.text import TextTable
from nnfs_cli.store import run_directory


def read_model_bytes(run):
    return (run / "model.safetensors").read_bytes()


def test_train_prints_run_directory_and_writes_artifacts(nnet, configs, metrics_of):
    result = nnet("train", configs / "iris.yaml")
    (run,) = Path("runs").iterdir()
    assert result.stdout == f"{run}\n"
    assert {path.name for path in run.glob("[!.]*")} == {
        *(
            "config.yaml",
            "run.json",
            "rows.safetensors",
            "model.safetensors",
            "held_out.safetensors",
            "evaluation.safetensors",
            "history.csv",
        ),
        *("metrics.json", "report.md", "loss.png", "accuracy.png"),
    }
    assert re.findall(r"(?m)^ +(\d+) +\d+\.\d%", result.stderr) == list(
        map(str, range(25, 301, 25))
    )
    assert "\x1b" not in result.stderr
    assert f"Next: nnet plot {run}" in result.stderr
    assert list(metrics_of(run)) == ["train", "validation", "test", "train_seconds"]
    assert metrics_of(run)["train"]["accuracy"] > 0.9
    assert pl.read_csv(run / "history.csv")["epoch"].to_list() == list(range(1, 301))


@pytest.mark.parametrize("name", [name for name in list_examples() if name != "sweep"])
def test_example_passes_init_check_gradcheck_and_train(nnet, train, metrics_of, name):
    config = Path(nnet("init", name).stdout.strip())
    assert "parameters" in nnet("check", config).stdout
    assert "All gradients match" in nnet("gradcheck", config).stdout
    lesson_fix = " ".join(re.findall("(?m)^# Cure: (.*)", config.read_text())).split()
    epochs = f"training.epochs={5 if name == 'digits' else 300}"
    scores = metrics_of(train(config, epochs, *lesson_fix))["train"]
    assert scores.get("r2", scores["accuracy"]) > 0.85


def test_preset_run_reproduces_from_saved_config_in_other_directory(nnet, train, houses):
    assert "area" in nnet("init", "houses.csv", "--target", "price").stderr
    run = train(Path("houses.yaml"), "training.epochs=3", "optimizer.learning_rate=0.002").resolve()
    saved = (run / "config.yaml").read_text()
    assert all(part in saved for part in ("epochs: 3", "learning_rate: 0.002", "folds:", "dense"))
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    assert read_model_bytes(train(run / "config.yaml")) == read_model_bytes(run)
    assert read_model_bytes(train(run / "config.yaml", "seed=1")) != read_model_bytes(run)


@pytest.mark.parametrize(("is_terminal", "width"), [(False, 100), (True, 60)])
def test_column_table_fits_stream_width(is_terminal, width, monkeypatch):
    monkeypatch.setattr(terminal, "get_terminal_width", lambda stream: 60)
    stream = types.SimpleNamespace(isatty=lambda: is_terminal)
    table = TextTable("Columns", ["name", "type", "why"], [["n" * 40, "category", "word " * 40]], 3)
    text = terminal.format_blocks(table, stream=stream)
    assert max(map(len, text.splitlines())) <= width
    assert text.count("word") == 40


def test_init_never_overwrites_or_writes_to_data_directory(nnet, houses):
    Path("data").mkdir()
    shutil.move("houses.csv", "data")
    nnet("init", "data/houses.csv", "--target", "sold", "-o", "configs/mine.yaml")
    assert "positive class is yes" in nnet("check", "configs/mine.yaml").stdout
    assert os.listdir("data") == ["houses.csv"]
    assert "already exists" in nnet("init", "iris", "-o", "configs/mine.yaml", status=2).stderr
    assert "'price'" in nnet("init", "data/houses.csv", status=2).stderr
    assert "Did you mean iris?" in nnet("init", "irs", status=2).stderr


@pytest.mark.parametrize(
    ("example", "override", "message"),
    [
        ("iris", "layers.4.units=2", "layers.4.units is 2, but iris has 3 classes. Set it to 3."),
        ("iris", "layers.4.units=1", "softmax over one unit always outputs 1"),
        ("iris", "loss=binary_crossentropy", "Use categorical_crossentropy"),
        ("iris", "layers.5=sigmoid", "layers.5 is sigmoid, but categorical_crossentropy requires"),
        ("iris", "preset=fast", "Remove either key"),
        ("iris", "training.class_weights={setossa: 2}", "Did you mean setosa?"),
        ("sine", "layers.4.units=2", "but sine has 1 target. Set it to 1."),
        ("sine", "loss=categorical_crossentropy", "Use mse"),
        ("breast_cancer", "layers.2.units=2", "Set it to 1."),
        ("breast_cancer", "split.test=0.2", "training.early_stopping requires validation rows"),
    ],
)
def test_train_rejects_layers_incompatible_with_task(nnet, configs, example, override, message):
    assert message in nnet("train", configs / f"{example}.yaml", override, status=2).stderr
    assert not Path("runs").exists()


def test_width_error_reports_declared_line_despite_inserted_embedding(nnet, houses):
    Path("c.yaml").write_text(
        "dataset: {path: houses.csv, target: price}\nlayers:\n- relu\n- {type: dense, units: 2}"
    )
    assert "c.yaml:4  layers.1.units is 2" in nnet("check", "c.yaml", status=2).stderr


@pytest.mark.parametrize(
    ("data", "units", "last"), [("iris", 3, "softmax"), ("breast_cancer", 1, "sigmoid")]
)
def test_final_activation_is_optional(train, metrics_of, data, units, last):
    config = f"dataset: {data}\ntraining: {{epochs: 5}}\nlayers:\n- {{type: dense, units: {units}}}"
    without, listed = metrics_of(train(config)), metrics_of(train(f"{config}\n- {last}"))
    assert without["test"] == listed["test"]


def test_classifier_trains_with_mse(train, configs, metrics_of):
    run = train(configs / "iris.yaml", "loss=mse", "optimizer=adam")
    assert metrics_of(run)["train"]["accuracy"] > 0.9
    assert pl.read_csv(run / "history.csv")["train_accuracy"][-1] > 0.9


LINE = "dataset: {path: line.csv, target: y}\nlayers: [{type: dense, units: 1}]\n"


@pytest.mark.parametrize("loss", ["mse", "mae"])
def test_dense_layer_fits_linear_function(train, metrics_of, loss):
    x = np.linspace(0, 1, 100)
    pl.DataFrame({"x": x, "y": 3 * x + 1}).write_csv("line.csv")
    run = train(LINE, f"loss={loss}", "optimizer.learning_rate=0.02")
    assert metrics_of(run)["test"]["r2"] > 0.99


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_train_supports_multiple_targets(nnet, train, metrics_of, task):
    a, b = np.random.default_rng(0).normal(size=(2, 200))
    y = {"u": a + b, "v": 100 * (a - b)}
    y = y if task == "regression" else {name: (values > 0) * 1 for name, values in y.items()}
    pl.DataFrame({"a": a, "b": b, **y}).write_csv("line.csv")
    run = train(LINE, "dataset.target=[u, v]", "layers.0.units=2", "optimizer.learning_rate=0.05")
    scores = metrics_of(run)["test"]
    assert scores.get("r2", scores["accuracy"]) > 0.9 and scores["accuracy"] <= 1
    assert nnet("predict", run, "line.csv").stdout.startswith("prediction_u,prediction_v")
    assert "Per " in nnet("eval", run).stdout


@pytest.mark.parametrize("row_count", [33, 10])
def test_batch_norm_trains_on_partial_batches(train, metrics_of, row_count):
    layers = "[{type: dense, units: 16}, batch_norm, relu, {type: dense, units: 1}]"
    config = f"dataset: {{type: sine, samples: {row_count}}}\nsplit: {{train: 1}}\nlayers: {layers}"
    run = train(config, "optimizer.learning_rate=0.01")
    losses = pl.read_csv(run / "history.csv")["train_loss"]
    assert metrics_of(run)["train"]["rows"] == row_count
    assert losses.tail(10).mean() < losses[0] / 2


def test_summary_reports_model_worse_than_baseline(nnet, configs):
    result = nnet("train", configs / "sine.yaml", "training.epochs=1", "optimizer.learning_rate=1")
    assert "loses to predicting the mean" in result.stderr


def test_divergence_reports_cause_and_saves_no_model(nnet, configs):
    diverging = "optimizer={type: sgd, learning_rate: 1000}"
    result = nnet("train", configs / "sine.yaml", diverging, "--out", "run", status=1)
    assert re.search(r"diverged in epoch \d+.*learning_rate 1000", result.stderr)
    assert result.stdout == "" and not Path("run/model.safetensors").exists()
    for command in (["eval"], ["resume"], ["predict", "x.csv"]):
        assert "diverged" in nnet(command[0], "run", *command[1:], status=2).stderr


def test_early_stopping_restores_best_epoch_without_triggering(train_houses, metrics_of):
    run = train_houses("sold", "training.early_stopping.patience=999", "training.epochs=100")
    losses = pl.read_csv(run / "history.csv")["validation_loss"]
    assert len(losses) == 100 and losses.min() < 0.9 * losses[-1]
    assert metrics_of(run)["validation"]["loss"] == pytest.approx(losses.min(), rel=1e-5)


def test_train_never_reuses_non_empty_run_directory(nnet, train, configs, monkeypatch):
    iris = configs / "iris.yaml"
    Path("empty").mkdir()
    first = read_model_bytes(train(iris, "--out", "empty"))
    assert "is not empty" in nnet("train", iris, "seed=1", "--out", "empty", status=2).stderr
    assert read_model_bytes(Path("empty")) == first

    monkeypatch.setattr(run_directory.time, "strftime", lambda pattern: "now")
    assert [train(iris).name, train(iris).name] == ["iris-now", "iris-now-2"]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_train_detects_unwritable_directory_before_training(nnet, configs, monkeypatch, code):
    def raise_os_error(descriptor):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", raise_os_error)
    result = nnet("train", configs / "iris.yaml", status=1)
    assert result.stderr.endswith(f"runs  cannot be written: {os.strerror(code)}.\n")
    assert "epoch" not in result.stderr and os.listdir("runs") == []


def test_gradcheck_fails_on_incorrect_gradient(nnet, configs, monkeypatch):
    monkeypatch.setattr(nnfs_cli.Sigmoid, "backward", lambda self, x, y, dy, dx, grad: None)
    result = nnet("gradcheck", configs / "iris.yaml", status=1)
    assert re.search(r"layers\.0\.weights .* FAILED", result.stdout)
    assert re.search(r"layers\.4\.weights .* ok", result.stdout)


@pytest.mark.parametrize(
    ("settings", "prefix"),
    [
        ("target: sold}", r"accuracy [\d.]+% \(95% interval "),
        ("target: sold}\nthreshold: recall=0.9", r"threshold [\d.]+, precision .* recall "),
        ("target: [sold, big]}", "accuracy "),
        ("target: price}", r"RMSE [\d,]+, R² "),
        ("target: price}\nloss: gamma", "deviance .* predicted / actual total "),
    ],
)
def test_summary_starts_with_test_score_and_fits_80_by_24(nnet, houses, settings, prefix):
    houses.drop("id").with_columns(big=pl.col("area") > 120).write_csv("t.csv")
    Path("t.yaml").write_text(f"preset: fast\ndataset: {{path: t.csv, {settings}")
    result = nnet("train", "t.yaml", "training.epochs=2")
    summary = result.stderr[result.stderr.index("\nOn ") + 1 :] + result.stdout
    assert re.match(rf"On 30 test rows: {prefix}.*\n\nBy ", summary)
    assert all(part in summary for part in ("linear model", "out-of-fold", "Next: nnet plot"))
    assert all(len(line) <= 80 for line in summary.splitlines() if line.startswith(" "))
    assert sum(len(textwrap.wrap(line, 80)) or 1 for line in summary.splitlines()) < 24


def test_init_lists_excluded_id_column_after_many_empty_columns(nnet, houses):
    empty = {f"empty{index}": None for index in range(10)}
    houses.select(**empty, area="area", id="id", price="price").write_csv("t.csv")
    assert (
        "empty7 and 2 more (empty); id (id)." in nnet("init", "t.csv", "--target", "price").stderr
    )


def test_diverged_run_errors_do_not_suggest_resume(nnet, configs):
    too_high = configs / "learning_rate.yaml", "optimizer.learning_rate=1"
    nnet("train", *too_high, "--out", "run", status=1)
    for command in (["explain", "run"], ["plot", "run", "--animate"], ["compare", "run"]):
        message = nnet(*command, status=2).stderr
        assert "has no model" in message and "nnet resume" not in message


def test_summary_reports_best_epoch(nnet, configs):
    result = nnet(
        "train", configs / "iris.yaml", "training.early_stopping.patience=3", "--out", "a"
    )
    (best,) = json.loads(Path("a/run.json").read_text())["best_epochs"]
    assert f"Early stopping kept the weights from epoch {best}." in result.stderr


def test_accuracy_is_fraction_with_mae_and_multiple_outputs(train, metrics_of):
    x = np.linspace(0, 1, 50)
    pl.DataFrame({"x": x, "a": 2 * x, "b": 1 - x, "c": x + 3}).write_csv("lines.csv")
    run = train(
        """
        dataset: {path: lines.csv, target: [a, b, c]}
        layers: [{type: dense, units: 3}]
        loss: mae
        optimizer: {learning_rate: 0.05}
        schedule: cosine
        training: {epochs: 300}
        """
    )
    assert 0.9 < metrics_of(run)["train"]["accuracy"] <= 1
    assert 0.9 < pl.read_csv(run / "history.csv")["train_accuracy"].max() <= 1


@pytest.mark.parametrize("first", ["batch_norm", "{type: dense, units: 8}", "scale"])
def test_train_rejects_layer_before_category_embedding(first, nnet, houses):
    Path("config.yaml").write_text(
        "dataset: {path: houses.csv, target: price, drop: [id]}\n"
        f"layers:\n- {first}\n- category_embedding\n- {{type: dense, units: 1}}\n"
    )
    message = nnet("train", "config.yaml", status=2).stderr
    assert message.startswith("config.yaml:3  layers.0") and "category_embedding" in message


def test_epoch_printer_prints_final_epoch_once_if_stopped_without_progress(capsys):
    from types import SimpleNamespace

    from nnfs_cli.cli.progress import EpochPrinter

    trainer = SimpleNamespace(epoch=0, is_finished=False)
    members = [SimpleNamespace(trainer=trainer, history={})]
    config = SimpleNamespace(training=SimpleNamespace(print_every=100))
    plan = SimpleNamespace(config=config)
    printer = EpochPrinter(SimpleNamespace(base_learners=[members], members=members, plan=plan))
    printer.columns = {}
    for trainer.epoch, trainer.is_finished in [(7, False), (7, True), (7, True)]:
        printer.print_new_epochs()
    assert capsys.readouterr().err.split() == ["epoch", "7"]
