"""Probability calibration and conformal prediction intervals."""
