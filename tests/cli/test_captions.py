"""A row below the header that is detected as a caption may be a real record."""

import pickle
from dataclasses import replace
from pathlib import Path

import pytest

import nnfs_cli
from nnfs_cli.commands.jobs import DataSource
from nnfs_cli.commands.predict import predict_file
from nnfs_cli.commands.train import TrainingRun
from nnfs_cli.config import load_raw_config
from nnfs_cli.store.checkpoint import save_checkpoint
from nnfs_cli.utils.errors import NnetWarning

pytestmark = pytest.mark.filterwarnings("ignore::nnfs_cli.utils.errors.NnetWarning")

CAPTION = ["SECRET-0", "unmeasured", "unpriced"]
BODY = "".join(f"SECRET-{row},{row * 7 % 11},{row * 5 % 13 + 0.5}\n" for row in range(1, 31))


@pytest.fixture
def config(nnet):
    Path("table.csv").write_text(f"diagnosis,x,y\n{','.join(CAPTION)}\n{BODY}")
    Path("config.yaml").write_text(
        "dataset: {path: table.csv, target: y, drop: [diagnosis]}\n"
        "layers: [{type: dense, units: 1}]\ntraining: {epochs: 2}"
    )
    return Path("config.yaml")


def test_run_and_worker_payload_hold_no_caption_cell(config, train):
    raw_config, run = load_raw_config(config), train(config)
    with TrainingRun.create(raw_config, Path("unfinished")) as unfinished:
        save_checkpoint(unfinished.directory, unfinished.fit, 0)
    contents = {path: path.read_bytes() for path in [*run.iterdir(), *Path("unfinished").iterdir()]}
    contents["worker"] = pickle.dumps(DataSource.from_config(raw_config.to_partial_config()))
    secrets = [b"SECRET", b"unmeasured", b"unpriced"]
    assert [
        name for name, data in contents.items() if any(secret in data for secret in secrets)
    ] == []


def test_caption_warning_is_redacted(config):
    with pytest.warns(NnetWarning, match="SECRET-0") as caught:
        DataSource.from_config(load_raw_config(config).to_partial_config())
    assert caught[0].message.redacted.startswith("table.csv line 2: skipped")


@pytest.mark.parametrize(
    ("captions", "row", "expected_count"),
    [
        ([[]], CAPTION, 30),
        ([[]], ["SECRET-0", "4", "unpriced"], 31),
        ([], CAPTION, 31),
        ([CAPTION], CAPTION, 30),
        ([CAPTION], ["SECRET-99", "late", "later"], 31),
    ],
)
def test_predict_skips_captions_by_count_or_by_stored_cells(
    captions, row, expected_count, config, train
):
    predictor = nnfs_cli.load(train(config))
    predictor.encoder = replace(predictor.encoder, captions=captions)
    Path("new.csv").write_text(f"diagnosis,x,y\n{','.join(row)}\n{BODY}")
    assert sum(map(len, predict_file(predictor, Path("new.csv")))) == expected_count
