"""Input types of the Python API, and calls from forked processes."""

import multiprocessing
import sys

import numpy as np
import polars as pl
import pytest

from nnfs_cli import Dense, Model, NNetClassifier, NNetRegressor
from nnfs_cli.utils.errors import InputError, JobError

pytestmark = pytest.mark.filterwarnings("ignore::nnfs_cli.utils.errors.NnetWarning")


def fit_regressor(X, y):
    return NNetRegressor([], epochs=2, threads=1).fit(X, y)


@pytest.mark.parametrize("dtype", [float, int])
def test_estimator_treats_masked_cells_as_missing(dtype):
    x = np.random.default_rng(0).integers(100, size=(60, 2)).astype(dtype)
    masked, with_nan, y = np.ma.masked_less(x, 20), np.where(x < 20, np.nan, x), x.sum(axis=1)
    model = fit_regressor(masked, y)
    expected = fit_regressor(with_nan, y).predict(with_nan)
    np.testing.assert_array_equal(model.predict(masked), expected)
    np.testing.assert_array_equal(model.predictor_.predict(masked), expected)
    with pytest.raises(ValueError, match="NaN"):
        fit_regressor(x, np.ma.masked_less(y, 50))


def test_model_rejects_masked_cells():
    model = Model()
    model.add(Dense(1))
    model.set(loss="mse")
    with pytest.raises(InputError, match=r"X\[0, 1\] is nan"):
        model.predict(np.ma.masked_equal([[1, 2]], 2))


def test_estimator_reads_records_by_key():
    frame = pl.DataFrame({"size": np.sin(np.arange(40)), "town": ["Oslo", "Bergen"] * 20})
    model = fit_regressor(frame.to_dicts(), np.cos(np.arange(40)))
    np.testing.assert_array_equal(model.predict(frame.to_dicts()), model.predict(frame))
    ragged = model.predictor_.predict([{"town": "Oslo"}, {"size": 0.5, "town": "Bergen"}])
    columns = {"size": [None, 0.5], "town": ["Oslo", "Bergen"]}
    np.testing.assert_array_equal(ragged, model.predictor_.predict(columns))


def test_class_weight_accepts_numeric_string_labels():
    x, y = np.sin(np.arange(40))[:, None], ["1", "2"] * 20
    model = NNetClassifier([], epochs=1, class_weight={"1": 1, "2": 10}).fit(x, y)
    assert model.predictor_.task.class_weights == [1, 10]
    with pytest.raises(InputError, match=r"class_weight has unknown keys \[2"):
        NNetClassifier([], class_weight={2: 10}).fit(x, y)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_predicts_or_suggests_spawn():
    random = np.random.default_rng(0)
    y = random.normal(size=2000)
    columns = {
        "number": random.normal(size=2000),
        "category": random.choice(list("abcdefghijk"), 2000),
        "unit": [f"{value:.1f} kg" for value in random.random(2000)],
        "mixed": [f"{value} km" if value % 2 else f">{value}" for value in range(2000)],
        "duration": [f"{value // 60}:{value % 60:02}" for value in range(2000)],
        "date": random.integers(19_000, 20_000, 2000).astype("M8[D]").astype(str),
    }
    frames = {name: pl.DataFrame({name: cells}) for name, cells in columns.items()}
    models = {name: fit_regressor(frame, y).predictor_ for name, frame in frames.items()}
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def try_job(job, *arguments):
        try:
            return job(*arguments) is not None
        except JobError as error:
            return "spawn" in str(error) and "refused"

    def run_child():
        statuses = {
            (name, row_count): try_job(model.predict, frames[name][:row_count])
            for name, model in models.items()
            for row_count in (1, 900, 2000)
        }
        results.put(statuses | {"fit": try_job(fit_regressor, frames["number"], y)})

    process = context.Process(target=run_child)
    process.start()
    process.join(20)
    process.kill()
    assert process.exitcode == 0
    statuses = results.get()
    assert all(statuses.values())
    assert statuses["number", 2000] is statuses["category", 900] is statuses["date", 1] is True
