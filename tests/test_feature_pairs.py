"""Each feature of the data, with each way to train a model or use it.

A new feature needs one entry in FEATURES. Scores are checked against scikit-learn's.
"""

import json
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import polars as pl
import pytest
import threadpoolctl
import yaml
from sklearn import metrics
from sklearn.model_selection import FixedThresholdClassifier, TimeSeriesSplit, cross_val_score

from nnfs_cli import NNetClassifier, NNetRegressor, load
from nnfs_cli.engine import blas
from nnfs_cli.nn import Trainer
from nnfs_cli.reports.figures import curves
from nnfs_cli.store.rows import read_rows

ROW_COUNT = 240


def generate_data():
    """A table with a target for each feature, and an image for each of its rows."""
    random = np.random.default_rng(0)
    x, day = random.normal(size=ROW_COUNT), random.permutation(ROW_COUNT)
    years = random.uniform(0.2, 3, ROW_COUNT)
    praised, heavy = random.random((2, ROW_COUNT)) < 0.5
    filler = random.choice(
        [a + b for a in ("ba", "ko", "mi", "tu") for b in "dglmnrst"], (ROW_COUNT, 6)
    )
    opinions = np.where(praised, "splendid", "dreadful")
    columns = {
        "x": x,
        "noise": random.normal(size=ROW_COUNT),
        "note": [" ".join([*words, last]) for words, last in zip(filler, opinions, strict=True)],
        "day": np.datetime64("2020-01-01") + day,
        "years": years,
        "weight": np.where(heavy, 9.1, 0.7),
        "stars": 3 * praised + random.normal(0, 0.3, ROW_COUNT),
        "claims": random.poisson(8 * years * np.exp(0.1 * x + 0.2 * praised)),
        "slope": np.where(heavy, x, -x),  # without the weights there is nothing to learn
        "sales": 5 + 2 * x + day / ROW_COUNT + random.normal(0, 0.2, ROW_COUNT),
        "sold": np.where(x + random.normal(0, 0.7, ROW_COUNT) > 0.4, "yes", "no"),
    }
    pixels = random.integers(60, size=(ROW_COUNT, 8, 8, 1), dtype=np.uint8)
    pixels[columns["sold"] == "yes", 2:5] += 150
    return pl.DataFrame(columns), pixels


TABLE, PIXELS = generate_data()


def make_correlation_check(column):
    return lambda rows, predictions: (
        np.corrcoef(rows[column], predictions["prediction"])[0, 1] > 0.7
    )


def has_weighted_slope(rows, predictions):
    return np.polyfit(rows["x"], predictions["prediction"], 1)[0] > 0.6


def make_threshold_check(threshold):
    def is_thresholded(rows, predictions):
        probability, is_flagged = predictions["probability_yes"], predictions["prediction"] == "yes"
        return (is_flagged == (probability > threshold)).all() and (
            is_flagged != (probability > 0.5)
        ).any()

    return is_thresholded


def is_accurate(rows, predictions):
    return (rows["sold"] == predictions["prediction"]).mean() > 0.65


@dataclass
class Feature:
    target: str
    inputs: list[str]  # the most important first; empty for images
    has_effect: Callable  # (rows, predictions) -> whether the feature took effect
    dataset: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    uses_preset: bool = False

    @property
    def data_path(self):
        return "rows.parquet" if self.inputs else "images.npz"

    @property
    def has_classes(self):
        return self.target == "sold"

    @property
    def hidden_layers(self):
        first = {"type": "dense", "units": 8} if self.inputs else {"type": "conv2d", "filters": 4}
        return [first, "relu"]

    def write_files(self, table=TABLE):
        """Write the data and config.yaml. Unused columns go in dataset.drop."""
        dataset = {"path": self.data_path, "target": self.target, **self.dataset}
        if self.inputs:
            table.write_parquet(self.data_path)
            dataset["drop"] = [c for c in table.columns if c not in (*self.inputs, self.target)]
        else:
            sold, day = table["sold"].to_list(), table["day"].to_physical()
            np.savez(self.data_path, X=PIXELS, sold=sold, weight=table["weight"], day=day)
        network = {
            "layers": [*self.hidden_layers, {"type": "dense", "units": 1 + self.has_classes}],
            "optimizer": {"learning_rate": 0.02},
        }
        config = {"dataset": dataset, "training": {"epochs": 8, "threads": 1}}
        config |= ({"preset": "fast"} if self.uses_preset else network) | self.settings
        config["sweep"] = {"parameters": {"training.batch_size": [16, 32]}}
        Path("config.yaml").write_text(yaml.safe_dump(config))

    def get_inputs(self, rows):
        return TABLE[rows] if self.inputs else PIXELS[rows]

    def check_scores(self, scores, rows, predictions):
        """Assert that `scores` equal scikit-learn's metrics for `predictions` on `rows`."""
        rows = TABLE[rows]
        pair = rows[self.target].to_numpy(), predictions["prediction"].to_numpy()
        weights = {"sample_weight": rows["weight"] if "weight" in self.dataset else None}
        if self.has_classes:
            expected = {
                "accuracy": metrics.accuracy_score(*pair, **weights),
                "f1": metrics.f1_score(*pair, pos_label="yes", **weights),
                "log_loss": metrics.log_loss(pair[0], predictions["probability_yes"], **weights),
            }
        else:
            expected = {"rmse": metrics.root_mean_squared_error(*pair, **weights)}
        if "exposure" in self.dataset:
            expected["deviance"] = metrics.mean_poisson_deviance(*pair, **weights)
        assert {name: scores[name] for name in expected} == pytest.approx(expected, 1e-4, 1e-6)


WEIGHT, EXPOSURE = {"weight": "weight"}, {"exposure": "years"}
BY_TIME = {"split": {"kind": "time", "column": "day"}}
FLOAT64 = {"training": {"epochs": 8, "threads": 1, "precision": "float64"}}
FEATURES = {
    "text": Feature("stars", ["note", "noise"], make_correlation_check("stars")),
    "exposure": Feature("claims", ["years", "x"], make_correlation_check("years"), EXPOSURE),
    "weights": Feature("slope", ["x", "noise"], has_weighted_slope, WEIGHT),
    "time": Feature("sales", ["x", "day"], make_correlation_check("x"), settings=BY_TIME),
    "threshold": Feature(
        "sold", ["x", "noise"], make_threshold_check(0.2), settings={"threshold": 0.2}
    ),
    "images": Feature("sold", [], is_accurate),
    "weighted text": Feature(
        "stars", ["note", "noise"], make_correlation_check("stars"), WEIGHT, FLOAT64
    ),
    "all for images": Feature("sold", [], is_accurate, WEIGHT, BY_TIME | {"threshold": "f1"}),
    "all for classes": Feature(
        "sold", ["x", "day"], is_accurate, WEIGHT, BY_TIME | {"threshold": "f1"}, uses_preset=True
    ),
    "all for counts": Feature(
        "claims",
        ["years", "note", "day"],
        make_correlation_check("years"),
        WEIGHT | EXPOSURE,
        BY_TIME,
        True,
    ),
}
ALL_ROWS = np.arange(ROW_COUNT)


def parametrize_features(*names):
    return pytest.mark.parametrize("feature", names or FEATURES, indirect=True)


@pytest.fixture
def feature(request, nnet, monkeypatch):
    monkeypatch.setattr(curves, "plot_learning_curves", lambda *_: SimpleNamespace(render=bytes))
    for plot_function in (
        "nnfs_cli.reports.figures.sweep.plot_sweep",
        "nnfs_cli.commands.explain.plot_importances",
        "nnfs_cli.commands.explain.plot_partial_dependence",
        "nnfs_cli.commands.explain.plot_waterfalls",
    ):
        monkeypatch.setattr(plot_function, lambda *_: SimpleNamespace(render=bytes))  # slow to draw
    FEATURES[request.param].write_files()
    return FEATURES[request.param]


@pytest.fixture(scope="module")
def run_cache():
    return {}


@pytest.fixture
def get_run(nnet, feature, run_cache):
    """Return the run directory of `train`, `cv` or `sweep`, cached per feature and command."""

    def get_run(command, *arguments):
        key = id(feature), command
        if key not in run_cache:
            nnet(command, "config.yaml", *arguments, "--out", command)
            run_cache[key] = Path(command).resolve()
        return run_cache[key]

    return get_run


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard": False}}
    loopback |= dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as started:
        yield "--cluster", started.scheduler_address


def read_artifacts(run):
    return [Path(run, name).read_bytes() for name in ("model.safetensors", "history.csv")]


def read_split_rows(run, split):
    saved = read_rows(run / "rows.safetensors")
    return saved.source_rows[saved.splits[split]]


@parametrize_features()
def test_train_scores_match_scikit_learn(feature, get_run, metrics_of):
    run = get_run("train")
    predictor, rows = load(run), read_split_rows(run, "test")
    feature.check_scores(
        metrics_of(run)["test"], rows, predictor.predict_frame(feature.get_inputs(rows))
    )
    assert feature.has_effect(TABLE, predictor.predict_frame(feature.get_inputs(ALL_ROWS)))


@parametrize_features()
def test_cv_scores_match_scikit_learn(feature, get_run, metrics_of):
    directory = get_run("cv", "--folds", 2)
    predictions = pl.read_csv(directory / "predictions.csv")
    assert feature.has_effect(TABLE[predictions["row"] - 1], predictions)
    for number, scores in enumerate(metrics_of(directory)["folds"], 1):
        fold_predictions = predictions.filter(fold=number)
        feature.check_scores(scores, fold_predictions["row"] - 1, fold_predictions)
        if "threshold" in feature.settings:
            is_above = fold_predictions["probability_yes"] > scores["threshold"]
            assert is_above.equals(fold_predictions["prediction"] == "yes")


@parametrize_features(*(name for name, feature in FEATURES.items() if "split" in feature.settings))
def test_cv_time_fold_is_independent_of_later_rows(nnet, feature, get_run):
    predictions = pl.read_csv(get_run("cv", "--folds", 2) / "predictions.csv").filter(fold=1)
    is_known = TABLE["day"] < TABLE["day"][predictions["row"] - 1].min()
    assert is_known.sum() == ROW_COUNT // 3
    feature.write_files(
        TABLE.with_columns(
            TABLE[name].zip_with(is_known, TABLE[name].reverse())
            for name in (feature.target, "weight")
        )
    )
    nnet("cv", "config.yaml", "--folds", 2, "--out", "changed")
    changed = pl.read_csv("changed/predictions.csv").filter(fold=1)
    assert not changed["actual"].equals(predictions["actual"])
    assert changed.drop("actual").equals(predictions.drop("actual"))


@parametrize_features()
def test_sweep_scores_match_retrained_best_config(feature, get_run, train, metrics_of):
    directory = get_run("sweep")
    scores, run = metrics_of(directory)["validation"], train(directory / "best.yaml")
    assert scores == pytest.approx(metrics_of(run)["validation"], 1e-4)
    assert (metrics_of(directory)["metric"] == "deviance") == ("exposure" in feature.dataset)
    if not feature.uses_preset:  # a preset's validation scores are out of fold
        rows = read_split_rows(run, "validation")
        feature.check_scores(scores, rows, load(run).predict_frame(feature.get_inputs(rows)))


@parametrize_features("threshold")
def test_threshold_sweep_ranks_thresholded_predictions(nnet, feature, get_run):
    swept = "sweep={parameters: {threshold: [0.99, 0.4]}, metric: f1}"
    nnet("sweep", "config.yaml", swept, "--out", "swept")
    trials, run = pl.read_csv("swept/trials.csv"), get_run("train")
    assert trials["threshold"].to_list() == [0.4, 0.99]
    rows = TABLE[read_split_rows(run, "validation")]
    for threshold, f1 in trials.select("threshold", "validation_f1").rows():
        predictions = load(run).predict(rows, threshold)
        assert f1 == pytest.approx(metrics.f1_score(rows["sold"], predictions, pos_label="yes"))


@parametrize_features("threshold")
@pytest.mark.parametrize("metric", ["null", "roc_auc"])
def test_threshold_sweep_requires_threshold_dependent_metric(nnet, feature, metric):
    swept = f"sweep={{parameters: {{threshold: [0.2, 0.4]}}, metric: {metric}}}"
    assert "accuracy or f1" in nnet("sweep", "config.yaml", swept, status=2).stderr
    assert not Path("runs").exists()


@parametrize_features("weights")
def test_weight_sweep_scores_trials_unweighted(nnet, feature, train, metrics_of):
    swept = "sweep={parameters: {dataset.weight: [weight, years]}}"
    nnet("sweep", "config.yaml", swept, "--out", "swept")
    run = train(Path("swept/best.yaml"))
    rows = TABLE[read_split_rows(run, "validation")]
    unweighted = metrics.root_mean_squared_error(rows["slope"], load(run).predict(rows))
    assert metrics_of(Path("swept"))["validation"]["rmse"] == pytest.approx(unweighted, 1e-4)


@parametrize_features("weights")
def test_compare_separates_runs_with_different_weights(nnet, feature, train, get_run):
    runs = get_run("train"), train(Path("config.yaml"), "dataset.weight=null")
    assert len(json.loads(nnet("compare", *runs, "--json").stdout)) == 2


@pytest.mark.skipif(not blas.is_usable(np.dtype("f")), reason="needs a BLAS that can be limited")
def test_blas_limit_applies_on_every_thread():
    """More BLAS threads would change the rounding of concurrent folds and trials."""

    def get_thread_counts():
        with blas.limit_to_one_thread():
            return {library["num_threads"] for library in blas._get_controller().info()}

    with threadpoolctl.threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        assert get_thread_counts() == pool.submit(get_thread_counts).result() == {1}


@pytest.fixture
def interrupted_run(nnet, feature, monkeypatch):
    """The directory of a run that received SIGINT in its third epoch."""
    train_slice = Trainer.train_slice

    def train_one_step(trainer, _):
        if trainer.epoch == 2:
            signal.raise_signal(signal.SIGINT)
        return train_slice(trainer, 1e-9)

    with monkeypatch.context() as patch:
        patch.setattr("nnfs_cli.pipeline.fit.SLICE_SECONDS", 0)
        patch.setattr(Trainer, "train_slice", train_one_step)
        nnet("train", "config.yaml", "--out", "run", status=130)
    return Path("run")


@parametrize_features()
def test_resume_matches_uninterrupted_run(nnet, interrupted_run, get_run):
    nnet("resume", interrupted_run)
    assert read_artifacts(interrupted_run) == read_artifacts(get_run("train"))


@parametrize_features()
def test_resume_without_checkpoint_matches_uninterrupted_run(nnet, interrupted_run, get_run):
    (interrupted_run / "checkpoint.safetensors").unlink()
    nnet("resume", interrupted_run)
    assert read_artifacts(interrupted_run) == read_artifacts(get_run("train"))


@parametrize_features()
def test_explain_ranks_main_input_first_and_attributions_sum_to_prediction(nnet, feature, get_run):
    run, one_row = get_run("train"), ("--data", feature.data_path, "--row", 7)
    if not feature.inputs:
        for arguments in ((), one_row):
            assert "images" in nnet("explain", run, *arguments, status=2).stderr
        return
    ranking = json.loads(nnet("explain", run, "--json").stdout)
    assert sorted(ranking) == sorted(feature.inputs)
    top_column, statistics = next(iter(ranking.items()))
    assert top_column == feature.inputs[0] and statistics["importance"] > statistics["margin"]
    if top_column == "note":
        assert statistics["words"]["higher stars"][0] == "splendid"

    [attributions] = json.loads(nnet("explain", run, *one_row, "--json").stdout).values()
    predictions = load(run).predict_frame(TABLE[6])
    expected = predictions["probability_yes" if feature.has_classes else "prediction"].item()
    assert attributions["base"] + sum(attributions["effects"].values()) == pytest.approx(
        expected, 1e-4
    )


@parametrize_features()
def test_export_matches_predictor(nnet, feature, get_run):
    run = get_run("train")
    if "note" in feature.inputs:
        assert "ONNX cannot" in nnet("export", run, "-o", "model.onnx", status=2).stderr
        assert not Path("model.onnx").exists()
        return
    nnet("export", run, "-o", "model.onnx")
    numbers = TABLE.with_columns(pl.col("day").dt.epoch("s").cast(pl.Float64))
    inputs = {name: numbers[name].to_numpy() for name in feature.inputs} or {"picture": PIXELS}
    onnx_predictions, *probabilities = onnxruntime.InferenceSession("model.onnx").run(None, inputs)
    predictions = load(run).predict_frame(feature.get_inputs(ALL_ROWS))
    if feature.has_classes:
        assert onnx_predictions.tolist() == predictions["prediction"].to_list()
        assert probabilities[0][:, 1] == pytest.approx(
            predictions["probability_yes"].to_numpy(), abs=1e-4
        )
    else:
        assert onnx_predictions == pytest.approx(predictions["prediction"].to_numpy(), abs=1e-4)


@parametrize_features()
def test_cluster_matches_local_results(nnet, feature, get_run, cluster, metrics_of, monkeypatch):
    run, folds, trials = get_run("train"), get_run("cv", "--folds", 2), get_run("sweep")
    monkeypatch.delattr(Trainer, "train_slice")  # the worker is another process
    nnet("train", "config.yaml", "--out", "run", *cluster)
    assert read_artifacts("run") == read_artifacts(run)
    nnet("cv", "config.yaml", "--folds", 2, "--out", "folds", *cluster)
    assert metrics_of(Path("folds"))["mean"] == pytest.approx(metrics_of(folds)["mean"], 1e-4)
    nnet("sweep", "config.yaml", "--out", "trials", *cluster)
    best = metrics_of(trials)["validation"]
    assert metrics_of(Path("trials"))["validation"] == pytest.approx(best, 1e-4)


def make_estimator(feature):
    common = {"learning_rate": 0.02, "epochs": 8, "threads": 1}
    if feature.has_classes:
        return NNetClassifier(feature.hidden_layers, **common)
    return NNetRegressor(feature.hidden_layers, exposure=feature.dataset.get("exposure"), **common)


@parametrize_features("text", "exposure", "weights")
def test_estimator_matches_train_command(feature, train):
    inputs = TABLE.select(name for name in TABLE.columns if name in feature.inputs)
    weights = TABLE["weight"] if "weight" in feature.dataset else None
    fitted = make_estimator(feature).fit(inputs, TABLE[feature.target], weights)
    run = train(Path("config.yaml"), "split={train: 1}")
    assert np.array_equal(fitted.predict(inputs), load(run).predict(TABLE))


@parametrize_features("time")
@pytest.mark.filterwarnings("ignore:.*far outside the training range")
def test_estimator_supports_time_series_split(feature):
    rows = TABLE.sort("day")
    data = rows[feature.inputs], rows[feature.target]
    assert cross_val_score(make_estimator(feature), *data, cv=TimeSeriesSplit(2)).min() > 0.5


@parametrize_features("threshold")
def test_estimator_supports_fixed_threshold_classifier(feature, train):
    inputs = TABLE[feature.inputs]
    fitted = FixedThresholdClassifier(make_estimator(feature), threshold=0.2)
    fitted.fit(inputs, TABLE["sold"].to_numpy())
    run = train(Path("config.yaml"), "split={train: 1}")
    assert np.array_equal(fitted.predict(inputs), load(run).predict(TABLE))


@parametrize_features("images")
@pytest.mark.filterwarnings("ignore:Possible target leakage")
def test_estimator_rejects_images(feature):
    for pixels, message in [(PIXELS, "dim 4"), (PIXELS.reshape(ROW_COUNT, -1), "images")]:
        with pytest.raises(ValueError, match=message):
            make_estimator(feature).fit(pixels, TABLE["sold"])
