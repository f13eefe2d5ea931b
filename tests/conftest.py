import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from nnfs_cli.cli import app
from nnfs_cli.reports.figures import curves

CONFIGS = Path(__file__).parents[1] / "configs"


def run_nnet(*arguments, status=0):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments])
    assert result.exit_code == status, result.stderr
    assert "This is a bug" not in result.stderr, result.stderr
    return result


@pytest.fixture
def configs():
    """The directory of example configs."""
    return CONFIGS


@pytest.fixture
def nnet(tmp_path, monkeypatch):
    """Run a command in this process and in an empty directory, and check its exit status."""
    monkeypatch.chdir(tmp_path)
    return run_nnet


@pytest.fixture
def train(nnet, monkeypatch):
    """Train from a config file or its text, and return the run directory.

    The learning curves are stubbed, because plotting them takes longer than a small run.
    """

    def train(config, *arguments):
        if isinstance(config, str):
            Path("config.yaml").write_text(config, encoding="utf-8")
            config = "config.yaml"
        with monkeypatch.context() as patch:
            patch.setattr(curves, "plot_learning_curves", lambda *_: SimpleNamespace(render=bytes))
            return Path(nnet("train", config, *arguments).stdout.removesuffix("\n"))

    return train


@pytest.fixture
def metrics_of():
    return lambda run: json.loads((run / "metrics.json").read_text())


@pytest.fixture
def houses(tmp_path):
    """Write houses.csv, in which `price` and `sold` are noisy functions of the other columns."""
    random = np.random.default_rng(0)
    area, town = random.uniform(30, 200, 300).round(1), random.integers(12, size=300)
    garden = random.choice(["None", "Small", "Large"], 300)
    price = 1000 * area + 9000 * (town * 5 % 12) + 20_000 * (garden == "Large")
    frame = pl.DataFrame(
        {
            "id": [f"{number:04}" for number in range(300)],
            "area": area,
            "town": [f"Town {chr(65 + code)}" for code in town],
            "garden": garden,
            "price": (price + random.normal(0, 3000, 300)).round(2),
            "sold": np.where(area + random.normal(0, 20, 300) < 100, "yes", "no"),
        }
    )
    frame.write_csv(tmp_path / "houses.csv")
    return frame


@pytest.fixture
def train_houses(train, houses):
    """Train a small network on houses.csv, for `price` or `sold`."""

    def train_houses(target, *arguments):
        other = "sold" if target == "price" else "price"
        config = f"""
            dataset: {{path: houses.csv, target: {target}, drop: [id, {other}]}}
            layers: [{{type: dense, units: 16}}, relu, {{type: dense, units: 1}}]
            optimizer: {{learning_rate: 0.01}}
            training: {{epochs: 30}}
        """
        return train(config, *arguments)

    return train_houses
