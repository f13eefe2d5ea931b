"""Bagged CatBoost on the tables and splits of suite.py, with one thread.

Five folds are averaged, each with early stopping. Each text column (`text_columns` in tables.csv)
also adds the out-of-fold output of a ridge model on TF-IDF. It prints a peers.csv.

Usage: bagged_catboost.py DIRECTORY GROUP
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_union

SETTINGS = {"learning_rate": 0.08, "iterations": 3000, "early_stopping_rounds": 60}
SETTINGS |= {"one_hot_max_size": 10, "thread_count": 1, "verbose": 0, "allow_writing_files": False}


def compute_text_scores(train, test, y):
    analyzers = [{"ngram_range": (1, 2)}]
    if train.str.len().mean() < 120:
        analyzers.append({"analyzer": "char_wb", "ngram_range": (3, 5)})
    vectorizer = make_union(
        *(TfidfVectorizer(min_df=2, sublinear_tf=True, **options) for options in analyzers)
    )
    x = vectorizer.fit_transform(train)
    return cross_val_predict(Ridge(), x, y), Ridge().fit(x, y).predict(vectorizer.transform(test))


def compute_error(entry, frame, split):
    x, is_classification = frame.drop(columns=entry.target), entry.task == "classification"
    y = (
        pd.factorize(frame[entry.target])[0]
        if is_classification
        else frame[entry.target].to_numpy()
    )
    categorical = [*x.select_dtypes(exclude="number"), *filter(None, entry.code_columns.split(";"))]
    x[categorical] = x[categorical].fillna("").astype(str)
    is_test = np.arange(len(y)) % 3 == split
    train, test, y, y_test = x[~is_test].copy(), x[is_test].copy(), y[~is_test], y[is_test]
    for name in filter(None, entry.text_columns.split(";")):
        train[f"{name} score"], test[f"{name} score"] = compute_text_scores(
            train[name], test[name], y
        )

    predictions = 0
    for train_rows, val_rows in (StratifiedKFold if is_classification else KFold)(5).split(
        train, y
    ):
        model = (CatBoostClassifier if is_classification else CatBoostRegressor)(**SETTINGS)
        validation = train.iloc[val_rows], y[val_rows]
        model.fit(train.iloc[train_rows], y[train_rows], categorical, eval_set=validation)
        predictions += (model.predict_proba if is_classification else model.predict)(test) / 5
    if entry.metric == "roc_auc":
        return 1 - roc_auc_score(y_test, predictions[:, 1])
    return (log_loss if is_classification else root_mean_squared_error)(y_test, predictions)


def main(directory, group):
    print("table,peer,error,cpu_seconds")
    for entry in pd.read_csv(Path(directory, "tables.csv"), keep_default_na=False).itertuples():
        if entry.group == group:
            frame, start = (
                pd.read_csv(Path(directory, f"{entry.table}.csv.gz")),
                time.process_time(),
            )
            error = np.mean([compute_error(entry, frame, split) for split in range(entry.splits)])
            print(f"{entry.table},catboost,{error:.6g},{time.process_time() - start:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
