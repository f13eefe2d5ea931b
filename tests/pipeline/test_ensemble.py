import numpy as np
import pytest

from nnfs_cli.commands.saved_run import evaluate_plan
from nnfs_cli.config import RawConfig
from nnfs_cli.data.io.frames import to_table
from nnfs_cli.inspection.permutation_importance import ColumnInspector
from nnfs_cli.nn import Model
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import make_plan
from nnfs_cli.store.model import load, pack_predictor


@pytest.fixture
def heterogeneous_fit(houses):
    """Two members for each fold: one linear, and one with a hidden layer."""
    dense = [{"type": "dense", "units": units} for units in (8, 2)]
    ensemble = {"folds": 2, "variants": [{"layers": [dense[0], "tanh", dense[1]], "epochs": 5}]}
    config = {"dataset": {"target": "sold"}, "ensemble": ensemble, "layers": dense[1:]}
    config |= {"optimizer": {"learning_rate": 0.02}, "training": {"epochs": 8}}
    plan = make_plan(RawConfig(config), to_table(houses.drop("id", "price")))
    return plan, Fit(plan).run_to_completion()


def compute_positive_probabilities(plan, predictor):
    members = predictor.ensemble.members
    logits = [
        member.calibration.transform(member.compute_logits(plan.data.features))
        for member in members
    ]
    log_odds = [z[:, 1] - z[:, 0] for z in logits]
    return 1 / (1 + np.exp(-np.array(log_odds)))


def test_heterogeneous_members_are_averaged_by_weight(heterogeneous_fit):
    plan, predictor = heterogeneous_fit
    probabilities, predictions = (
        compute_positive_probabilities(plan, predictor),
        evaluate_plan(plan, predictor).predictions,
    )
    weights = np.array([member.weight for member in predictor.ensemble.members])
    mean = np.average(probabilities, axis=0, weights=weights)
    np.testing.assert_allclose(
        predictions["test"].outputs[:, 1], mean[plan.data.splits["test"]], 1e-5
    )
    for index, (_, rows) in enumerate(plan.folds):
        out_of_fold = predictions["validation"].outputs[np.isin(plan.data.splits["train"], rows), 1]
        np.testing.assert_allclose(
            out_of_fold, (weights[index::2] @ probabilities[index::2])[rows], 1e-5
        )
    assert (
        ColumnInspector.from_dataset(plan.data, predictor.ensemble, plan.config.seed)
        .compute_importances()[0]
        .column.name
        == "area"
    )


def test_heterogeneous_members_are_saved_and_exported(heterogeneous_fit, houses, tmp_path):
    _, predictor = heterogeneous_fit
    (tmp_path / "model").write_bytes(pack_predictor(predictor))
    assert (load(tmp_path / "model").predict_proba(houses) == predictor.predict_proba(houses)).all()

    pytest.importorskip("onnxruntime")
    from nnfs_cli.interop.onnx.check import TOLERANCE, check_export
    from nnfs_cli.interop.onnx.export import to_onnx

    assert check_export(to_onnx(predictor), predictor) < TOLERANCE


def record_row_counts(monkeypatch):
    """Return a list that receives the row count of each call to `Model.logits`."""
    row_counts, logits = [], Model.logits
    monkeypatch.setattr(Model, "logits", lambda m, x: row_counts.append(len(x)) or logits(m, x))
    return row_counts


def test_evaluate_plan_does_not_recompute_out_of_fold_outputs(heterogeneous_fit, monkeypatch):
    row_counts = record_row_counts(monkeypatch)
    evaluate_plan(*heterogeneous_fit)
    assert sorted(row_counts) == [30] * 4 + [270] * 4  # only the test and training rows


def test_eval_uses_stored_outputs(train_houses, nnet, monkeypatch):
    run = train_houses("price", "ensemble.folds=3")
    row_counts = record_row_counts(monkeypatch)
    assert "out-of-fold" in nnet("eval", run).stdout
    assert row_counts == []
