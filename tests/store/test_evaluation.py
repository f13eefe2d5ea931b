import json
from pathlib import Path

import pytest

from nnfs_cli.store import evaluation

SOURCE = Path("houses.csv")


def append_row():
    lines = SOURCE.read_text("utf-8").splitlines()
    SOURCE.write_text("\n".join([*lines, lines[-1], ""]), "utf-8")


@pytest.mark.parametrize(
    ("target", "options", "change_source"),
    [("price", [], append_row), ("sold", ["--threshold", "recall=0.9"], SOURCE.unlink)],
)
def test_eval_without_source_matches_recomputed_scores(
    nnet, train_houses, target, options, change_source
):
    run = train_houses(target)
    commands = [("eval", run, *options), ("eval", run, "--json", *options)]
    stored = (run / "evaluation.safetensors").rename("stored.safetensors")
    expected = [nnet(*command).stdout for command in commands]
    stored.rename(run / "evaluation.safetensors")
    change_source()
    assert [nnet(*command).stdout for command in commands] == expected
    trained = json.loads((run / "metrics.json").read_text("utf-8"))
    assert json.loads(nnet("eval", run, "--json").stdout)["test"] == trained["test"]


def test_plot_without_source_skips_figures_of_input_rows(nnet, train_houses):
    run = train_houses("sold")
    SOURCE.rename("moved.csv")
    assert nnet("plot", run).stderr.count("--data FILE") == 1
    assert (run / "confusion.png").exists()
    assert not (run / "reasons.png").exists()
    assert "Worst-predicted rows" in (run / "report.html").read_text("utf-8")
    assert "houses.csv" in nnet("plot", run, "--keep", "id", status=2).stderr

    assert "Skipped" not in nnet("plot", run, "--data", "moved.csv", "--keep", "id").stderr
    assert (run / "reasons.png").exists()


def test_plot_accepts_appended_rows_but_not_edited_ones(nnet, train_houses):
    run = train_houses("price")
    append_row()
    assert "Skipped" not in nnet("plot", run, "--keep", "id").stderr
    assert (run / "reasons.png").exists()
    SOURCE.write_text(SOURCE.read_text("utf-8").replace("Large", "Small"), "utf-8")
    assert "has changed" in nnet("plot", run, "--keep", "id", status=2).stderr


def test_explain_data_option_accepts_source_with_appended_rows(nnet, train_houses):
    run = train_houses("price")
    append_row()
    assert "--data" in nnet("explain", run, status=2).stderr
    result = nnet("explain", run, "--data", SOURCE)
    assert "of 301 rows in houses.csv are training rows" in " ".join(result.stderr.split())
    assert "(data)" in result.stdout
    assert (run / "dependence.png").exists()


def test_eval_reads_source_if_outputs_exceed_size_limit(nnet, train_houses, monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_OUTPUT_BYTES", 100)
    run = train_houses("price")
    assert not (run / "evaluation.safetensors").exists()
    nnet("eval", run)
    append_row()
    assert "has changed since" in nnet("eval", run, status=2).stderr
