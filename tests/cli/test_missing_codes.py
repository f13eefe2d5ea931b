"""Recurring extreme numbers are kept unless they cannot be real."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from nnfs_cli.config import load_raw_config
from nnfs_cli.pipeline.plan import make_plan
from nnfs_cli.preprocessing.columns.sentinels import find_sentinels


def write_prices(top_price, top_count):
    random = np.random.default_rng(0)
    prices = random.choice([9.99, 19.99, 29.99], 1000)
    prices[:top_count] = top_price
    pl.DataFrame({"usage": random.normal(size=1000), "price": prices}).write_csv("prices.csv")


@pytest.mark.parametrize(("top_price", "top_count"), [(99.99, 300), (999, 4), (9999, 50)])
@pytest.mark.parametrize("target", ["price", "usage"])
def test_init_keeps_a_top_price_and_suggests_missing(top_price, top_count, target, nnet):
    write_prices(top_price, top_count)
    messages = " ".join(nnet("init", "prices.csv", "--target", target).stderr.split())
    assert f"set dataset.missing to [{top_price}]" in messages
    data = make_plan(load_raw_config(Path("prices.yaml"))).data
    assert sum(map(len, data.splits.values())) == 1000 and not len(data.outlier_rows)
    assert not data.encoder.columns[0].has_missing_flag


def test_init_suggestion_takes_effect_once_uncommented(nnet):
    write_prices(999, 50)
    nnet("init", "prices.csv", "--target", "usage")
    config = Path("prices.yaml")
    config.write_text(config.read_text().replace("# missing: [999]", "missing: [999]"))
    assert make_plan(load_raw_config(config)).data.encoder.columns[0].has_missing_flag


def test_find_sentinels_keeps_refund_of_recurring_price():
    assert find_sentinels(np.repeat([9.0, 29, 99, -99], 10)) == []
    assert find_sentinels(np.repeat([9.0, 29, 98, -99], 10)) == [-99]


@pytest.mark.parametrize("target", ["price", "usage"])
def test_init_suggests_nothing_for_a_sentinel(target, nnet):
    write_prices(-9999, 50)
    messages = nnet("init", "prices.csv", "--target", target).stderr
    assert "-9999" in messages and "dataset.missing" not in messages
    assert "missing" not in Path("prices.yaml").read_text()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([250_000, 400_000, *[-9999] * 3], [-9999]),
        ([-40, 30, *[-9999, 9999] * 3], [-9999]),
        ([1, 2, *[-9999] * 2], []),
        ([-400, 30, *[-999] * 3], []),
        ([9.99, 99.99, *[-99.99] * 3], []),
        ([*range(20), *[-5000] * 9], []),
    ],
)
def test_find_sentinels_returns_only_impossible_codes(values, expected):
    assert find_sentinels(np.array(values, float)) == expected
