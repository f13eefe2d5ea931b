"""Trials share no state, and no time-split member uses the targets of later rows."""

import numpy as np
import polars as pl
import pytest

from nnfs_cli.commands.jobs import DataSource, run_trial
from nnfs_cli.config import RawConfig
from nnfs_cli.data.io.frames import to_table
from nnfs_cli.data.settings import Dataset
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import make_plan


def test_run_trial_does_not_inherit_class_weights():
    random = np.random.default_rng(0)
    x = random.normal(size=200)
    table = to_table(
        pl.DataFrame({"x": x, "y": np.where(x + random.normal(size=200) > 1, "a", "b")})
    )

    def score_last_trial(*class_weights):
        source = DataSource(table, Dataset(), None)
        for weights in class_weights:
            config = {
                "dataset": {"target": "y"},
                "layers": [{"type": "dense", "units": 2}],
                "training": {"epochs": 3, "class_weights": weights},
            }
            scores = run_trial(source, RawConfig(config)).scores
        return scores

    assert score_last_trial("balanced", None) == score_last_trial(None)
    assert score_last_trial(None, "balanced") == score_last_trial("balanced")
    assert score_last_trial("balanced") != score_last_trial(None)


def test_poisson_calibration_uses_only_member_training_rows():
    random, time = np.random.default_rng(0), np.arange(300)
    counts = random.poisson(np.where(time < 200, 3, 30))
    table = to_table(pl.DataFrame({"t": time, "x": random.normal(size=300), "y": counts}))
    config = {
        "dataset": {"target": "y", "task": "regression"},
        "split": {"kind": "time", "column": "t"},
        "layers": [{"type": "dense", "units": 1}],
        "loss": "poisson",
        "ensemble": {"folds": 3},
        "training": {"epochs": 2},
    }
    plan = make_plan(RawConfig(config), table)
    first = plan.folds[0]
    assert len(first.train) + len(first.validation) < len(plan.data.splits["train"])
    for member, fold in zip(
        Fit(plan).run_to_completion().ensemble.members, plan.folds, strict=True
    ):
        logits = member.calibration.transform(member.compute_logits(plan.data.features[fold.train]))
        assert np.exp(logits).sum() == pytest.approx(plan.data.targets[fold.train].sum(), rel=1e-4)
