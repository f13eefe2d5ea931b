"""Poisson deviance on a table of claim counts, compared with CatBoost and scikit-learn.

Usage: claims.py FILE TARGET EXPOSURE [--categories NAME ...] [--models NAME ...] [--seed N]

Every third row, from the first, is a test row. The others are training rows.
"""

import argparse
import time

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import KFold
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from nnfs_cli import NNetRegressor

ALPHAS = np.logspace(-5, 0, 11)


def fit_nnet(train, claims, exposure, categories, seed):
    columns = dict.fromkeys(categories, "category")
    model = NNetRegressor(exposure=exposure, columns=columns, random_state=seed)
    return model.fit(train, claims).predict


def fit_catboost(train, claims, exposure, categories, seed):
    """Average the models of five folds, each with early stopping on its held-out rows."""
    from catboost import CatBoostRegressor, Pool

    rate = claims.sum() / train[exposure].sum()

    def make_pool(rows):
        part = train.iloc[rows]
        baseline = np.log(rate * part[exposure].to_numpy())
        return Pool(part.drop(columns=exposure), claims[rows], categories, baseline=baseline)

    settings = {"iterations": 3000, "learning_rate": 0.08, "one_hot_max_size": 10}
    settings |= {"random_seed": seed, "verbose": 0, "allow_writing_files": False}
    models = [
        CatBoostRegressor(loss_function="Poisson", **settings).fit(
            make_pool(train_rows), eval_set=make_pool(held_out), early_stopping_rounds=60
        )
        for train_rows, held_out in KFold(5, shuffle=True, random_state=seed).split(train)
    ]

    def predict(frame):
        log_rates = [
            model.predict(frame.drop(columns=exposure), "RawFormulaVal") for model in models
        ]
        return np.exp(log_rates).mean(axis=0) * rate * frame[exposure].to_numpy()

    return predict


def fit_glm(train, claims, exposure, categories, seed):
    """Fit on one-hot and standardized features, with `alpha` chosen by 5-fold cross-validation."""
    numeric_columns = [name for name in train if name not in (exposure, *categories)]
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), categories), (StandardScaler(), numeric_columns)
    )
    x, years = encoder.fit_transform(train), train[exposure].to_numpy()

    def fit_model(alpha, rows):
        model = PoissonRegressor(alpha=alpha, max_iter=1000)
        return model.fit(x[rows], claims[rows] / years[rows], years[rows])

    def compute_deviance(alpha):
        return sum(
            mean_poisson_deviance(claims[val], fit_model(alpha, rows).predict(x[val]) * years[val])
            for rows, val in KFold(5, shuffle=True, random_state=seed).split(train)
        )

    model = fit_model(min(ALPHAS, key=compute_deviance), slice(None))
    return lambda frame: model.predict(encoder.transform(frame)) * frame[exposure].to_numpy()


MODELS = {"nnet": fit_nnet, "catboost": fit_catboost, "glm": fit_glm}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("file", "target", "exposure"):
        parser.add_argument(name)
    parser.add_argument(
        "--categories", nargs="*", default=[], help="numeric columns to treat as categorical"
    )
    parser.add_argument("--models", nargs="*", default=list(MODELS), choices=MODELS)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    frame = pd.read_csv(options.file, dtype=dict.fromkeys(options.categories, str))
    claims, is_test = frame.pop(options.target).to_numpy(), np.arange(len(frame)) % 3 == 0
    categories = list(frame.select_dtypes(exclude="number"))
    train, test = frame[~is_test], frame[is_test]
    print("| Model | Test deviance | Predicted / actual, train | Same ratio, test | CPU seconds |")
    print("|---|---|---|---|---|")
    for name in options.models:
        start = time.process_time()
        predict = MODELS[name](train, claims[~is_test], options.exposure, categories, options.seed)
        seconds, predicted = time.process_time() - start, predict(test)
        print(
            f"| {name} | {mean_poisson_deviance(claims[is_test], predicted):.5f} "
            f"| {predict(train).sum() / claims[~is_test].sum():.4f} "
            f"| {predicted.sum() / claims[is_test].sum():.4f} | {seconds:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
