"""Fit CatBoost or RealMLP with its defaults on one table, and print its test scores as JSON.

Usage: table_model.py PEER TRAIN.csv TEST.csv TARGET TASK SEED
"""

import json
import sys
import time

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error


def fit_catboost(features, target, categories, is_classification, seed):
    from catboost import CatBoostClassifier, CatBoostRegressor

    estimator = CatBoostClassifier if is_classification else CatBoostRegressor
    model = estimator(random_seed=seed, verbose=0, allow_writing_files=False)
    return model.fit(features, target, cat_features=categories)


def fit_realmlp(features, target, categories, is_classification, seed):
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    estimator = RealMLP_TD_Classifier if is_classification else RealMLP_TD_Regressor
    model = estimator(random_state=seed, device="cpu", verbosity=0)
    return model.fit(features, target, cat_col_names=categories)


def main(peer, train_path, test_path, target, task, seed):
    train, test = (pd.read_csv(path, na_values=[" "]) for path in (train_path, test_path))
    train_target, test_target = train.pop(target).to_numpy(), test.pop(target).to_numpy()
    categories = list(train.select_dtypes(exclude="number"))
    if peer == "realmlp":  # it rejects missing values
        medians = train.median(numeric_only=True)
        train, test = train.fillna(medians), test.fillna(medians)
    is_classification = task == "classification"

    start = time.perf_counter()
    fit = {"catboost": fit_catboost, "realmlp": fit_realmlp}[peer]
    model = fit(train, train_target, categories, is_classification, int(seed))
    scores = {"fit_seconds": time.perf_counter() - start}

    if is_classification:
        probabilities = model.predict_proba(test).astype(float)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        classes = np.asarray(model.classes_)
        scores["error"] = float(np.mean(classes[probabilities.argmax(axis=1)] != test_target))
        scores["log_loss"] = log_loss(test_target, probabilities, labels=classes)
    else:
        scores["error"] = root_mean_squared_error(test_target, model.predict(test))
    print(json.dumps(scores))


if __name__ == "__main__":
    main(*sys.argv[1:])
