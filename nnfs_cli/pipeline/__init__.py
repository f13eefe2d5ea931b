"""Fit a model from a config and a table, in memory.

plan = make_plan(raw_config, table)  # the resolved config, the encoded data and the folds
predictor = Fit(plan).run_to_completion()
"""
