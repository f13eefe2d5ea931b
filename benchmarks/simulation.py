"""Check the default model on seeded tables with known ground truth, and 4,000 test rows each.

bias         out-of-fold error / test error (RMSE, or log loss); 1 is unbiased
excess       test error / Bayes error
calibration  mean absolute difference of predicted and true probability, over probability bins
coverage     of 90% intervals on the test rows
false        fraction of baseline comparisons that the test rows contradict
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import polars as pl
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression

from nnfs_cli.commands.saved_run import evaluate_plan
from nnfs_cli.config import RawConfig
from nnfs_cli.data.io.frames import to_table
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import make_plan
from nnfs_cli.utils.errors import InputError

TEST_ROWS = 4000
SEEDS = {20: 20, 100: 10, 1000: 3, 20_000: 1}
EFFECTS = {
    "noise": lambda x: 0 * x[0],
    "linear": lambda x: x[0] - 0.5 * x[1],
    "additive": lambda x: np.sin(2 * x[0]) + 0.5 * x[1] ** 2 - 0.5,
    "interacting": lambda x: 1.5 * x[0] * x[1],
}
CASES = [
    *((name, task) for task in ("regression", "classification") for name in EFFECTS),
    ("rare", "classification"),
    ("heavy tail", "regression"),
    ("trend and season", "regression"),
]


def sample_data(case, task, rows, rng):
    """Return the columns, the target and its conditional mean. The test rows come last."""
    if case == "trend and season":  # the test rows are the next 10% of days
        day = np.arange(rows + max(rows // 10, 2))
        mean = 3 * day / rows + np.sin(2 * np.pi * day / 365.25) + 0.5 * (day % 7 == 2)
        return {"date": (1000 + day).astype("M8[D]")}, mean + rng.normal(0, 0.5, len(day)), mean
    x = rng.normal(size=(6, rows + TEST_ROWS))
    columns = {f"x{index}": values for index, values in enumerate(x)}
    if case == "heavy tail":
        mean = np.exp(x[0] / 2)
        return columns, mean * rng.lognormal(-0.5, 1, len(mean)), mean
    effect = 1.5 * x[0] - 4.5 if case == "rare" else EFFECTS[case](x)
    if task == "regression":
        return columns, effect + rng.normal(size=len(effect)), effect
    return columns, (rng.random(len(effect)) < expit(effect)).astype(int), expit(effect)


def compute_error(task, y, y_pred):
    if task == "regression":
        return np.sqrt(np.mean((y_pred - y) ** 2))
    return -np.log(np.where(y, y_pred, 1 - y_pred).clip(1e-15)).mean()


def run_trial(case, task, rows, seed, preset):
    warnings.simplefilter("ignore")
    columns, y, mean = sample_data(case, task, rows, np.random.default_rng([seed, rows]))
    frame = pl.DataFrame(columns | {"y": y})
    split = {"train": 1} | ({"kind": "time", "column": "date"} if "date" in columns else {})
    config = {
        "dataset": {"target": "y"},
        "split": split,
        "preset": preset,
        "training": {"threads": 1},
    }
    try:
        plan = make_plan(RawConfig(config), to_table(frame[:rows]))
    except InputError:  # a few rows may all be of one class
        return None
    evaluation = evaluate_plan(plan, predictor := Fit(plan).run_to_completion())
    test, y_test, mean = frame[rows:], y[rows:], mean[rows:]
    y_pred = predictor.predict_outputs(test)[:, -1]

    linear = LinearRegression() if task == "regression" else LogisticRegression()
    linear.fit(plan.data.features, y[plan.data.source_rows])
    predict = linear.predict if task == "regression" else lambda x: linear.predict_proba(x)[:, 1]
    baselines = {"constant": y[:rows].mean(), "linear": predict(predictor.encode_features(test))}
    test_error = compute_error(task, y_test, y_pred)
    contradicted = {
        name: "worse" if test_error < compute_error(task, y_test, baseline) else "better"
        for name, baseline in baselines.items()
    }
    result = {
        "case": f"{case}, {task}",
        "rows": rows,
        "held out": evaluation.scores["validation"]["rmse" if task == "regression" else "log_loss"],
        "test": test_error,
        "bayes": compute_error(task, y_test, mean),
        "false": np.mean(
            [contradicted[name] == value for name, value in evaluation.comparison.results.items()]
        ),
    }
    if task == "classification":
        bins = (y_pred * 10).astype(int)
        return result | {
            "calibration": np.abs(np.bincount(bins, y_pred - mean)).sum() / len(y_pred)
        }
    try:
        bounds = predictor.predict_frame(test, interval=0.9)
    except InputError:  # too few held-out rows
        return result
    return result | {"coverage": test["y"].is_between(bounds["lower"], bounds["upper"]).mean()}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--preset", default="balanced")
    parser.add_argument("--rows", type=int, nargs="+", choices=SEEDS, default=list(SEEDS))
    options = parser.parse_args()
    jobs = [
        (*case, rows, seed, options.preset)
        for case in CASES
        for rows in options.rows
        for seed in range(SEEDS[rows])
    ]
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        results = list(filter(None, pool.map(run_trial, *zip(*jobs, strict=True))))
    statistics = (
        (pl.mean("held out") / pl.mean("test")).alias("bias"),
        (pl.mean("test") / pl.mean("bayes")).alias("excess"),
        pl.mean("calibration", "coverage", "false"),
    )
    table = pl.DataFrame(results, infer_schema_length=None)
    with pl.Config(tbl_rows=-1, float_precision=3, tbl_formatting="MARKDOWN", fmt_str_lengths=40):
        print(
            table.filter(pl.col("rows") > 20).group_by("case", maintain_order=True).agg(*statistics)
        )
        print(table.group_by("rows", maintain_order=True).agg(*statistics))


if __name__ == "__main__":
    main()
