import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from nnfs_cli.commands import train as train_command
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.utils.errors import NnetWarning, record_warnings, warn

CONFIG = """
dataset: {path: churn.csv, target: churn, columns: {member: boolean}}
layers: [{type: dense, units: 2}]
optimizer: {learning_rate: 0.1}
training: {epochs: 10}
"""
CAVEAT = "Leakage is suspected"
READING_CODES = ["invalid_boolean", "target_leakage"]


@pytest.fixture(autouse=True)
def leaky_table(tmp_path):
    """The column `<i>refund` equals the target, and `member` has one invalid cell."""
    random = np.random.default_rng(0)
    churn, member = random.integers(2, size=200), random.choice(["yes", "no"], 200).tolist()
    member[150] = "ask Zelda"
    columns = {"age": random.normal(40, 9, 200), "member": member, "<i>refund": churn}
    pl.DataFrame(columns | {"churn": churn}).write_csv(tmp_path / "churn.csv")
    (tmp_path / "config.yaml").write_text(CONFIG)


def read_entries(run):
    return json.loads(Path(run, "run.json").read_text())["warnings"]


def read_codes(run):
    return [entry["code"] for entry in read_entries(run)]


def patch_fit_to_warn(monkeypatch, code, message="Raised during training.", error=None):
    """Make every fit warn twice on another thread before its first epoch."""
    iter_slices = Fit.iter_slices

    def warn_and_train(*arguments):
        with ThreadPoolExecutor(1) as pool:
            list(pool.map(warn, [code] * 2, [message] * 2))
        if error:
            raise error
        return iter_slices(*arguments)

    monkeypatch.setattr(Fit, "iter_slices", warn_and_train)


def test_train_stores_redacted_warnings_and_prints_full_ones(nnet):
    assert "Zelda" in nnet("train", "config.yaml", "--out", "run").stderr
    assert read_codes("run") == READING_CODES
    assert all(entry.keys() == {"code", "message"} for entry in read_entries("run"))
    nnet("plot", "run")
    for name in ("run.json", "report.md", "report.html"):
        text = Path("run", name).read_text("utf-8")
        assert "not a boolean" in text and "Zelda" not in text


def test_train_stores_empty_list_without_warnings(train):
    run = train(CONFIG, "dataset.columns={}", "dataset.drop=[member, <i>refund]")
    assert read_entries(run) == []
    report = (run / "report.md").read_text("utf-8")
    assert "Warnings" not in report and CAVEAT not in report


def test_reports_show_leakage_first_and_qualify_baseline_comparison(nnet, train):
    nnet("plot", run := train(CONFIG))
    for name in ("report.md", "report.html"):
        text = (run / name).read_text("utf-8")
        parts = ["Target leakage", "Invalid boolean", CAVEAT, "By log loss"]
        indices = [text.index(part) for part in parts]
        assert indices == sorted(indices) and indices[1] < text.index("baselines")
        assert "&lt;i&gt;refund" in text and "<i>" not in text


def test_baseline_comparison_has_no_caveat_for_other_warnings(train):
    report = (train(CONFIG, "dataset.drop=[<i>refund]") / "report.md").read_text("utf-8")
    assert "Invalid boolean" in report and CAVEAT not in report


@pytest.mark.parametrize(
    "command",
    [["train"], ["cv", "--folds", 2], ["sweep", "sweep={parameters: {training.epochs: [1, 2]}}"]],
)
def test_resume_keeps_warnings_from_threads_without_duplicates(nnet, monkeypatch, command):
    with monkeypatch.context() as patch:
        patch_fit_to_warn(patch, "before", error=KeyboardInterrupt)
        nnet(command[0], "config.yaml", *command[1:], "--out", "run", status=130)
    assert read_codes("run") == [*READING_CODES, "before"]
    patch_fit_to_warn(monkeypatch, "after")
    nnet("resume", "run")
    assert read_codes("run") == [*READING_CODES, "before", "after"]


def test_checkpoint_saves_warnings_before_exit(train, monkeypatch):
    """A killed process has no exit path on which to save them."""
    snapshots = []
    patch_fit_to_warn(monkeypatch, "during")
    monkeypatch.setattr(train_command, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(
        train_command, "save_checkpoint", lambda *_: snapshots.append(read_codes("run"))
    )
    train(CONFIG, "--out", "run")
    assert snapshots[0] == [*READING_CODES, "during"]


def test_stored_warning_has_base_names_for_paths(train, monkeypatch, tmp_path):
    message = f"{tmp_path / 'churn.csv'} and {tmp_path / 'my run'} are in use."
    patch_fit_to_warn(monkeypatch, "file_in_use", message)
    run = train(CONFIG, "--out", tmp_path / "my run")
    assert read_entries(run)[-1]["message"] == "churn.csv and my run are in use."


@pytest.mark.parametrize("options", [[], ["--json"], ["--data", "churn.csv"]])
def test_eval_prints_stored_warnings_to_stderr(nnet, train, options):
    result = nnet("eval", train(CONFIG), *options)
    assert result.stderr.count("Warning from training:") == len(READING_CODES)
    assert "'<i>refund'" in result.stderr and "'<i>refund'" not in result.stdout


def test_eval_prints_reading_warning_once(nnet, train):
    Path("churn.csv").write_text("Customers of 2024\n" + Path("churn.csv").read_text())
    run = train(CONFIG)
    assert "non_data_row" in read_codes(run)
    assert nnet("eval", run).stderr.count("churn.csv line 1") == 1


def test_run_opens_without_warnings_key(nnet, train):
    path = train(CONFIG) / "run.json"
    record = json.loads(path.read_text())
    del record["warnings"]
    path.write_text(json.dumps(record))
    assert "Warning" not in nnet("eval", path.parent).stderr
    nnet("plot", path.parent)

    path.write_text(json.dumps(record | {"warnings": ["not an object"]}))
    assert "is corrupt" in nnet("eval", path.parent, status=2).stderr


def test_record_warnings_is_independent_of_filters():
    with record_warnings() as raised, warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("ignore", NnetWarning)
        warn("ignored", "First.")
        warn("ignored", "First.")
        warnings.simplefilter("error", NnetWarning)
        with pytest.raises(NnetWarning):
            warn("escalated", "Second.")
    with pytest.warns(NnetWarning):
        warn("late", "Third.")
    assert [warning.code for warning in raised] == ["ignored", "escalated"] and not shown
