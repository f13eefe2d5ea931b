import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from nnfs_cli import Adam, Dense, NNetClassifier, NNetRegressor, ReLU
from nnfs_cli.utils.errors import InputError, NnetWarning

# scikit-learn's tiny tables have rare classes, and columns that copy the target.
pytestmark = pytest.mark.filterwarnings("ignore::nnfs_cli.utils.errors.NnetWarning")

SMALL = {"hidden_layers": [Dense(16), "relu"], "epochs": 30, "learning_rate": 0.02, "threads": 1}
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "Weights act on the loss. Repeating a row also changes the batches and the scaling."
    ),
}


@parametrize_with_checks(
    [NNetClassifier(**SMALL), NNetRegressor(**SMALL)],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture
def shops():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "y": random.normal(size=300),  # collides with the internal target name
            "town": pd.Categorical(random.choice(["Oslo", "Rome", None], 300)),
            "zone": pd.Categorical(random.choice([10, 20, 30], 300)),
        }
    )
    sales = 100 + 5 * frame["y"] + 20 * (frame["town"] == "Rome") + 9 * (frame["zone"] == 20)
    frame.loc[::25, "y"] = np.nan
    return frame, sales


def test_classifier_preset_accepts_categories_and_missing_values(shops):
    frame, sales = shops
    labels = np.where(sales > 110, "high", "NA")
    model = NNetClassifier(epochs=3, threads=1).fit(frame, labels)
    column_types = [column.type_name for column in model.predictor_.encoder.columns]
    assert column_types == ["number", "category", "category"]
    assert list(model.classes_) == ["NA", "high"]
    assert model.score(frame, labels) > 0.75
    unpickled = pickle.loads(pickle.dumps(model))
    assert np.array_equal(unpickled.predict_proba(frame), model.predict_proba(frame))


def test_regressor_cross_validates_on_polars_frame(shops):
    frame, sales = shops
    frame = pl.DataFrame({"y": frame["y"].to_numpy(), "rome": (frame["town"] == "Rome").to_numpy()})
    assert cross_val_score(NNetRegressor(**SMALL), frame, sales, cv=2).min() > 0.7


def test_classifier_supports_parallel_grid_search_in_pipeline():
    X = np.random.default_rng(0).normal(size=(120, 2))
    network = NNetClassifier([Dense(8), ReLU()], optimizer=Adam(), epochs=np.int64(20), threads=1)
    grid = {"nnetclassifier__learning_rate": np.array([1e-7, 0.05])}
    search = GridSearchCV(make_pipeline(StandardScaler(), network), grid, cv=2, n_jobs=2)
    search.fit(X, X[:, 0] * X[:, 1] > 0)
    assert search.best_params_ == {"nnetclassifier__learning_rate": 0.05}


def test_regressor_fits_weighted_mean_and_ignores_zero_weights():
    X, y = np.tile([[0.0], [1.0]], (30, 1)), np.repeat([0.0, 10.0, 1000.0], 20)
    model = NNetRegressor([], epochs=300, batch_size="full", learning_rate=0.05)
    model.fit(X, y, sample_weight=np.repeat([1, 3, 0], 20))
    assert model.predict(X[:2]) == pytest.approx(7.5, abs=0.01)


def test_classifier_keeps_probability_column_of_zero_weight_class():
    X, y = np.arange(30.0)[:, None], np.repeat(["a", "b", "c"], 10)
    model = NNetClassifier(**SMALL, class_weight={"a": 0}).fit(X, y)
    assert model.predict_proba(X)[:, 0].max() == 0
    assert list(model.predict([[12], [28]])) == ["b", "c"]


def test_regressor_warns_when_excluding_id_column():
    X = np.column_stack([np.arange(60), np.random.default_rng(0).normal(size=(60, 4))])
    assert NNetRegressor(**SMALL).fit(X, X[:, 0]).score(X, X[:, 0]) > 0.9
    with pytest.warns(NnetWarning, match="Dropped id columns: 'id'"):
        NNetRegressor(**SMALL).fit(pd.DataFrame(X, columns=["id", *"abcd"]), X[:, 0])


def test_regressor_error_names_invalid_parameter():
    with pytest.raises(InputError, match=r"NNetRegressor\(epochs=\.\.\.\)"):
        NNetRegressor(epochs=0).fit(np.eye(5), np.arange(5))


@pytest.mark.parametrize("loss", [None, "gamma", {"type": "tweedie", "power": 1.2}])
def test_regressor_scales_predictions_by_exposure(loss):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"years": random.uniform(0.2, 3, 400), "risk": random.normal(size=400)})
    mean = X.years * np.exp(X.risk / 2)
    y = random.gamma(20, mean / 20)
    model = NNetRegressor(loss=loss, exposure="years", batch_size=64, **SMALL).fit(X, y)
    assert np.abs(model.predict(X) / mean - 1).mean() < 0.08
    doubled = model.predict(X.assign(years=2 * X.years))
    np.testing.assert_allclose(doubled, 2 * model.predict(X), 1e-5)


def test_regressor_supports_log_target_scaling():
    X = np.random.default_rng(0).normal(size=(300, 2))
    y = np.exp(3 * X[:, 0] + X[:, 1])
    model = NNetRegressor(target_scaling="log", batch_size=32, **SMALL).fit(X, y)
    assert np.median(np.abs(model.predict(X) / y - 1)) < 0.1
