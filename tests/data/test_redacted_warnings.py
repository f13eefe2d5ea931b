"""A warning's `redacted` text goes into reports, so it quotes no cell and no image file name."""

import numpy as np
import polars as pl
import pytest
from PIL import Image

from nnfs_cli.data.io.files import load_dataset
from nnfs_cli.data.io.images.tables import build_image_table
from nnfs_cli.data.settings import Dataset, Preprocess, Split
from nnfs_cli.data.table import Table
from nnfs_cli.pipeline.preparation import prepare_dataset
from nnfs_cli.pipeline.row_filtering import find_labeled_rows
from nnfs_cli.utils.errors import NnetWarning


def prepare_column(cells, **settings):
    targets = np.random.default_rng(0).normal(size=len(cells))
    table = Table(pl.DataFrame({"value": cells, "y": targets}))
    return prepare_dataset(table, Dataset(target="y", **settings), Split(train=1), Preprocess(), 0)


@pytest.mark.parametrize(
    ("code", "cells", "secret", "settings"),
    [
        (
            "invalid_boolean",
            ["yes", "no"] * 30 + ["ask Zelda"],
            "Zelda",
            {"columns": {"value": "boolean"}},
        ),
        ("non_numeric_cells", [*"123456" * 8, *(f"Zelda{c}" for c in "abcdefghijkl")], "Zelda", {}),
        ("decimal_mark", ["77,31", *(f"1,{200 + 7 * n}" for n in range(60))], "77,31", {}),
        (
            "ambiguous_comma",
            [f"7,{731 + 3 * n} {('reviews', 'ratings in all')[n % 2]}" for n in range(60)],
            "7,731",
            {"columns": {"value": "mixed"}},
        ),
    ],
)
def test_column_warning_redacts_cell(code, cells, secret, settings):
    with pytest.warns(NnetWarning) as caught:
        prepare_column(cells, **settings)
    warning = next(record.message for record in caught if record.message.code == code)
    assert secret in str(warning)
    assert secret not in warning.redacted and "'value'" in warning.redacted


def test_skipped_image_warning_redacts_file_name_and_directory(tmp_path):
    for name in ("cat/1.png", "dog/1.png", "cat/zelda.bmp", "zelda.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (8, 8)).save(tmp_path / name)
    with pytest.warns(NnetWarning, match="zelda") as caught:
        load_dataset(Dataset(path=tmp_path), Split(), 0)
    assert [record.message.redacted for record in caught] == [
        "Skipped 1 image, as only PNG and JPEG are read.",
        "Skipped 1 image outside the class directories.",
    ]


def test_missing_target_warning_redacts_image_file_name():
    files = pl.Series([f"zelda{index}.png" for index in range(30)])
    table = build_image_table("images", np.zeros((30, 4, 4, 1), np.uint8), files)
    targets = np.where(np.arange(30) == 4, np.nan, 1.0)[:, None]
    with pytest.warns(NnetWarning, match="zelda4") as caught:
        find_labeled_rows(table, targets)
    assert caught[0].message.redacted == "Excluded 1 row with no target, from image 5 on."
