"""Output that cannot be written, and run files that are well formed but invalid."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from nnfs_cli.store import predictions

needs_dev_full = pytest.mark.skipif(
    os.name != "posix" or not Path("/dev/full").exists(), reason="needs /dev/full"
)
needs_sh = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")


def run_in_shell(command):
    script = f'"$0" -m nnfs_cli {command}'
    return subprocess.run(["sh", "-c", script, sys.executable], capture_output=True, text=True)


@needs_dev_full
@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_on_full_disk_prints_one_line_error(option):
    result = run_in_shell(f"{option} >/dev/full")
    assert (result.returncode, result.stderr) == (1, "No space left on device.\n")


@needs_sh
def test_command_succeeds_with_closed_streams(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_in_shell("init iris >&- 2>&-").returncode == 0
    assert Path("iris.yaml").exists()


@needs_sh
def test_init_on_full_disk_leaves_no_config(tmp_path):
    script = 'ulimit -f 0; "$0" -B -m nnfs_cli init iris'
    command = ["sh", "-c", script, sys.executable]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and "iris.yaml  cannot be written" in result.stderr
    assert not list(tmp_path.iterdir())


@needs_dev_full
def test_save_parquet_on_full_disk_raises_os_error(tmp_path, monkeypatch):
    write = pl.DataFrame.write_parquet
    monkeypatch.setattr(
        pl.DataFrame, "write_parquet", lambda self, *_, **__: write(self, "/dev/full")
    )
    with pytest.raises(OSError, match="cannot be written: No space left"):
        predictions.save_predictions([pl.DataFrame({"a": range(9999)})], tmp_path / "out.parquet")
    assert not list(tmp_path.iterdir())


def test_predict_reports_output_parent_that_is_not_directory(nnet, train_houses):
    run = train_houses("price")
    result = nnet("predict", run, "houses.csv", "-o", "houses.csv/out.csv", status=1)
    assert f"houses.csv{os.sep}out.csv  cannot be written: Not a directory" in result.stderr


def test_commands_reject_substituted_run_files(nnet, train, configs):
    run, other = (train(configs / f"{name}.yaml", "training.epochs=1") for name in ("iris", "sine"))
    (run / "metrics.json").unlink()
    shutil.copy(run / "model.safetensors", run / "checkpoint.safetensors")
    assert "is not a checkpoint" in nnet("resume", run, status=2).stderr
    (run / "checkpoint.safetensors").unlink()
    for substitute in (run / "model.safetensors", other / "rows.safetensors"):
        shutil.copy(substitute, run / "rows.safetensors")
        assert "rows.safetensors  is corrupt" in nnet("eval", run, status=2).stderr


def test_plot_rejects_invalid_run_record(nnet, train, configs):
    run = train(configs / "iris.yaml", "training.epochs=1")
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"best_epochs": 7}))
    assert "run.json  is corrupt" in nnet("plot", run, status=2).stderr


def test_resume_reports_line_of_invalid_trial(nnet, configs):
    nnet("sweep", configs / "iris.yaml", "sweep.parameters.training.epochs=[1]", "--out", "sweep")
    Path("sweep/metrics.json").unlink()
    log = Path("sweep/trials.jsonl")
    log.write_text(json.dumps(json.loads(log.read_text()) | {"scores": 99}) + "\n")
    assert "trials.jsonl:1  is corrupt" in nnet("resume", "sweep", status=2).stderr


@pytest.mark.parametrize(
    ("module", "error"),
    [
        ("typer", "KeyboardInterrupt"),
        ("polars", "KeyboardInterrupt"),
        ("polars", "ImportError from KeyboardInterrupt()"),
    ],
)
def test_sigint_during_imports_prints_no_traceback(module, error, configs):
    script = f"""if True:
        import runpy, sys
        class Interrupting:
            def find_spec(name, *_):
                if name == {module!r}:
                    raise {error}
        sys.meta_path.insert(0, Interrupting)
        runpy.run_module("nnfs_cli", run_name="__main__")
    """
    command = [sys.executable, "-c", script, "check", configs / "iris.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 130 and result.stderr in ("", "Interrupted.\n")


def test_cv_rejects_fold_count_above_limit(nnet, configs):
    assert "100" in nnet("cv", configs / "iris.yaml", "--folds", 101, status=2).stderr
