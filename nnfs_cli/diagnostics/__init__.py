"""Checks of the training data: leakage, duplicate rows and outliers."""
