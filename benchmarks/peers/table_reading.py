"""Read and preprocess a CSV with pandas and scikit-learn. Run by benchmarks/tables.py.

The peer is given each column's type, and uses pandas' default reader and float32.
"""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler


def preprocess_csv(path):
    header = pd.read_csv(path, nrows=0).columns

    def select_columns(*prefixes):
        return [name for name in header if name.startswith(prefixes)]

    numeric, dates = select_columns("real", "integer", "nullable"), select_columns("date")
    types = dict.fromkeys(select_columns("few", "many"), "category") | dict.fromkeys(
        numeric, "float32"
    )
    frame = pd.read_csv(path, usecols=header.drop("id"), dtype=types, parse_dates=dates)
    for name in dates:
        frame[name] = (frame[name] - pd.Timestamp(0)).dt.days.astype("float32")
    frame[select_columns("flag")] = frame[select_columns("flag")].astype("float32")
    labels = pd.factorize(frame.pop("label"))[0]
    train, _ = train_test_split(np.arange(len(frame)), train_size=0.8, stratify=labels)

    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype=np.float32)
    ordinal = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, dtype=np.float32)
    transformer = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), numeric + dates),
        (one_hot, select_columns("few")),
        (ordinal, select_columns("many")),
        ("passthrough", select_columns("flag")),
    )
    return transformer.fit(frame.iloc[train]).transform(frame)
