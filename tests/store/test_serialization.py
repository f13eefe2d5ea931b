"""Every field has a stored key, and the stored keys are those of released files."""

import dataclasses
import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from nnfs_cli.calibration.conformal import TimeReference
from nnfs_cli.commands.saved_run import load_training_table, resume_fit
from nnfs_cli.data.settings import Dataset
from nnfs_cli.ensemble.ensemble import Calibration, Ensemble, Member
from nnfs_cli.pipeline.fit import IMAGE_KEYS, READ_OPTION_KEYS
from nnfs_cli.pipeline.predictor import Predictor
from nnfs_cli.preprocessing.columns import COLUMN_TYPES
from nnfs_cli.preprocessing.columns.base import Column
from nnfs_cli.preprocessing.tasks import TASKS
from nnfs_cli.preprocessing.tasks.base import Task
from nnfs_cli.store import RunDirectory, load, model, serialization
from nnfs_cli.store.checkpoint import STATE_NAMES, save_checkpoint
from nnfs_cli.store.migrations import read_file
from nnfs_cli.store.serialization import STORED_KEYS, STORED_SUBCLASSES, get_stored_keys, serialize
from nnfs_cli.store.trials import read_trials
from nnfs_cli.utils import tensor_file
from nnfs_cli.utils.errors import InputError

FIXTURES = Path(__file__).parent / "format_2"
MODEL_PATHS = sorted(FIXTURES.glob("*/model.safetensors"))
SUBCLASSES = [cls for _, by_tag in STORED_SUBCLASSES.values() for cls in by_tag.values()]
SERIALIZED_CLASSES = list(dict.fromkeys([*STORED_KEYS, *SUBCLASSES]))


def get_field_names(cls):
    is_dataclass = dataclasses.is_dataclass(cls)
    return {field.name for field in dataclasses.fields(cls)} if is_dataclass else set(cls._fields)


@pytest.mark.parametrize("cls", SERIALIZED_CLASSES, ids=lambda cls: cls.__name__)
def test_stored_keys_cover_every_field(cls):
    expected = {*READ_OPTION_KEYS, *IMAGE_KEYS} if cls is Dataset else get_field_names(cls)
    assert sorted(get_stored_keys(cls).values()) == sorted(expected)


def test_stored_subclasses_cover_every_column_type_and_task():
    assert set(STORED_SUBCLASSES[Column][1].values()) >= set(COLUMN_TYPES.values())
    assert set(STORED_SUBCLASSES[Task][1].values()) >= set(TASKS.values())


@pytest.mark.parametrize("cls", [Predictor, Ensemble, Member, Calibration, TimeReference])
def test_load_passes_every_field(cls, monkeypatch):
    monkeypatch.setattr(model, cls.__name__, constructor := Mock(wraps=cls))
    load(FIXTURES / "forecast")
    not_in_model_file = {"held_out", "fold"} if cls is Member else set()
    assert constructor.call_args.kwargs.keys() == get_field_names(cls) - not_in_model_file


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: path.parent.name)
def test_pack_predictor_reproduces_released_keys_and_values(path, tmp_path):
    (tmp_path / "model").write_bytes(model.pack_predictor(load(path)))
    description, tensors, _ = tensor_file.read_tensors(tmp_path / "model")
    expected, expected_tensors = read_file(path)
    read_options = "header separator encoding missing decimal day_first sheet size channels"
    expected["reading"] = {key: expected["reading"][key] for key in read_options.split()}
    if path.parent.name == "column_types":  # integer columns inherit the table's decimal mark
        columns = {column["name"]: column for column in expected["encoder"]["columns"]}
        columns["fee"]["style"]["decimal"] = columns["stay"]["style"]["decimal"] = "."
    np.testing.assert_equal(tensors, expected_tensors)
    # Layer settings are config keys, and a new one with a default may be added.
    del description["members"], expected["members"]
    np.testing.assert_equal(description, expected)


def test_fixtures_contain_every_stored_class(monkeypatch):
    monkeypatch.setattr(serialization, "get_stored_keys", spy := Mock(wraps=get_stored_keys))
    for path in MODEL_PATHS:
        load(path)
    RunDirectory(FIXTURES / "forecast").read_column_summaries()
    read_trials(RunDirectory(FIXTURES / "sweep"))
    loaded_classes = {base for call in spy.call_args_list for base in call.args[0].__mro__}
    assert set(SERIALIZED_CLASSES) - loaded_classes == set()


def test_serialize_reproduces_released_trials_and_column_summaries():
    lines = (FIXTURES / "sweep" / "trials.jsonl").read_text().splitlines()
    trials = read_trials(RunDirectory(FIXTURES / "sweep"))
    assert [json.dumps(serialize(trial)) for trial in trials] == lines
    run = RunDirectory(FIXTURES / "column_types")
    assert serialize(run.read_column_summaries()) == run.record["columns"]


@pytest.mark.parametrize("columns", [[{"name": "x"}], [{"name": 1, "kind": "", "why": ""}], [1], 1])
def test_read_column_summaries_rejects_invalid_entries(columns, tmp_path):
    run = RunDirectory(shutil.copytree(FIXTURES / "exposure", tmp_path / "run"))
    run.add_to_record(columns=columns)
    with pytest.raises(InputError, match=r"run\.json  is corrupt"):
        run.read_column_summaries()


def test_save_checkpoint_reproduces_released_tensors(tmp_path):
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    run = RunDirectory(tmp_path / "unfinished")
    _, expected, _ = tensor_file.read_tensors(run.path / "checkpoint.safetensors")
    save_checkpoint(run, *resume_fit(run, load_training_table(run)))
    description, tensors, _ = tensor_file.read_tensors(run.path / "checkpoint.safetensors")
    np.testing.assert_equal(tensors, expected)
    assert list(description) == ["seconds", "config", "encoder", "cross_stopping"]
    assert {"snapshot_epochs", "snapshots"} <= STATE_NAMES.keys()  # the fixture has no snapshots
