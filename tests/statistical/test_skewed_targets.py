"""Counts, claims and prices: deviances, exposures and log targets, on synthetic data."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import mean_tweedie_deviance

import nnfs_cli
from nnfs_cli.commands.saved_run import evaluate_plan
from nnfs_cli.config import RawConfig
from nnfs_cli.data.io.frames import to_table
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import make_plan
from nnfs_cli.utils.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::nnfs_cli.utils.errors.NnetWarning")

LINEAR = [{"type": "dense", "units": 1}]
CLAIMS = """
    dataset: {path: claims.csv, target: y, exposure: years}
    layers: [{type: dense, units: 1}]
    optimizer: {learning_rate: 0.03}
    training: {epochs: 20, batch_size: 128}
"""


def build_plan(columns, dataset=(), **config):
    settings = {"dataset": {"target": "y", **dict(dataset)}, **config}
    return make_plan(RawConfig(settings), to_table(pl.DataFrame(columns)))


def make_policies(rows, power=1, rate=0.5):
    """Return the columns of a claims table and each row's true mean."""
    random = np.random.default_rng(0)
    risk, years = random.normal(size=rows), random.uniform(0.05, 2, rows)
    mean = rate * years * np.exp(0.8 * risk)
    counts = random.poisson(mean)
    y = {1: counts, 1.5: random.gamma(2 * counts, 0.5), 2: random.gamma(3, mean / 3)}[power]
    return {"years": years, "risk": risk, "noise": random.normal(size=rows), "y": y}, mean


@pytest.fixture
def claims(tmp_path):
    frame = pl.DataFrame(make_policies(1500)[0])
    frame.write_csv(tmp_path / "claims.csv")
    return frame


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)])
def test_preset_estimates_mean_and_is_compared_by_deviance(loss, power):
    columns, mean = make_policies(4000, power)
    plan = build_plan(columns, {"exposure": "years"}, loss=loss, preset="fast")
    predictor = Fit(plan).run_to_completion()
    predicted, y, splits = predictor.predict(columns), columns["y"], plan.data.splits
    assert np.median(np.abs(predicted / mean - 1)) < 0.15
    assert predicted[splits["train"]].sum() == pytest.approx(y[splits["train"]].sum(), rel=0.01)

    result, test = evaluate_plan(plan, predictor), splits["test"]

    def compute_deviance(means):
        return mean_tweedie_deviance(y[test], means[test], power=power)

    assert result.scores["test"]["deviance"] == pytest.approx(compute_deviance(predicted), rel=1e-5)
    assert (result.comparison.metric, result.comparison.constant) == ("deviance", "better")
    constant, linear = (baseline.get_metrics()["deviance"] for baseline in result.baselines)
    assert linear == pytest.approx(compute_deviance(mean), rel=0.02)  # the data follow a GLM
    years = columns["years"][splits["train"]]
    rate = np.average(y[splits["train"]] / years, weights=years ** (2 - power))
    assert constant == pytest.approx(compute_deviance(rate * columns["years"]), rel=1e-4)


def test_rare_claims_model_is_initialized_at_mean_rate():
    columns, _ = make_policies(20_000, rate=0.002)
    fit = Fit(build_plan(columns, {"exposure": "years"}, layers=LINEAR, training={"epochs": 1}))
    predictor = fit.run_to_completion()
    assert abs(predictor.ensemble.members[0].calibration.biases[0]) < 1  # small correction
    assert predictor.predict(columns).sum() == pytest.approx(columns["y"].sum(), rel=0.2)


def test_log_target_predicts_median_and_default_predicts_mean():
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, 4000)
    columns = {"x": x, "y": 100 * np.exp(x + random.normal(size=4000))}

    def compute_mean_ratio(**config):
        predicted = (
            Fit(build_plan(columns, preset="fast", **config)).run_to_completion().predict(columns)
        )
        return predicted.sum() / (100 * np.exp(x)).sum()

    assert compute_mean_ratio(preprocess={"target": "log"}) == pytest.approx(1, rel=0.08)
    assert compute_mean_ratio() == pytest.approx(np.exp(0.5), rel=0.08)


def test_every_command_uses_exposure(claims, train, nnet, metrics_of):
    run = train(CLAIMS)
    scores = metrics_of(run)["test"]
    assert list(scores)[:2] == ["rows", "deviance"]
    predictor = nnfs_cli.load(run)
    predicted = predictor.predict(claims)
    tripled = predictor.predict(claims.with_columns(pl.col("years") * 3))
    np.testing.assert_allclose(tripled, 3 * predicted, 1e-5)
    output = nnet("predict", run, "claims.csv", "--interval", 0.9).stdout
    np.testing.assert_allclose(pl.read_csv(output.encode())["prediction"], predicted, 1e-6)
    for command in ("explain", "plot", "eval"):
        nnet(command, run)
    nnet("export", run, "--out", "model.onnx")
    nnet("gradcheck", "config.yaml")

    for name in ("metrics.json", "model.safetensors"):  # simulate a run interrupted at step 0
        (run / name).unlink()
    nnet("resume", run)
    assert metrics_of(run)["test"] == scores


def test_experiments_rank_by_deviance_only_if_common_to_all_runs(claims, train, nnet, tmp_path):
    runs = [train(CLAIMS, override) for override in ("seed=0", "training.epochs=1", "loss=tweedie")]
    assert "deviance" in nnet("compare", *runs[:2]).stdout
    assert "deviance" not in nnet("compare", *runs).stdout
    assert "deviance" in nnet("cv", "config.yaml", "--folds", 2, "--out", "cv").stderr
    assert json.loads((tmp_path / "cv/metrics.json").read_text())["mean"]["deviance"] < 1.1
    result = nnet("sweep", "config.yaml", "sweep.parameters.training.epochs=[1, 5]")
    assert "by validation deviance" in result.stderr + result.stdout
    result = nnet("sweep", "config.yaml", "sweep.parameters.loss=[poisson, tweedie]")
    assert "by validation RMSE" in result.stderr + result.stdout


@pytest.mark.parametrize(
    ("column", "cell", "overrides", "rule"),
    [
        ("y", -1, [], "poisson requires targets of 0 or more"),
        ("y", 0, ["loss=gamma"], "gamma requires targets above 0"),
        ("y", 0, ["dataset.exposure=null", "preprocess.target=log"], "log` requires targets"),
        *(("years", cell, [], "an exposure must be") for cell in (0, -1, None)),
    ],
)
def test_invalid_value_error_names_line(column, cell, overrides, rule, nnet, train, tmp_path):
    frame = pl.DataFrame(make_policies(100, power=2)[0])
    frame.write_csv("claims.csv")
    run = train(CLAIMS, *overrides)
    frame.with_columns(frame[column].scatter(5, cell)).write_csv("bad.csv")
    for command in (
        ["train", "config.yaml", "dataset.path=bad.csv", *overrides],
        ["eval", run, "--data", "bad.csv"],
    ):
        message = " ".join(nnet(*command, status=2).stderr.split())
        assert rule in message and "line 7" in message


@pytest.mark.parametrize(
    ("dataset", "config", "message"),
    [
        ({"exposure": "years"}, {"loss": "mse"}, "requires poisson, gamma or tweedie"),
        ({"exposure": "years", "task": "classification"}, {}, "exposure requires regression"),
        ({"exposure": "y"}, {}, "which is the target"),
        ({}, {"loss": "poisson", "preprocess": {"target": "log"}}, "already applies a log link"),
        ({"task": "classification"}, {"loss": "poisson"}, "loss is poisson, but"),
    ],
)
def test_plan_rejects_incompatible_settings(dataset, config, message):
    with pytest.raises(InputError, match=message):
        build_plan(make_policies(100)[0], dataset, **config)


@pytest.mark.parametrize("loss", ["mse", "tweedie"])
@pytest.mark.parametrize(
    ("large", "outlier_count"), [([90_000], 0), ([99_999] * 3, 0), ([1e12], 1)]
)
def test_outlier_detection_keeps_large_claims_among_zeros(large, outlier_count, loss):
    random, y = np.random.default_rng(0), np.zeros(3000)
    y[:100] = random.uniform(900, 1200, 100)
    y[100 : 100 + len(large)] = large
    plan = build_plan({"x": random.normal(size=3000), "y": y}, loss=loss, split={"train": 1})
    assert (len(plan.data.targets), len(plan.data.outlier_rows)) == (3000, outlier_count)


def repeat_values(*rows, first=0):
    return np.repeat(np.arange(len(rows)) + first, rows)


VISITS = repeat_values(300, 250, 180, 110, 70, 40, 25, 12, 8, 5)


@pytest.mark.parametrize(
    ("name", "y", "config", "task"),
    [
        ("y", VISITS, {}, "regression"),
        ("y", repeat_values(50, 150, 220, 220, 170, 100, 50, 20, 8, 3), {}, "regression"),
        ("visits", repeat_values(*[30] * 10), {}, "regression"),
        ("y", repeat_values(*[30] * 10), {}, "classification"),
        ("y", repeat_values(59, 71, 48), {}, "classification"),
        ("y", repeat_values(300, 200, 10, 150, 20, 5), {}, "classification"),
        ("label", VISITS, {}, "classification"),
        ("y", VISITS, {"layers": [{"type": "dense", "units": 10}, "softmax"]}, "classification"),
        ("y", VISITS, {"loss": "categorical_crossentropy"}, "classification"),
        ("y", [1, 2, 3, 4, 5, 7] * 9, {"loss": "categorical_crossentropy"}, "classification"),
        ("y", repeat_values(90, 10), {"loss": "poisson"}, "regression"),
    ],
)
def test_count_target_is_regression_unless_overridden(name, y, config, task):
    columns = {"x": np.random.default_rng(0).normal(size=len(y)), name: y}
    assert build_plan(columns, {"target": name}, **config).config.dataset.task == task


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("gamma", 2)])
def test_preset_fits_steep_rate_with_skewed_column(loss, power):
    random = np.random.default_rng(0)
    risk, size = random.normal(size=3000), random.lognormal(size=3000)
    mean = size * np.exp(2 + 1.5 * risk)
    y = random.poisson(mean) if power == 1 else random.gamma(3, mean / 3)
    frame = pl.DataFrame({"risk": risk, "size": size, "y": y})
    model = Fit(
        build_plan(frame[:2000], loss=loss, preset="fast", split={"train": 1})
    ).run_to_completion()
    actual, optimal = (
        mean_tweedie_deviance(y[2000:], predictions, power=power)
        for predictions in (model.predict(frame[2000:]), mean[2000:])
    )
    assert actual < 1.5 * optimal


def test_preset_selects_log_link_only_for_multiplicative_effects():
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 1000))
    size = np.exp(1.5 * x)
    multiplied = {"x": x, "other": noise[::-1], "y": size * np.exp(noise / 3)}
    assert build_plan(multiplied).config.loss.name == "poisson"
    with_zeros = multiplied | {"y": multiplied["y"] * (np.arange(1000) > 5)}
    assert build_plan(with_zeros).config.loss.name == "poisson"
    assert build_plan(multiplied, loss="mse").config.loss.name == "mse"
    assert build_plan(multiplied | {"x": size}).config.loss.name == "mse"
    assert build_plan(multiplied | {"y": np.exp(x / 2)}).config.loss.name == "mse"


def test_selected_log_link_persists_through_eval_cv_and_sweep(train, nnet, metrics_of):
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    pl.DataFrame({"x": x, "y": np.exp(1.5 * x + noise / 3)}).write_csv("rents.csv")
    run = train("dataset: {path: rents.csv, target: y}\npreset: fast\ntraining: {epochs: 2}")
    scores = json.loads(nnet("eval", run, "--json").stdout)
    assert scores["test"]["deviance"] == metrics_of(run)["test"]["deviance"]
    assert "deviance" in nnet("cv", "config.yaml", "--folds", 2).stderr
    nnet(
        "sweep",
        "config.yaml",
        "sweep.metric=deviance",
        "sweep.parameters={optimizer.learning_rate: [0.01, 0.02]}",
    )


def test_plot_supports_trend_under_log_link(train, nnet, claims):
    run = train("dataset: {path: claims.csv, target: y, exposure: years}\npreset: fast")
    assert nnfs_cli.load(run).ensemble.members[0].trend
    nnet("plot", run)
    assert (run / "report.html").exists()


def test_intervals_widen_with_exposure_beyond_training_range():
    columns = make_policies(1500, rate=5)[0]
    plan = build_plan(columns, {"exposure": "years"}, preset="fast", split={"train": 1})
    model, random = Fit(plan).run_to_completion(), np.random.default_rng(1)
    new_rows = columns | {"years": np.full(1500, 10.0)}
    targets = pl.Series(random.poisson(50 * np.exp(0.8 * columns["risk"])))
    bounds = model.predict_frame(new_rows, interval=0.9)
    assert 0.8 < targets.is_between(bounds["lower"], bounds["upper"]).mean() < 0.99
