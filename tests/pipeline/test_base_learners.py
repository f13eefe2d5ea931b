"""Preset base learners: each lowers the error on a synthetic table, without target leakage."""

import numpy as np
import polars as pl
import pytest

from nnfs_cli.commands.saved_run import get_evaluation_inputs
from nnfs_cli.config import RawConfig
from nnfs_cli.data.io.frames import to_table
from nnfs_cli.ensemble import metric_learning
from nnfs_cli.evaluation.scoring import score_split
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import make_plan
from nnfs_cli.store.model import load, pack_predictor
from nnfs_cli.utils.components import to_dict
from nnfs_cli.utils.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::nnfs_cli.utils.errors.NnetWarning")
LINEAR = [{"type": "dense", "units": 1}]


def build_plan(frame, dataset=(), **config):
    config = {"dataset": {"target": "y", **dict(dataset)}, "split": {"train": 1}} | config
    return make_plan(
        RawConfig(config if "layers" in config else {"preset": "fast"} | config), to_table(frame)
    )


def make_frame(x, **others):
    return pl.DataFrame({f"x{index}": column for index, column in enumerate(x.T)} | others)


def make_friedman_data(random, rows):
    x = random.uniform(size=(rows, 10))
    true_mean = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3]
    return make_frame(x, y=true_mean + random.normal(size=rows)), true_mean


def make_weak_signal_data(random, rows):
    x = random.normal(size=(rows, 30))
    true_mean = 1 / (1 + np.exp(-x[:, :6].sum(axis=1) / 3))
    return make_frame(x, y=random.random(rows) < true_mean), true_mean


def make_rough_surface_data(random, rows):
    """A sum of cosines with Cauchy-distributed frequencies, over three of six columns."""
    x, frequencies = random.uniform(size=(rows, 6)), 3 * random.standard_cauchy((3, 300))
    true_mean = np.cos(x[:, :3] @ frequencies + random.uniform(0, 7, 300)).sum(axis=1) / 12
    return make_frame(x, y=true_mean + random.normal(0, 0.1, rows)), true_mean


def make_interaction_data(random, rows):
    """The target is a customer-product interaction, with no main effect of either column."""
    customer, choice = random.integers(250, size=rows), random.integers(3, size=rows)
    product = random.integers(40, size=(250, 3))[customer, choice]
    true_mean = random.normal(size=(250, 40))[customer, product]
    labels = {"customer": [f"c{n}" for n in customer], "product": [f"p{n}" for n in product]}
    x = random.normal(size=(rows, 1))
    return make_frame(x, **labels, y=true_mean + random.normal(0, 0.5, rows)), true_mean


def compute_relative_rmse(make_data, rows, **config):
    """Return the RMSE against the noiseless target, divided by its standard deviation."""
    frame, true_mean = make_data(np.random.default_rng(0), rows + 2000)
    predictions = (
        Fit(build_plan(frame[:rows], **config))
        .run_to_completion()
        .predict_outputs(frame[rows:])[:, -1]
    )
    return np.sqrt(np.mean((predictions - true_mean[rows:]) ** 2)) / true_mean.std()


@pytest.mark.parametrize("preset", ["fast", "balanced"])
@pytest.mark.parametrize(
    ("make_data", "rows", "limit"),
    [
        (make_friedman_data, 800, 0.115),
        (make_weak_signal_data, 800, 0.7),
        (make_rough_surface_data, 1000, 0.64),
        (make_interaction_data, 3000, 0.41),
    ],
)
def test_preset_meets_error_limits(make_data, rows, limit, preset):
    """The main base learner alone exceeds every limit except the first."""
    assert compute_relative_rmse(make_data, rows, preset=preset) < limit


def test_fold_members_are_independent_of_validation_targets(monkeypatch):
    monkeypatch.setattr("nnfs_cli.ensemble.blending.MIN_BLEND_WEIGHT", 0)
    frame, _ = make_interaction_data(np.random.default_rng(0), 1500)
    config = {"training": {"epochs": 2, "early_stopping": None}}
    config["preprocess"] = {"target": "none", "trend": False}
    plan = build_plan(frame, **config)
    validation_rows = plan.folds[0].validation
    other = build_plan(
        frame.with_columns(
            y=frame["y"].scatter(validation_rows, frame["y"][validation_rows[::-1]])
        ),
        **config,
    )
    before, after = (
        np.hstack(
            [
                member.held_out.logits
                for member in Fit(current_plan).run_to_completion().ensemble.members[::4]
            ]
        )
        for current_plan in (plan, other)
    )
    assert before.shape == (len(validation_rows), 4) and (before == after).all()


def test_target_encoding_does_not_fit_random_targets():
    frame, _ = make_interaction_data(random := np.random.default_rng(0), 3000)
    plan = build_plan(frame.with_columns(y=random.random(3000) < 0.3))
    assert any(variant.target_means for variant in plan.config.variants)
    scores = score_split(
        get_evaluation_inputs(plan), Fit(plan).run_to_completion().ensemble, "validation"
    ).get_metrics()
    assert scores["roc_auc"] < 0.53


def test_blend_drops_base_learner_without_contribution():
    frame, _ = make_rough_surface_data(np.random.default_rng(0), 1000)
    ensemble = {"folds": 3, "variants": [{"layers": LINEAR}], "neighbours": 1000}
    plan = build_plan(frame, layers=LINEAR, ensemble=ensemble, training={"epochs": 2})
    members = Fit(plan).run_to_completion().ensemble.members
    assert [len(member.model.layers) for member in members] == [1] * 3 + [3] * 3
    assert all(member.weight > 0.9 for member in members[3:])


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_every_base_learner_is_saved_and_exported(classes, tmp_path, monkeypatch):
    monkeypatch.setattr("nnfs_cli.ensemble.blending.MIN_BLEND_WEIGHT", 0)
    monkeypatch.setattr("nnfs_cli.preprocessing.columns.category.MAX_LEVELS", 205)
    frame, _ = make_interaction_data(np.random.default_rng(0), 1200)
    if classes:
        frame = frame.with_columns((pl.col("y").rank() * classes // 1201).cast(pl.Int64))
    plan = build_plan(frame, training={"epochs": 2})
    predictor = Fit(plan).run_to_completion()
    assert len(predictor.ensemble.members) == 4 * len(plan.folds)
    assert predictor.encoder.columns[1].infrequent_levels
    (tmp_path / "model").write_bytes(pack_predictor(predictor))
    assert (
        load(tmp_path / "model").predict_outputs(frame) == predictor.predict_outputs(frame)
    ).all()

    pytest.importorskip("onnxruntime")
    from nnfs_cli.interop.onnx.check import TOLERANCE, check_export
    from nnfs_cli.interop.onnx.export import to_onnx

    assert check_export(to_onnx(predictor), predictor) < TOLERANCE


def test_resolved_preset_config_trains_same_model():
    frame, _ = make_interaction_data(np.random.default_rng(0), 1200)
    plan = build_plan(frame, training={"epochs": 2})
    resolved_plan = make_plan(RawConfig(to_dict(plan.config)), to_table(frame))
    assert pack_predictor(Fit(resolved_plan).run_to_completion()) == pack_predictor(
        Fit(plan).run_to_completion()
    )


def test_user_settings_apply_to_every_base_learner():
    frame, _ = make_interaction_data(np.random.default_rng(0), 1200)
    plan = build_plan(frame, training={"epochs": 2}, optimizer={"learning_rate": 0.5})
    settings = {(m.config.training.epochs, m.config.optimizer.learning_rate) for m in plan.members}
    assert len(plan.base_learners) == 3 and settings == {(2, 0.5)}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            {"ensemble": {"variants": [{"layers": ["relu", {"type": "dense", "units": 3}]}]}},
            "ensemble.variants.0.layers.1.units is 3",
        ),
        (
            {"ensemble": {"variants": [{"layers": LINEAR, "target_means": True}]}},
            "ensemble.variants.0.target_means requires a categorical column",
        ),
        ({"loss": "mae", "ensemble": {"neighbours": 10}}, "ensemble.neighbours requires mse"),
    ],
)
def test_plan_rejects_incompatible_base_learners(config, message):
    with pytest.raises(InputError, match=message):
        build_plan(make_friedman_data(np.random.default_rng(0), 50)[0], **config)


def test_distance_gradient_matches_finite_differences():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(30, 3)), random.normal(size=(30, 2))
    rows, caps = (
        metric_learning.Samples.from_arrays(x, y, random.uniform(0.5, 2, 30)),
        np.float32([9, 9, 1]),
    )

    def make_distance(log_parameters):
        return metric_learning.Distance(
            np.arange(3), np.exp(log_parameters[:3], dtype="f4"), caps, np.exp(log_parameters[3])
        )

    def compute_objective(log_parameters):  # explicit leave-one-out cross-validation
        kernel, total = (
            make_distance(log_parameters).compute_kernel(rows.x, rows.x).astype(float),
            0,
        )
        for row in range(30):
            others = np.delete(np.arange(30), row)
            predictions = kernel[row, others] @ make_distance(log_parameters).solve_ridge(
                rows.take_rows(others)
            )
            total += rows.weights[row] * np.sum((rows.y[row] - predictions) ** 2)
        return 30 * np.log(total)

    log_parameters = np.log([0.5, 0.2, 1, 0.3])
    expected = [
        (compute_objective(log_parameters + step) - compute_objective(log_parameters - step)) / 0.1
        for step in np.eye(4) * 0.05
    ]
    np.testing.assert_allclose(
        metric_learning._compute_gradient(make_distance(log_parameters), rows),
        expected,
        0.02,
        0.005,
    )


def test_kernel_ridge_solves_thousands_of_duplicate_rows():
    rows = metric_learning.Samples.from_arrays(
        np.zeros((3000, 1)), np.ones((3000, 1)), np.ones(3000)
    )
    distance = metric_learning.Distance(np.arange(1), *np.ones((2, 1), "f4"), noise=0)
    assert distance.compute_kernel(rows.x[:1], rows.x) @ distance.solve_ridge(
        rows
    ) == pytest.approx(1, abs=0.01)


def test_blend_weights_minimize_configured_loss():
    frame, _ = make_friedman_data(np.random.default_rng(0), 600)
    untrained = {"layers": LINEAR, "optimizer": {"type": "sgd", "learning_rate": 1e-9}}
    config = {"ensemble": {"folds": 3, "variants": [untrained]}, "training": {"epochs": 40}}
    config |= {"loss": {"type": "quantile", "quantile": 0.95}, "optimizer": {"learning_rate": 0.05}}
    assert (
        Fit(build_plan(frame, layers=LINEAR, **config))
        .run_to_completion()
        .ensemble.blend_weights["main"]
        > 0.9
    )


def test_target_encoding_of_unknown_level_stays_in_training_range():
    frame, _ = make_interaction_data(np.random.default_rng(0), 2400)
    frame = frame.with_columns(product=pl.format("p{}", pl.int_range(2400) % 12))
    fit = Fit(build_plan(frame))
    new_features = fit.plan.data.encoder.transform(
        frame.with_columns(product=pl.lit("new")), is_new=False
    )
    training_features = fit.base_learners[-1][0].examples.features
    assert (
        np.abs(fit.base_learners[-1][0].member.target_encoder.transform(new_features)).max()
        <= np.abs(training_features).max()
    )
