import json
import os
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread

from nnfs_cli.preprocessing.columns.scaling import Scaler


@pytest.mark.parametrize("overrides", [[], ["ensemble.folds=3"], ["training.batch_size=7"]])
def test_eval_recomputes_what_train_recorded(nnet, train_houses, houses, metrics_of, overrides):
    with_missing = pl.when(pl.int_range(300) % 50 > 0).then("sold")
    houses.with_columns(with_missing).write_csv("houses.csv")
    run = train_houses("sold", *overrides)
    recorded = metrics_of(run)
    del recorded["train_seconds"]
    assert json.loads(nnet("eval", run, "--json").stdout) == recorded
    stdout = nnet("eval", run).stdout
    assert all(part in stdout for part in ("95% interval", "precision", "Confusion", "F1 of yes"))


def test_eval_warns_of_training_rows_and_unknown_labels(nnet, train_houses, houses):
    run = train_houses("sold")
    assert "240 of 300 rows" in nnet("eval", run, "--data", "houses.csv").stderr
    houses.with_columns(pl.col("sold").replace("no", "never")).write_csv("new.csv")
    messages = nnet("eval", run, "--data", "new.csv").stderr
    assert "unseen in training: 'never'" in messages and "classes are 'no', 'yes'" in messages
    houses.with_columns(sold=pl.lit("maybe")).write_csv("new.csv")
    assert "'maybe'" in nnet("eval", run, "--data", "new.csv", status=2).stderr


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("run.json", "eval"),
        ("rows.safetensors", "explain"),
        ("config.yaml", "explain"),
        ("history.csv", "plot"),
    ],
)
def test_commands_name_corrupt_or_missing_file(nnet, train, configs, name, command):
    run = train(configs / "iris.yaml")
    (run / name).write_bytes(b"{\x00\xff")
    assert name in nnet(command, run, status=2).stderr
    (run / name).unlink()
    assert name in nnet(command, run, status=2).stderr


def test_eval_rejects_newer_run_format(nnet, train, configs):
    run = train(configs / "iris.yaml")
    (run / "run.json").write_text('{"format": 99}')
    assert "Upgrade nnet" in nnet("eval", run, status=2).stderr


@pytest.mark.parametrize(
    ("example", "overrides", "figures"),
    [
        ("sine", [], {"fit", "predictions"}),
        ("spiral", ["dataset.drop=x1"], {"fit", "confusion", "reliability"}),
        (
            "spiral",
            ["dataset.classes=2", "layers.5.units=2"],
            {"regions", "roc", "precision_recall"},
        ),
    ],
)
def test_plot_selects_figures_by_task(nnet, train, configs, example, overrides, figures):
    run = train(configs / f"{example}.yaml", "training.epochs=20", *overrides)
    images = [Path(line) for line in nnet("plot", run).stdout.split() if line.endswith(".png")]
    assert {path.stem for path in images} >= {"loss", "accuracy", *figures}
    assert all(imread(path).std() > 0.03 for path in images)


def test_plot_overlays_multiple_runs(nnet, train, configs):
    runs = [train(configs / "iris.yaml", f"seed={seed}") for seed in range(2)]
    assert (
        nnet("plot", *runs, "--out", "x").stdout
        == f"x{os.sep}overlay_loss.png\nx{os.sep}overlay_accuracy.png\n"
    )
    assert imread("x/overlay_loss.png").std() > 0.03


def read_svg_texts(svg):
    return {text.text for text in ElementTree.parse(svg).iterfind(".//{*}text")}


def test_overlay_labels_differing_settings_and_diverged_run(nnet, train, configs):
    config = configs / "learning_rate.yaml"
    identical_runs = [train(config, "--out", name) for name in "ab"]
    faster = train(config, "optimizer.learning_rate=0.03")
    nnet("train", config, "optimizer.learning_rate=1", "--out", "unstable", status=1)
    nnet("plot", "unstable", faster, *identical_runs, "--format", "svg")
    labels = {"learning_rate=1.0 (diverged)", "learning_rate=0.03", "b: learning_rate=0.0001"}
    assert read_svg_texts("unstable/overlay_loss.svg") > labels
    nnet("plot", *identical_runs, "--format", "svg")
    assert read_svg_texts("a/overlay_accuracy.svg") > {"a", "b"}


def test_plot_writes_every_figure_as_svg(nnet, train):
    x = np.linspace(0, 1, 100)
    pl.DataFrame({"<script>&\x1b": x, "y": x**2}).write_csv("t.csv")
    run = train("dataset: {path: t.csv, target: y}\nlayers: [{type: dense, units: 1}]")
    keep = "--keep", "<script>&\x1b", "--keep", "y"
    *figures, report = nnet("plot", run, "--format", "svg", "--out", "x", *keep).stdout.split()
    assert all(path.endswith(".svg") and read_svg_texts(path) for path in figures)
    assert r"<script>&\x1b" in read_svg_texts("x/fit.svg")
    assert Path(report).read_text("utf-8").count("data:image/svg+xml") == len(figures)
    assert "--format svg" in nnet("plot", run, "--out", "loss.svg", status=2).stderr


def test_outputs_escape_special_characters_in_names(nnet, train):
    names = ["[red]", "$x_1^$", "<script>", "=SUM(A1)", "a/b", "中文", "\x1b[2J", "-1"]
    x = np.random.default_rng(0).normal(np.arange(160) % 8, 0.1)
    pl.DataFrame({"$\\bad$": x, "@y|": names * 20}).write_csv("t.csv")
    layers = "[{type: dense, units: 32}, relu, {type: dense, units: 8}]"
    run = train(
        f"dataset: {{path: t.csv, target: '@y|'}}\nlayers: {layers}", "optimizer.learning_rate=0.05"
    )

    stdout = nnet("eval", run).stdout
    assert all(name in stdout for name in names[:6]) and "\x1b" not in stdout
    report = (run / "report.md").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in report and "<script>" not in report and r"@y\|" in report
    assert "confusion.png" in nnet("plot", run).stdout

    nnet("predict", run, "t.csv", "--keep", "@y|", "-o", "out.csv")
    written = pl.read_csv("out.csv")
    assert (
        set(written["'@y|"]) == set(written["prediction"]) == {*names, "'=SUM(A1)"} - {"=SUM(A1)"}
    )
    nnet("predict", run, "t.csv", "-o", "out.parquet")
    assert set(pl.read_parquet("out.parquet")["prediction"]) == set(names)


def test_saved_run_is_independent_of_preprocessing_changes(nnet, train_houses, monkeypatch):
    run = train_houses("price")
    before = [nnet(command, run, "--json").stdout for command in ("eval", "explain")]
    monkeypatch.setattr("nnfs_cli.preprocessing.columns.category.MAX_LEVELS", 5)
    monkeypatch.setattr(Scaler, "fit", lambda values, scaling: Scaler(1.0, 2.0))
    assert [nnet(command, run, "--json").stdout for command in ("eval", "explain")] == before
    nnet("plot", run)
