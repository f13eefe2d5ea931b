"""Only store/migrations.py knows a format number, and upgraded runs behave as before."""

import json
import re
import shutil
from pathlib import Path

import polars as pl
import pytest

import nnfs_cli
from nnfs_cli.commands.saved_run import load_training_table, resume_fit
from nnfs_cli.store import RunDirectory
from nnfs_cli.store.checkpoint import save_checkpoint
from nnfs_cli.store.experiment import _hash_config
from nnfs_cli.utils import tensor_file

FIXTURES = Path(__file__).parent
PACKAGE = Path(nnfs_cli.__file__).parent


def find_modules(pattern):
    paths = PACKAGE.rglob("*.py")
    matches = (path for path in paths if re.search(pattern, path.read_text(encoding="utf-8")))
    return {path.relative_to(PACKAGE).as_posix() for path in matches}


def test_format_numbers_occur_only_in_migrations():
    assert find_modules(r"\bFORMAT\b|[Ff]ormats?[ _]\d") == {"store/migrations.py"}
    # tensor_file passes the header's number through, without interpreting it.
    assert find_modules(r'[\[(]"format"|format_number [<>=]') == {
        "store/migrations.py",
        "utils/tensor_file.py",
    }


def test_train_writes_format_3(train_houses):
    run = train_houses("price", "training.epochs=1")
    assert RunDirectory(run).record["format"] == 3
    assert {tensor_file.read_tensors(path)[2] for path in run.glob("*.safetensors")} == {3}


def test_checkpoint_of_format_1_resumes_after_second_interruption(nnet, tmp_path):
    shutil.copytree(FIXTURES / "format_1", tmp_path, dirs_exist_ok=True)
    run = RunDirectory(Path("unfinished"))
    save_checkpoint(run, *resume_fit(run, load_training_table(run)))
    nnet("resume", run.path)
    assert run.is_finished and run.record["format"] == 3


@pytest.mark.filterwarnings("ignore:.*read the largest sheet")
def test_upgrade_record_keeps_raw_workbook_reading(tmp_path):
    shutil.copytree(FIXTURES / "format_1" / "workbook", tmp_path, dirs_exist_ok=True)
    run = RunDirectory(tmp_path / "run")
    expected = load_training_table(run).frame
    run.upgrade_record()
    assert load_training_table(run).frame.equals(expected)


@pytest.mark.parametrize(("format_number", "is_restarted"), [(2, True), (3, False)])
def test_preset_sweep_restarts_trials_of_earlier_format(
    format_number, is_restarted, nnet, tmp_path
):
    shutil.copytree(FIXTURES / "format_2", tmp_path, dirs_exist_ok=True)
    config_path, sweep = Path("sweep/config.yaml"), RunDirectory(Path("sweep"))
    config = {
        "dataset": {"path": "../exposure.train.csv", "target": "claims", "task": "regression"},
        "preset": "fast",
        "training": {"epochs": 1, "threads": 1},
        "sweep": {"parameters": {"optimizer.learning_rate": [0.001, 0.01, 0.1]}},
    }
    config_path.write_text(json.dumps(config))
    sweep.add_to_record(format=format_number, settings=_hash_config(sweep.read_config()))
    nnet("resume", "sweep")
    assert Path("sweep/trials.earlier.jsonl").exists() == is_restarted
    assert pl.read_csv("sweep/trials.csv")["status"].to_list() == ["done"] * 3
