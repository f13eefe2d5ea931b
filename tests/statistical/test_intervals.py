"""Prediction intervals adapt to the scale and skew of the errors, with nominal coverage."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import nnfs_cli
from nnfs_cli.calibration.conformal import ConformalIntervals
from nnfs_cli.calibration.scale_model import HeldOutErrors
from nnfs_cli.config import RawConfig
from nnfs_cli.data.io.frames import to_table
from nnfs_cli.nn.shapes import Block, Shape
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import make_plan
from nnfs_cli.store.model import pack_predictor

pytestmark = pytest.mark.filterwarnings("ignore::nnfs_cli.utils.errors.NnetWarning")
TEST_ROWS = 10_000


@pytest.fixture
def random():
    return np.random.default_rng(0)


def fit_intervals(x, mean, y, weights=None, units=None, shape=None):
    weights = np.ones(len(x)) if weights is None else weights
    units = np.arange(len(x)) if units is None else units
    held_out = HeldOutErrors(x, mean.reshape(len(x), -1), y.reshape(len(x), -1), weights, units)
    return ConformalIntervals.from_errors(held_out, shape or Shape.from_dimensions(x.shape[1]))


def compute_bounds(intervals, x, mean, coverage=0.9):
    bounds = intervals.compute_bounds(coverage, x, mean.reshape(len(x), -1), np.zeros(len(x)))
    return [bound.reshape(mean.shape) for bound in bounds]


def evaluate_on_test_rows(x, mean, y, **options):
    """Calibrate on all but the last TEST_ROWS rows; return their coverage mask and widths."""
    intervals = fit_intervals(x[:-TEST_ROWS], mean[:-TEST_ROWS], y[:-TEST_ROWS], **options)
    lower, upper = compute_bounds(intervals, x[-TEST_ROWS:], mean[-TEST_ROWS:])
    return (lower <= y[-TEST_ROWS:]) & (y[-TEST_ROWS:] <= upper), upper - lower


def compute_quintile_coverage(is_covered, key):
    return is_covered[np.argsort(key[-TEST_ROWS:])].reshape(5, -1).mean(axis=1)


def make_prices(random, rows):
    x = random.normal(size=(rows, 3))
    mean = np.exp(x[:, 0])
    return x, mean, mean * random.lognormal(-0.18, 0.6, rows)


def test_intervals_cover_each_quintile_of_heteroscedastic_errors(random):
    x, mean, y = make_prices(random, 3000 + TEST_ROWS)
    assert compute_quintile_coverage(evaluate_on_test_rows(x, mean, y)[0], mean) == pytest.approx(
        0.9, abs=0.04
    )


def test_skewed_errors_give_asymmetric_and_shorter_intervals(random):
    x = random.normal(size=(3000 + TEST_ROWS, 2))
    errors = random.exponential(size=len(x)) - random.exponential(0.1, len(x)) - 0.3
    is_covered, width = evaluate_on_test_rows(x, x[:, 0], x[:, 0] + errors)
    assert is_covered.mean() == pytest.approx(0.9, abs=0.02)
    assert width.mean() < 0.8 * 2 * np.quantile(np.abs(errors), 0.9)


@pytest.mark.parametrize("block_type", ["numbers", "flags", "codes"])
def test_scale_model_uses_column_without_mean_effect(block_type, random):
    x = random.normal(size=(3000 + TEST_ROWS, 10))
    if block_type != "numbers":
        x[:, -1] = random.integers(2 if block_type == "flags" else 5, size=len(x))
    shape = (
        Shape.from_dimensions(10)
        if block_type == "numbers"
        else Shape((Block("numbers", (9,)), Block(block_type, (1,))))
    )
    scale = np.exp(x[:, -1] / 2) if block_type == "numbers" else 1 + 3 * (x[:, -1] == 1)
    is_covered, _ = evaluate_on_test_rows(x, x[:, 0], random.normal(x[:, 0], scale), shape=shape)
    assert compute_quintile_coverage(is_covered, scale) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("rows", [50, 100, 300, 2000])
def test_homoscedastic_noise_keeps_coverage_and_width(rows, random):
    coverages, ratios = [], []
    for _ in range(20):
        x = random.normal(size=(rows + TEST_ROWS, 30))
        errors = random.normal(size=len(x))
        is_covered, width = evaluate_on_test_rows(x, x[:, 0], x[:, 0] + errors)
        constant_margin = np.sort(np.abs(errors[:rows]))[int(np.ceil(0.9 * (rows + 1))) - 1]
        coverages.append(is_covered.mean())
        ratios.append(width.mean() / (2 * constant_margin))
    assert np.mean(coverages) > 0.885 and np.mean(ratios) < 1.02


def test_scale_model_validation_groups_duplicate_rows(random):
    units = np.repeat(np.arange(40), 50)
    x, errors = random.normal(size=(40, 30))[units], random.normal(size=40)[units]
    assert fit_intervals(x, x[:, 0], x[:, 0] + errors).scale_model is not None
    assert fit_intervals(x, x[:, 0], x[:, 0] + errors, units=units).scale_model is None


def test_scale_model_uses_row_weights(random):
    x = random.normal(size=(6000 + TEST_ROWS, 2))
    has_low_weight = (np.arange(len(x)) < 6000) & (random.random(len(x)) < 0.5)
    y = random.normal(x[:, 0], np.exp(np.where(has_low_weight, -0.5, 0.5) * x[:, 1]))
    is_covered, _ = evaluate_on_test_rows(
        x, x[:, 0], y, weights=np.where(has_low_weight, 0.01, 1)[:6000]
    )
    assert compute_quintile_coverage(is_covered, x[:, 1]) == pytest.approx(0.9, abs=0.04)


def test_scale_model_is_fitted_per_target(random):
    x, mean, y = make_prices(random, 3000 + TEST_ROWS)
    means, targets = np.c_[x[:, 1], mean], np.c_[random.normal(x[:, 1]), y]
    for is_covered in evaluate_on_test_rows(x, means, targets)[0].T:
        assert compute_quintile_coverage(is_covered, mean) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("amounts", [False, True], ids=["counts", "amounts"])
@pytest.mark.parametrize("rate", [0.03, 0.12, 0.5])
def test_intervals_contain_zero_for_zero_inflated_target(rate, amounts, random):
    x = random.normal(size=(5000 + TEST_ROWS, 2))
    mean = rate * np.exp(x[:, 0] / 2)
    counts = random.poisson(mean).astype(float)
    y = random.gamma(2 * counts, 0.5) if amounts else counts
    is_covered, _ = evaluate_on_test_rows(x, mean, y)
    assert is_covered.mean() > 0.885 and compute_quintile_coverage(is_covered, mean).min() > 0.84
    assert is_covered[y[-TEST_ROWS:] == 0].mean() > 0.97


def test_intervals_are_nested_and_have_constant_width_beyond_range(random):
    x, mean, y = make_prices(random, 2000)
    intervals = fit_intervals(x, mean, y)
    lower, upper = np.stack(
        [compute_bounds(intervals, x, mean, c) for c in (0.1, 0.5, 0.9, 0.99)], axis=1
    )
    assert (np.diff([*lower[::-1], mean, *upper], axis=0) > 0).all()
    near, far = (
        np.subtract(*compute_bounds(intervals, x[:1] * 0 + v, np.array([v]))) for v in (1e2, 1e6)
    )
    assert near == pytest.approx(far)


def test_perfect_predictions_give_zero_width(random):
    x = random.normal(size=(200, 1))
    assert np.array_equal(*compute_bounds(fit_intervals(x, x[:, 0], x[:, 0]), x, x[:, 0]))


def test_stored_model_gives_per_row_intervals(random, tmp_path):
    x, _, y = make_prices(random, 4000)
    frame = pl.DataFrame(x, ["a", "b", "c"]).with_columns(y=y)
    config = {"dataset": {"target": "y"}, "split": {"train": 1}, "preset": "fast"}
    predictor = Fit(make_plan(RawConfig(config), to_table(frame[:2000]))).run_to_completion()
    (tmp_path / "model").write_bytes(pack_predictor(predictor))
    stored, new_rows = nnfs_cli.load(tmp_path / "model"), frame[2000:]
    output = stored.predict_frame(new_rows, interval=0.9)
    assert_frame_equal(output, predictor.predict_frame(new_rows, interval=0.9), check_exact=True)
    assert_frame_equal(output[7], stored.predict_frame(new_rows[7], interval=0.9))
    is_covered = new_rows["y"].is_between(output["lower"], output["upper"]).to_numpy()
    assert compute_quintile_coverage(is_covered, output["prediction"].to_numpy()) == pytest.approx(
        0.9, abs=0.06
    )
    assert output["lower"].min() >= 0


@pytest.mark.parametrize(("rows", "varies"), [(300, False), (3000, True)])
def test_forecast_intervals_are_symmetric_and_vary_only_with_many_rows(rows, varies, random):
    x, mean, y = make_prices(random, rows)
    held_out = HeldOutErrors(x, mean[:, None], y[:, None], np.ones(rows), np.arange(rows) % 20)
    intervals = ConformalIntervals.from_errors(
        held_out, Shape.from_dimensions(3), random.random(rows), 10
    )
    lower, upper = compute_bounds(intervals, x, mean)
    assert upper - mean == pytest.approx(mean - lower)
    assert (np.ptp(upper - lower) > 1) == varies
