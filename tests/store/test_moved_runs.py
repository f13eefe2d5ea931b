"""Runs on synthetic datasets, opened where sine and cosine round differently."""

import json
from pathlib import Path

import numpy as np
import pytest

from nnfs_cli.data.io.files import load_dataset
from nnfs_cli.data.settings import SYNTHETIC_DATASETS, Dataset, Split

CONFIG = """
dataset: {type: %s, samples: 60}
layers: [{type: dense, units: %d}]
training: {epochs: 2}
"""


def generate_table(name, **settings):
    return load_dataset(Dataset(type=name, **settings), Split(), 0)


@pytest.fixture
def perturb_trigonometry(monkeypatch):
    def perturb_trigonometry():
        for name in ("sin", "cos"):
            exact = getattr(np, name)
            monkeypatch.setattr(np, name, lambda x, exact=exact: np.nextafter(exact(x), -2))

    return perturb_trigonometry


def write_legacy_fingerprint(run, table):
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(
        json.dumps(record | {"fingerprint": table.compute_digest(rounds=False)})
    )


@pytest.mark.parametrize("name", SYNTHETIC_DATASETS)
def test_fingerprint_ignores_only_rounding_differences(name, perturb_trigonometry):
    original = generate_table(name).fingerprint
    perturb_trigonometry()
    assert (
        generate_table(name).fingerprint
        == original
        != generate_table(name, samples=101).fingerprint
    )


@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.parametrize(
    ("name", "units", "old", "new"),
    [
        ("sine", 1, "samples: 60", "samples: 61"),
        ("spiral", 3, "seed: 0", "seed: 1"),
        ("moons", 1, "noise: 0.1", "noise: 0.11"),
    ],
)
def test_moved_run_opens_unless_dataset_changed(
    nnet, train, perturb_trigonometry, name, units, old, new, is_legacy
):
    run, table = train(CONFIG % (name, units)), generate_table(name, samples=60)
    if is_legacy:
        write_legacy_fingerprint(run, table)
    (run / "evaluation.safetensors").unlink()  # so that eval regenerates the dataset
    scores = nnet("eval", run).stdout
    perturb_trigonometry()
    assert not generate_table(name, samples=60).frame.equals(table.frame)
    assert nnet("eval", run).stdout == scores

    config = (run / "config.yaml").read_text()
    assert old in config
    (run / "config.yaml").write_text(config.replace(old, new))
    assert "has changed since" in nnet("eval", run, status=2).stderr


def test_compare_matches_legacy_and_current_fingerprints(nnet, train):
    older, newer = train(CONFIG % ("spiral", 3)), train(Path("config.yaml"))
    write_legacy_fingerprint(older, generate_table("spiral", samples=60))
    assert "different data" not in nnet("compare", older, newer).stderr
