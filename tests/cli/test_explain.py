import json

import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread

from nnfs_cli.commands.saved_run import open_run
from nnfs_cli.inspection.permutation_importance import ColumnInspector
from nnfs_cli.store import RunDirectory
from nnfs_cli.utils.errors import NnetWarning

ROW_COUNT = 1500
SIGNAL = ["strong", "town", "day", "weak"]
NOISE = ["noise", "noise word", "noise flag"]


@pytest.fixture
def train_targets(train, tmp_path):
    random = np.random.default_rng(0)
    strong, weak, noise = random.normal(size=(3, ROW_COUNT))
    town, day = random.integers(12, size=ROW_COUNT), random.integers(1000, size=ROW_COUNT)
    y = 4 * strong + 5 * (town % 2) + day / 200 + 0.7 * weak + random.normal(0, 0.3, ROW_COUNT)
    pl.DataFrame(
        {
            "noise": noise,
            "weak": weak,
            "noise word": random.choice(list("abc"), ROW_COUNT),
            "town": [f"town {code:02}" for code in town],
            "noise flag": random.choice(["yes", "no"], ROW_COUNT),
            "day": (19_000 + day).astype("M8[D]"),
            "strong": strong,
            "value": y,
            "high": y > 5,
            "low": y < 3,
        }
    ).write_csv(tmp_path / "t.csv")

    def train_targets(targets, *overrides):
        dropped = list({"value", "high", "low"} - set(targets))
        config = f"""
            dataset: {{path: t.csv, target: {targets}, drop: {dropped}}}
            layers: [{{type: dense, units: 8}}, relu, {{type: dense, units: {len(targets)}}}]
            optimizer: {{learning_rate: 0.01}}
            training: {{epochs: 15}}
        """
        return train(config, *overrides)

    return train_targets


@pytest.mark.parametrize("targets", [["value"], ["high"], ["high", "low"]])
def test_importance_ranks_signal_above_noise_by_effect_size(nnet, train_targets, targets):
    run = train_targets(targets, "ensemble.folds=3")
    ranking = json.loads(nnet("explain", run, "--json").stdout)
    assert list(ranking)[:4] == SIGNAL
    assert all(ranking[name]["importance"] > ranking[name]["margin"] for name in SIGNAL)
    assert all(
        abs(ranking[name]["importance"]) < ranking["weak"]["importance"] / 4 for name in NOISE
    )
    assert all(imread(run / name).std() > 0.03 for name in ("importance.png", "dependence.png"))


def test_importance_and_dependence_match_generating_formula(train_targets):
    plan, predictor = open_run(RunDirectory(train_targets(["value"], "split.validation=0.5")))[1:]
    inspector = ColumnInspector.from_dataset(plan.data, predictor.ensemble, plan.config.seed)
    strong, town, day, *_ = inspector.compute_importances()
    # Shuffling a term adds twice its variance to the squared error.
    assert strong.loss_increase == pytest.approx(
        2 * 4**2 / predictor.task.target_std[0] ** 2, rel=0.12
    )

    _, points, outputs = inspector.compute_dependence(strong.column)
    assert np.polyfit(points, outputs[:, 0], 1)[0] == pytest.approx(4, abs=0.2)
    _, points, outputs = inspector.compute_dependence(town.column)
    odd = [int(name[-2:]) % 2 for name in points]
    assert np.polyfit(odd, outputs[:, 0], 1)[0] == pytest.approx(5, abs=0.3)
    _, points, outputs = inspector.compute_dependence(day.column)
    days = points.astype("M8[D]").astype(int)
    assert np.polyfit(days, outputs[:, 0], 1)[0] == pytest.approx(1 / 200, rel=0.1)


def test_inspector_uses_test_rows_only_without_validation_rows(train_targets):
    def get_inspected_split(*overrides):
        _, plan, predictor = open_run(RunDirectory(train_targets(["value"], *overrides)))
        return ColumnInspector.from_dataset(plan.data, predictor.ensemble, plan.config.seed).split

    assert (get_inspected_split(), get_inspected_split("split.test=0.2")) == ("validation", "test")
    with pytest.warns(NnetWarning, match="held out no rows"):
        assert get_inspected_split("split.train=1") == "train"


def test_explain_prints_table_and_rejects_unfinished_run(nnet, train_houses, tmp_path):
    run = train_houses("price")
    assert nnet("explain", run, "--out", "x").stdout.splitlines()[3].split()[:2] == [
        "area",
        "number",
    ]
    assert (tmp_path / "x" / "dependence.png").exists()
    (run / "metrics.json").unlink()
    assert "nnet resume" in nnet("explain", run, status=2).stderr


def test_dependence_skipping_unchanged_rows_matches_full_computation(train_targets):
    plan, predictor = open_run(RunDirectory(train_targets(["value"], "split.validation=0.5")))[1:]
    inspector = ColumnInspector.from_dataset(plan.data, predictor.ensemble, plan.config.seed)
    town = next(column for column in predictor.encoder.columns if column.type_name == "category")
    _, settings = town.build_effect_grid(inspector.training_features, len(inspector.features))
    for values, actual in zip(settings, inspector.compute_dependence(town).outputs, strict=True):
        features = inspector.features.copy()
        features[:, town.feature_indices] = np.column_stack(town.transform(values))
        assert actual == pytest.approx(
            predictor.ensemble.predict_outputs(features).mean(axis=0), rel=1e-5
        )
