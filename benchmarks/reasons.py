"""Error of nnet's SHAP values against exact Shapley values, and time against the shap package.

python benchmarks/reasons.py [error] [speed]
"""

import math
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.datasets import make_classification
from timing import time_command

import nnfs_cli

TRAINING_ROWS, EXPLAINED_ROWS = 1500, 20
PERMUTATION_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)


def make_data(columns, target):
    """Return (x, y) with feature interactions, or clusters, which retain the kernel members."""
    if target == "clusters":
        return make_classification(
            5000, columns, n_informative=15, n_clusters_per_class=8, random_state=0
        )
    rng = np.random.default_rng(0)
    x = rng.normal(size=(TRAINING_ROWS, columns))
    x[:, 1] += 0.6 * x[:, 0]
    y = 2 * np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + abs(x[:, 3]) * x[:, 4]
    y += x[:, 0] * x[:, 5] * (x[:, 6] > 0) + x[:, 7:].sum(axis=1) / math.sqrt(columns - 7)
    y += rng.normal(0, 0.3, len(y))
    return x, y if target == "number" else np.where(y > 0, "yes", "no")


def train_model(directory, columns, target):
    (x, y), run = make_data(columns, target), directory / f"{target}{columns}"
    frame = pl.DataFrame({f"x{index}": column for index, column in enumerate(x.T)})
    frame.with_columns(y=y).write_csv(f"{run}.csv")
    Path(f"{run}.yaml").write_text(f"dataset: {{path: {run}.csv, target: y}}\npreset: balanced\n")
    time_command(sys.executable, "-m", "nnfs_cli", "train", f"{run}.yaml", "--out", run)
    return nnfs_cli.load(run), frame


def time_call(function, *arguments, **options):
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(*arguments, **options)
    return result, f"{time.perf_counter() - wall:.2f} s ({time.process_time() - cpu:.2f} CPU)"


def compute_exact_values(model, features, background):
    """Enumerate every coalition on every background row. Each column must be one feature."""
    count = features.shape[1]
    masks = (np.arange(2**count)[:, None] >> np.arange(count) & 1).astype(bool)
    coalition_sizes = masks.sum(axis=1, keepdims=True) - masks
    weights = np.where(masks, 1, -1) / count / np.vectorize(math.comb)(count - 1, coalition_sizes)
    payoffs = [
        model(np.where(masks[:, None], row, background).reshape(-1, count)) for row in features
    ]
    return np.reshape(payoffs, (len(features), len(masks), -1)).mean(axis=2) @ weights


def measure_error(directory, target):
    import shap

    predictor, frame = train_model(directory, 8, target)
    frame, background = frame[:EXPLAINED_ROWS], predictor.background
    features = predictor.encode_features(frame)

    def predict(x):
        return predictor.ensemble.predict_outputs(x.astype(features.dtype))[:, -1]

    exact = compute_exact_values(predict, features, background)

    def compute_error(values):
        return abs(values - exact).mean() / abs(exact).mean()

    predictor.contributions(frame[:1])
    values, seconds = time_call(predictor.contributions, frame)
    nnet_error = compute_error(values.drop("base").to_numpy())
    print(f"{target}: nnet {nnet_error:.1%} in {seconds}")
    explainer = shap.PermutationExplainer(predict, background, seed=0)
    explainer(features[:1], max_evals=17, silent=True)  # compiles
    for count in PERMUTATION_COUNTS:
        explanation, seconds = time_call(explainer, features, max_evals=17 * count, silent=True)
        print(f"  shap, {count} permutations: {compute_error(explanation.values):.1%} in {seconds}")
        if compute_error(explanation.values) <= nnet_error:
            break


def measure_speed(directory, target):
    predictor, frame = train_model(directory, 25, target)
    predictor.contributions(frame[:1])
    _, seconds = time_call(predictor.contributions, frame[:1000])
    base_learners = list(predictor.ensemble.blend_weights)
    print(f"{target}: 1,000 rows of 25 columns in {seconds}; {base_learners}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for name in sys.argv[1:] or ["error", "speed"]:
            for target in ["class", "number"] + ["clusters"] * (name == "speed"):
                {"error": measure_error, "speed": measure_speed}[name](Path(directory), target)
