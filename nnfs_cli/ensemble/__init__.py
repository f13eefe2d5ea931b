"""Base learners, and how their predictions are blended."""
