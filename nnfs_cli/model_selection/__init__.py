"""Splitting, hyperparameter search, and the executors that run trials and folds."""
