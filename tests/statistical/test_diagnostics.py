"""Diagnostics for outliers, target leakage, duplicate rows and drift, which bias scores."""

import json
import warnings

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn import datasets

from nnfs_cli.data.io.frames import to_table
from nnfs_cli.data.settings import Dataset, Preprocess, Split
from nnfs_cli.diagnostics.outliers import detect_outliers
from nnfs_cli.pipeline.preparation import prepare_dataset, restore_dataset
from nnfs_cli.preprocessing.drift import DriftCollector
from nnfs_cli.preprocessing.encoder import Encoder
from nnfs_cli.store.serialization import deserialize, serialize

LAYERS = "layers: [{type: dense, units: 32}, relu, {type: dense, units: 1}]"


@pytest.fixture
def random():
    return np.random.default_rng(0)


def capture_warnings(function):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return function(), [str(warning.message) for warning in caught]


def prepare_data(columns, split=None, splits=None, **settings):
    """Return the prepared dataset and its warning messages."""
    settings = Dataset(target="y", **settings), split or Split(), Preprocess(), 0
    return capture_warnings(lambda: prepare_dataset(to_table(columns), *settings, splits=splits))


def write_data_and_make_config(columns):
    pl.DataFrame(columns).write_csv("t.csv")
    return f"dataset: {{path: t.csv, target: y}}\n{LAYERS}\noptimizer: {{learning_rate: 0.01}}"


@pytest.mark.parametrize("cell", ["999999", "oops", ""])
@pytest.mark.parametrize("target", [np.arange(60) % 3, np.sqrt(np.arange(60))])
def test_zero_weight_rows_are_ignored(cell, target, random):
    clean = pl.DataFrame({"x": random.normal(size=60), "w": 2, "y": target}).cast(pl.String)
    zero_weight = pl.DataFrame({"x": ["word"] * 30, "w": "0", "y": cell})
    expected, _ = prepare_data(clean, weight="w")
    data, messages = prepare_data(pl.concat([zero_weight, clean]), weight="w")
    assert (data.encoder, data.summaries, messages) == (expected.encoder, expected.summaries, [])
    assert_array_equal(data.features, expected.features)
    assert_array_equal(data.source_rows[data.splits["test"]], expected.splits["test"] + 30)


def test_explicit_splits_are_used_exactly(random):
    x, y, w = random.normal(size=(3, 100))
    y[1], w[:], w[2] = 1e9, 1, 0
    splits = {"train": np.arange(80), "test": np.arange(90, 100)}
    data, messages = prepare_data({"x": x, "w": w, "y": y}, splits=splits, weight="w")
    assert data.source_rows.tolist() == [*range(80), *range(90, 100)]
    assert ([len(rows) for rows in data.splits.values()], messages) == ([80, 0, 10], [])


@pytest.mark.parametrize("outlier", [99999, -99999, 1500])
@pytest.mark.parametrize("split", ["train", "test"])
def test_target_outlier_is_reported_and_dropped_only_from_training(outlier, split, random):
    table = {"x": random.normal(size=300), "y": random.normal(100, 10, 300)}
    clean, _ = prepare_data(table)
    table["y"][row := clean.splits[split][3]] = outlier
    data, [message] = prepare_data(table)
    assert (
        f"row {row + 1}: column 'y' is '{outlier}" in message and "dataset.keep_outliers" in message
    )
    assert data.outlier_rows.tolist() == [row]
    assert (row in data.splits[split]) == (split == "test")
    assert split == "train" or data.encoder == clean.encoder
    kept, messages = prepare_data(table, keep_outliers=True)
    assert row in kept.splits[split] and not messages


def test_target_outlier_does_not_degrade_fit(train, metrics_of, random):
    x = random.normal(size=400)
    y = 100 + 10 * x + random.normal(0, 2, 400)
    clean = metrics_of(train(write_data_and_make_config({"x": x, "y": y}), "training.epochs=20"))
    y[17] = 99999
    corrupted = metrics_of(
        train(write_data_and_make_config({"x": x, "y": y}), "training.epochs=20")
    )
    assert corrupted["test"]["mae"] < 2 * clean["test"]["mae"]


TAILS = {
    "lognormal": lambda random, n: random.lognormal(0, 2.5, n),
    "pareto": lambda random, n: random.pareto(1.5, n) + 1,
    "claims": lambda random, n: random.lognormal(7, 1.5, n) * (random.random(n) < 0.05),
    "rare": lambda random, n: 1.0 * (random.random(n) < 0.004),
    "counts": lambda random, n: 1.0 * random.negative_binomial(0.2, 0.7, n),
}


@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize("rows", [50, 1000])
def test_outlier_detection_keeps_heavy_tails(tail, rows, random):
    train = np.arange(rows * 9 // 10)
    assert sum(detect_outliers(TAILS[tail](random, rows), train).any() for _ in range(300)) <= 2


def test_outlier_detection_keeps_shifted_held_out_rows(random):
    y = random.normal(size=200) + 1000 * (np.arange(200) >= 180)
    assert not detect_outliers(y, np.arange(180)).any()


def make_leaking_columns(random):
    price, score = random.lognormal(12, 0.5, 400), random.normal(size=400)
    is_churned, is_missing = random.random(400) < 0.3, np.arange(400) % 20 == 0
    reasons = random.choice([f"reason {letter}" for letter in "abcdefghijkl"], 400)
    return {
        "copy with missing values": (np.where(is_missing, np.nan, 1.25 * price), price),
        "logarithm": (np.log(price).round(3), price),
        "present for one class": (np.where(is_churned, score, np.nan), is_churned),
        "reason": (np.where(is_churned, reasons, "none"), is_churned),
        "threshold": (score, score > 0.2),
        "rising number": (np.arange(5000, 5400), np.repeat(["a", "b", "c", "d"], 100)),
    }


@pytest.mark.parametrize("leak_type", make_leaking_columns(np.random.default_rng(0)))
def test_leak_check_names_leaking_column(leak_type, random):
    column, y = make_leaking_columns(random)[leak_type]
    _, [message] = prepare_data({"x": random.normal(size=400), "leak": column, "y": y})
    assert "determined by 'leak', which" in message


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer"])
def test_leak_check_ignores_easy_datasets(name):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    assert prepare_data({f"x{i}": column for i, column in enumerate(x.T)} | {"y": y})[1] == []


def test_leak_check_ignores_legitimate_predictors(random):
    x, z = random.uniform(30, 200, (2, 600))
    assert prepare_data({"x": x, "z": z, "y": 3 * x + random.normal(0, 10, 600)})[1] == []
    assert prepare_data({"x": x, "y": 3 * x})[1] == []
    assert prepare_data({"x": x, "z": z, "y": x > np.sort(x)[-6]})[1] == []
    assert prepare_data({"x": x[:12], "z": z[:12], "y": x[:12] > 100})[1] == []
    assert prepare_data({"x": x, "z": z, "y": np.arange(600) < 300})[1] == []


@pytest.mark.parametrize(("patients", "visits"), [(100, 8), (200, 3), (8000, 5)])
@pytest.mark.parametrize("is_class", [True, False])
def test_repeated_entity_warning_suggests_group_split(patients, visits, is_class, random):
    patient_ids = np.repeat(np.arange(patients), visits)
    height, y = random.normal(size=(2, patients))[:, patient_ids]
    table = {
        "height": height,
        "patient_id": patient_ids,
        "bp": random.normal(size=len(patient_ids)),
    }
    table["y"] = y > 0 if is_class else y
    _, [message] = prepare_data(table)
    assert "'patient_id'" in message and "split.kind: group" in message
    assert prepare_data(table, Split(kind="group", column="patient_id"))[1] == []


@pytest.mark.parametrize("is_class", [True, False])
def test_duplicate_rows_stay_in_one_split(is_class, random):
    original = random.permutation(np.repeat(np.arange(200), 3))
    a, b, y = random.normal(size=(3, 200))[:, original]
    table = {"id": np.arange(600), "a": a, "b": b, "y": y > 0.5 if is_class else y}
    data, [message] = prepare_data(table)
    assert "400 of 600 rows duplicate" in message
    train, validation, test = data.splits.values()
    folds = data.splitter.draw_folds(train, 5, 0)
    inner = data.splitter.split(train, Split(test=0.2).ratios, 0)
    pairs = [(train, validation), (train, test), (inner["train"], inner["test"]), *folds]
    for one, other in pairs:
        assert len(other) and not set(original[one]) & set(original[other])
        assert not is_class or abs(data.targets[other].mean() - data.targets.mean()) < 0.04
    stored = data.encoder, data.source_rows, data.splits, data.summaries, np.float32
    restored = restore_dataset(to_table(table), data.dataset, data.split, *stored)
    assert_array_equal(restored.splitter.cluster_keys, data.splitter.cluster_keys)
    assert len(set(zip(original, data.splitter.cluster_keys, strict=True))) == 200
    assert len(set(data.splitter.cluster_keys)) == 200


def test_duplicated_noise_does_not_inflate_test_score(train, metrics_of, random):
    columns = dict(zip("abcdefy", np.repeat(random.normal(size=(7, 100)), 5, axis=1), strict=True))
    assert (
        metrics_of(train(write_data_and_make_config(columns), "training.epochs=100"))["test"]["r2"]
        < 0.2
    )


def test_chance_duplicates_are_not_grouped(random):
    a, b = random.integers(8, size=(2, 500))
    data, messages = prepare_data({"a": a, "b": b, "y": a * b + 0.5})
    assert (data.splitter.cluster_keys, messages) == (None, [])


def get_drift_warnings(training, new):
    y = np.random.default_rng(1).normal(size=len(training))
    fitted = prepare_data({"x": training, "y": y})[0].encoder
    encoder = deserialize(Encoder, json.loads(json.dumps(serialize(fitted), allow_nan=False)))
    return capture_warnings(lambda: encoder.transform({"x": new}))[1]


def test_drift_warning_names_out_of_range_values(random):
    [message] = get_drift_warnings(np.tile(np.linspace(30, 200, 250), 2), [100, 210, 400, 1000])
    assert "'x' has 2 values far outside the training range of 30 to 200, such as '400'" in message
    income = random.lognormal(11, 0.5, 400)
    assert "2 values" in get_drift_warnings(income, [50, 60_000, 5e7])[0]
    assert "1 value" in get_drift_warnings(random.lognormal(0, 1.5, 1000), [1, 1e4])[0]
    days = np.datetime64("2021-01-01") + np.arange(1100)
    assert (
        "range of 2021-01-0"
        in get_drift_warnings(days[:1000], days[:1] + np.timedelta64(9000, "D"))[0]
    )
    assert get_drift_warnings(days[:1000], days[1000:]) == []


@pytest.mark.parametrize(
    "distribution", ["normal", "uniform", "lognormal", "exponential", "poisson"]
)
def test_drift_check_ignores_in_distribution_rows(distribution, random):
    values = getattr(random, distribution)(size=4000)
    assert get_drift_warnings(values[:1000], values[1000:]) == []


@pytest.mark.parametrize("values", [[1.5, 2.5, 4.0], ["a", "b", "c"]])
def test_drift_warning_names_increase_in_missing_values(values):
    training = [*values * 6, None] * 20
    assert "50 missing values in 50 rows (100%)" in get_drift_warnings(training, [None] * 50)[0]
    assert get_drift_warnings(training, training) == get_drift_warnings(training, [None]) == []


def test_drift_collector_replaces_warnings(random):
    encoder = prepare_data({"x": random.random(99), "y": random.random(99)})[0].encoder
    encoder.transform({"x": [50]}, drift=(drift := DriftCollector()))
    assert "1 value far outside" in drift.format_messages()[0]


def test_chunked_file_emits_each_drift_warning_once(train_houses, houses, nnet, monkeypatch):
    run = train_houses("price")
    area = pl.Series([None, 9000.0] * 150)
    houses.with_columns(area=area, town=pl.lit("Atlantis")).write_csv("new.csv")
    monkeypatch.setattr("nnfs_cli.pipeline.predictor.MAX_OUTPUTS", 40)
    for command in (["predict", run, "new.csv"], ["eval", run, "--data", "new.csv"]):
        stderr = " ".join(nnet(*command).stderr.split())
        assert (stderr.count("column 'area'"), stderr.count("column 'town'")) == (2, 1)
        assert (
            "150 missing values" in stderr
            and "150 values far" in stderr
            and "300 rows with" in stderr
        )
