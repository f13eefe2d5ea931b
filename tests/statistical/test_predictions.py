"""Predictions, probabilities, intervals and baseline comparisons on synthetic data."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib.axes import Axes
from sklearn.linear_model import LinearRegression

import nnfs_cli
from nnfs_cli.commands.saved_run import evaluate_plan
from nnfs_cli.config import RawConfig
from nnfs_cli.data.io.frames import to_table
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import make_plan
from nnfs_cli.reports.scores import describe_comparison
from nnfs_cli.store.model import pack_predictor
from nnfs_cli.store.rows import read_rows

pytestmark = pytest.mark.filterwarnings("ignore::nnfs_cli.utils.errors.NnetWarning")
every_preset = pytest.mark.parametrize("preset", ["fast", "balanced", "best"])


@pytest.fixture
def random():
    return np.random.default_rng(0)


def fit_predictor(columns, dataset=(), **config):
    settings = {"dataset": {"target": "y", **dict(dataset)}, "split": {"train": 1}, **config}
    plan = make_plan(RawConfig(settings), to_table(columns))
    return plan, Fit(plan).run_to_completion()


def make_noise_columns(random, rows, count=4):
    return {f"x{index}": random.normal(size=rows) for index in range(count)}


def predict_beyond_range(effect, random, **config):
    area = random.uniform(30, 200, 500)
    columns = {
        "area": area,
        **make_noise_columns(random, 500, 1),
        "y": effect(area) + random.normal(0, 10, 500),
    }
    _, predictor = fit_predictor(columns, **config)
    return predictor.predict({"area": [200.0, 300, 400, 1000], "x0": [0.0] * 4})


@every_preset
def test_linear_trend_is_extrapolated(preset, random):
    predictions = predict_beyond_range(lambda area: 3 * area, random, preset=preset)
    np.testing.assert_allclose(predictions, [600, 900, 1200, 3000], rtol=0.03)


def test_rising_curve_is_extrapolated(random):
    assert (np.diff(predict_beyond_range(lambda area: area**2 / 50, random)) > 300).all()


@pytest.mark.parametrize(
    "effect", [lambda a: 3 * np.minimum(a, 150), lambda a: 300 + 100 * np.sin(a / 15), np.ones_like]
)
def test_predictions_are_constant_beyond_range_without_trend(effect, random):
    at_boundary, *extrapolated = predict_beyond_range(effect, random)
    assert np.ptp(extrapolated) == 0 and abs(extrapolated[0] - at_boundary) < 5


def test_probabilities_are_constant_beyond_range(random):
    x = random.uniform(0, 1, 500)
    _, predictor = fit_predictor({"x": x, "y": x + random.normal(0, 0.2, 500) > 0.5}, preset="fast")
    probabilities = predictor.predict_proba({"x": [1.5, 3.0, 1000.0]})[:, 1]
    assert np.ptp(probabilities) == 0 and probabilities[0] > 0.9


@every_preset
def test_forecast_trains_through_last_row_and_widens_with_horizon(preset, random, tmp_path):
    day = np.arange(1100)
    y = 100 + 0.3 * day + 20 * np.sin(2 * np.pi * day / 365.25) + random.normal(0, 5, 1100)
    frame = pl.DataFrame({"date": (19_000 + day).astype("M8[D]"), "y": y})
    split = {"kind": "time", "column": "date", "train": 1}
    plan, predictor = fit_predictor(frame[:1000], split=split, preset=preset)
    assert all(
        len(member.fold.train) == 1000 for member in plan.members if not member.is_validation_only
    )

    (tmp_path / "model").write_bytes(pack_predictor(predictor))
    output = nnfs_cli.load(tmp_path / "model").predict_frame(frame[1000:], interval=0.9)
    assert ((output["prediction"] - y[1000:]) ** 2).mean() ** 0.5 < 7
    assert frame["y"][1000:].is_between(output["lower"], output["upper"]).mean() > 0.8
    assert (np.diff(output["upper"] - output["lower"]) > 0).all()


@pytest.mark.parametrize(
    "config",
    [{"preset": "fast"}, {"preset": "fast", "ensemble": None, "split": {"validation": 0.3}}],
    ids=["ensemble", "single"],
)
def test_random_labels_score_no_better_than_chance(config, random):
    results = [
        evaluate_plan(
            *fit_predictor(
                {**make_noise_columns(random, 60), "y": random.permutation(60) % 2}, **config
            )
        )
        for _ in range(30)
    ]
    assert np.mean([result.scores["validation"]["accuracy"] for result in results]) < 0.54
    assert sum(result.comparison.constant == "better" for result in results) <= 2


def test_intervals_cover_with_few_rows(random):
    def measure_coverage():
        columns = make_noise_columns(random, 550)
        frame = pl.DataFrame(columns | {"y": np.sin(columns["x0"]) + random.normal(size=550)})
        output = fit_predictor(frame[:50], preset="fast")[1].predict_frame(frame[50:], interval=0.9)
        return frame["y"][50:].is_between(output["lower"], output["upper"]).mean()

    assert np.mean([measure_coverage() for _ in range(20)]) > 0.88


@every_preset
def test_class_probabilities_sum_to_class_counts(preset, random):
    columns = make_noise_columns(random, 3000, 3)
    logits = np.column_stack([np.zeros(3000), columns["x0"] - 3, columns["x1"] - 5])
    y = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    _, predictor = fit_predictor(columns | {"y": y}, preset=preset, training={"epochs": 10})
    counts = np.bincount(y)
    assert (np.abs(predictor.predict_proba(columns).sum(axis=0) - counts) < counts**0.5).all()


@pytest.mark.parametrize(
    "config",
    [{"preset": "fast"}, {"layers": [{"type": "dense", "units": 1}], "optimizer": "sgd"}],
    ids=["preset", "declared"],
)
def test_class_weights_move_the_decision_and_not_the_probabilities(config, random):
    columns = make_noise_columns(random, 2000)
    y = columns["x0"] + random.logistic(size=2000) > 2.5
    _, predictor = fit_predictor(
        columns | {"y": y}, training={"class_weights": "balanced"}, **config
    )
    assert predictor.predict_proba(columns)[:, 1].mean() == pytest.approx(y.mean(), abs=0.01)
    assert predictor.predict(columns)[y].mean() > 0.55


def test_probabilities_scores_and_baselines_use_row_weights(random):
    rate = np.repeat(random.uniform(0.02, 0.98, 200), 2)
    y = np.tile([1, 0], 200)
    columns = {"dose": rate, "count": 1000 * np.where(y, rate, 1 - rate), "y": y}
    plan, predictor = fit_predictor(columns, {"weight": "count"})
    low, high = predictor.predict_proba({"dose": [0.02, 0.98]})[:, 1]
    assert low < 0.12 and high > 0.88
    result = evaluate_plan(plan, predictor)
    assert (
        min(
            result.scores["validation"]["accuracy"],
            result.baselines.linear.get_metrics()["accuracy"],
        )
        > 0.7
    )


def test_intervals_use_row_weights(random):
    is_precise = np.arange(1000) % 2 == 0
    columns = {**make_noise_columns(random, 1000, 1), "w": np.where(is_precise, 99.0, 1.0)}
    y = random.normal(0, np.where(is_precise, 1, 10))
    _, predictor = fit_predictor(columns | {"y": y}, {"weight": "w"}, preset="fast")
    output = predictor.predict_frame({"x0": [0.0]}, interval=0.9)
    assert (output["upper"] - output["lower"]).item() == pytest.approx(2 * 1.7, rel=0.15)


def test_non_negative_target_gives_non_negative_predictions(random):
    x = random.uniform(0, 10, 300)
    _, predictor = fit_predictor({"x": x, "y": np.abs(x + random.normal(size=300))}, preset="fast")
    output = predictor.predict_frame({"x": [-50.0, 0.1]}, interval=0.9)
    assert output["prediction"][0] == 0 and (output["lower"] == 0).all()


def test_comparison_prefers_well_ranked_rare_class_to_constant(random):
    columns = make_noise_columns(random, 3000)
    y = 2 * columns["x0"] + random.logistic(size=3000) > 6
    result = evaluate_plan(*fit_predictor(columns | {"y": y}, preset="fast", split={}))
    assert result.comparison.constant == "better"


def test_comparison_of_quantile_model_uses_quantile_loss(random):
    columns = make_noise_columns(random, 1500, 2)
    y = np.sin(2 * columns["x0"]) + random.normal(size=1500)
    loss = {"type": "quantile", "quantile": 0.9}
    result = evaluate_plan(*fit_predictor(columns | {"y": y}, preset="fast", loss=loss))
    assert result.comparison.results == {"constant": "better", "linear": "better"}
    assert "By quantile loss" in describe_comparison(result)
    for baseline in result.baselines:
        assert (baseline.targets < baseline.outputs).mean() == pytest.approx(0.9, abs=0.02)


def test_comparison_reports_overfitting(random):
    layers = [{"type": "dense", "units": 200}, "relu", {"type": "dense", "units": 1}]
    columns = make_noise_columns(random, 500, 30) | {"y": random.normal(size=500)}
    result = evaluate_plan(*fit_predictor(columns, layers=layers, split={"test": 0.4}))
    assert (
        result.comparison.constant == "worse"
        and "far better on its training" in describe_comparison(result)
    )


def test_comparison_is_unclear_without_held_out_rows(random):
    columns = make_noise_columns(random, 50) | {"y": random.normal(size=50)}
    result = evaluate_plan(*fit_predictor(columns, layers=[{"type": "dense", "units": 1}]))
    assert set(result.comparison.results.values()) == {"unclear"}


def test_linear_baseline_is_least_squares_and_model_matches_it(random):
    x = random.lognormal(14, 2, 300)
    y = 1.02 * x * random.normal(1, 0.01, 300)
    plan, predictor = fit_predictor({"x": x, "y": y}, split={"test": 0.3})
    train, test = (plan.data.splits[name] for name in ("train", "test"))
    expected = LinearRegression().fit(x[train, None], y[train]).predict(x[test, None])
    result = evaluate_plan(plan, predictor)
    np.testing.assert_allclose(result.baselines.linear.outputs[:, 0], expected, 1e-4, 100)
    assert result.scores["test"]["rmse"] < 1.1 * result.baselines.linear.get_metrics()["rmse"]
    assert result.comparison.constant == "better" and result.comparison.linear != "worse"


def test_train_plots_r2_curves_and_stores_comparison(nnet, houses, monkeypatch):
    titles = []
    monkeypatch.setattr(Axes, "set_title", lambda axes, title: titles.append(title))
    nnet("init", "houses.csv", "--target", "price")
    assert "val R²" in nnet("train", "houses.yaml", "preset=fast", "--out", "run").stderr
    assert titles == ["Loss", "R²"]
    history = pl.read_csv("run/history.csv")
    assert history["validation_r2"].max() > 0.95
    first, rows = history.row(0, named=True), read_rows(Path("run/rows.safetensors"))
    train, held_out = (
        houses["price"][rows.source_rows[fold_rows]].var(0) for fold_rows in rows.folds[0]
    )
    implied = [
        first[f"{split}_loss"] / (1 - first[f"{split}_r2"]) for split in ("train", "validation")
    ]
    assert implied[1] / implied[0] == pytest.approx(held_out / train, rel=1e-3)
    with open("run/run.json") as record:
        assert json.load(record)["verdict"]["constant"] == "better"


def test_peak_memory_for_many_classes_is_bounded_by_probability_matrix(random):
    rows, classes = 4000, 1000
    columns = make_noise_columns(random, rows) | {"y": [f"c{row % classes}" for row in range(rows)]}
    config = {"layers": [{"type": "dense", "units": classes}], "ensemble": {"folds": 2}}
    fit_predictor(columns, training={"epochs": 1}, **config)  # compiles the kernels
    tracemalloc.start()
    evaluate_plan(*fit_predictor(columns, training={"epochs": 1}, split={}, **config))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4 * rows * classes


@pytest.mark.parametrize("as_target", [np.positive, np.signbit])
def test_duplicate_lookup_does_not_bias_scores(as_target, random, tmp_path):
    frame = pl.DataFrame(
        make_noise_columns(random, 300) | {"y": as_target(random.normal(size=300))}
    )
    plan, predictor = fit_predictor(
        pl.concat([frame[:200]] * 3), preset="fast", split={}, ensemble={"recall": True}
    )
    assert evaluate_plan(plan, predictor).comparison.constant != "better"
    (tmp_path / "model").write_bytes(pack_predictor(predictor))
    outputs, training_rows = (
        nnfs_cli.load(tmp_path / "model").predict_outputs(frame),
        plan.data.splits["train"] % 200,
    )
    assert np.abs(outputs[training_rows, -1] - frame["y"].to_numpy()[training_rows]).max() < 0.05
    assert outputs[200:, -1].std() < 0.3

    pytest.importorskip("onnxruntime")
    from nnfs_cli.interop.onnx.check import TOLERANCE, compute_max_difference
    from nnfs_cli.interop.onnx.export import to_onnx

    assert (
        compute_max_difference(
            to_onnx(predictor), predictor, {n: frame[n].to_numpy() for n in frame.columns}
        )
        < TOLERANCE
    )
