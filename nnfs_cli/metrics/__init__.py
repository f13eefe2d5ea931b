"""Scores of predictions against targets, and decision thresholds."""
