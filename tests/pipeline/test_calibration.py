import numpy as np
import pytest

from nnfs_cli.calibration.conformal import ConformalIntervals
from nnfs_cli.calibration.members import fit_calibration
from nnfs_cli.calibration.scale_model import HeldOutErrors
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.utils.errors import InputError


@pytest.mark.parametrize("temperature", [0.5, 1, 3])
def test_calibration_recovers_known_temperature_and_biases(temperature):
    random = np.random.default_rng(0)
    logits, shifts = random.normal(0, 2, (20_000, 4)), np.array([1.0, 0, 0, -1])
    targets = np.eye(4)[(logits + random.gumbel(size=logits.shape)).argmax(axis=1)]
    calibration = fit_calibration((logits + shifts) * temperature, targets, np.ones(20_000), True)
    assert calibration.temperature == pytest.approx(temperature, rel=0.04)
    np.testing.assert_allclose(calibration.biases - calibration.biases.mean(), -shifts, atol=0.06)


def compute_margin(errors, coverage):
    zeros, rows = np.zeros((len(errors), 1)), np.arange(len(errors))
    held_out = HeldOutErrors(zeros, zeros, errors[:, None], np.ones(len(errors)), rows)
    intervals = ConformalIntervals.from_errors(held_out, Shape.from_dimensions(1))
    assert len(intervals.ranks) <= 1000
    return -intervals.compute_bounds(coverage, zeros[:1], zeros[:1], np.zeros(1))[0].item()


@pytest.mark.parametrize("rows", [19, 50_000])
def test_interval_margin_is_conformal_quantile(rows):
    assert 0.9 * (rows + 1) <= compute_margin(-np.arange(1.0, rows + 1), 0.9) <= 0.902 * (rows + 1)


def test_interval_rejects_coverage_unsupported_by_row_count():
    with pytest.raises(InputError, match=r"maximum coverage 0\.9 for 9 held-out rows"):
        compute_margin(np.ones(9), 0.95)
