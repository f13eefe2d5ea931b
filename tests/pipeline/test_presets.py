import numpy as np
import pytest

from nnfs_cli.commands.saved_run import get_evaluation_inputs
from nnfs_cli.config import RawConfig
from nnfs_cli.data.io.frames import to_table
from nnfs_cli.evaluation.scoring import score_split
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import make_plan
from nnfs_cli.pipeline.presets import PRESETS, _allocate_budget
from nnfs_cli.utils.errors import InputError

ROW_COUNT = 400
X, NOISE = np.random.default_rng(0).normal(size=(2, ROW_COUNT))


def build_plan(columns, dataset=(), **config):
    dataset = {"path": "table.csv", "target": "y", **dict(dataset)}
    return make_plan(
        RawConfig({"dataset": dataset, **config}), to_table({"x": X, "y": X + NOISE, **columns})
    )


def test_preset_learns_iris_from_150_rows():
    plan = make_plan(RawConfig({"dataset": "iris"}))
    assert (
        score_split(
            get_evaluation_inputs(plan), Fit(plan).run_to_completion().ensemble, "validation"
        ).get_metrics()["accuracy"]
        > 0.93
    )


@pytest.mark.parametrize("preset", PRESETS.values())
def test_budget_reduces_folds_then_epochs_for_large_tables(preset):
    assert _allocate_budget(preset, 8000, 30_000) == (preset.folds, preset.epochs)
    folds, epochs = _allocate_budget(preset, 1_000_000, 30_000)
    assert (folds - 1) * epochs * 1_000_000 * 30_000 <= preset.budget


def test_time_split_members_train_on_most_earlier_rows():
    plan = build_plan({"t": np.arange(ROW_COUNT) / 7}, split={"kind": "time", "column": "t"})
    for fold in plan.folds[: len(plan.folds) // 2]:
        assert fold.train.max() < fold.validation.min()
        assert len(fold.train) > 0.7 * len(plan.data.splits["train"])


def test_time_split_accepts_three_distinct_years():
    years = 2020 + np.arange(ROW_COUNT) % 3
    plan = build_plan({"t": years}, split={"kind": "time", "column": "t"})
    assert set(years[plan.data.splits["test"]]) == {2022}
    assert all(2022 not in years[np.concatenate(fold)] for fold in plan.folds)


def test_every_fold_has_positive_weight():
    weights = (np.arange(ROW_COUNT) % 50 == 0) * 1.0
    plan = build_plan({"w": weights}, {"weight": "w"})
    assert all(plan.weights[fold.validation].any() for fold in plan.folds)


def test_plan_rejects_oversized_ensemble_before_allocation():
    layers = [{"type": "dense", "units": units} for units in (10_000, 10_000, 1)]
    with pytest.raises(InputError, match="GiB of memory"):
        build_plan({}, layers=layers, ensemble={"folds": 100})


def test_config_rejects_counts_beyond_64_bits():
    with pytest.raises(InputError, match="at most 1e18"):
        build_plan({}, training={"early_stopping": {"patience": "9" * 23}})
