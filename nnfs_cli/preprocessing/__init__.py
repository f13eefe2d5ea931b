"""Encoders, from cells to features and targets: one class per column type and per task."""
