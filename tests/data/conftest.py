import dataclasses
import datetime
import itertools
from pathlib import Path

import numpy as np
import pytest

from nnfs_cli.data.io import compaction
from nnfs_cli.data.io.files import load_dataset
from nnfs_cli.data.io.frames import to_table
from nnfs_cli.data.settings import Dataset, Preprocess, Split
from nnfs_cli.pipeline.preparation import prepare_dataset


@pytest.fixture
def write_file(tmp_path):
    """Write text, bytes or rows of cells to a file in a new directory, and return its path."""
    counter = itertools.count()

    def write_content(content, name="table.csv", separator=","):
        if isinstance(content, list):
            content = "".join(separator.join(map(str, row)) + "\n" for row in content)
        path = tmp_path / str(next(counter)) / name
        path.parent.mkdir()
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def houses():
    """A header and 40 rows, with a column of each type."""
    random = np.random.default_rng(0)
    rows = [
        [
            round(random.uniform(1000, 9000), 2),
            int(random.integers(1, 7)),
            ["Oslo", "New York", "São Paulo"][index % 3],
            datetime.date(2022, 1, 13) + datetime.timedelta(int(random.integers(800))),
            ["yes", "no"][int(random.integers(2))],
            ["low", "high"][index % 2],
        ]
        for index in range(40)
    ]
    return [["area", "rooms", "city", "sold", "garden", "y"], *rows]


@pytest.fixture(params=["uncompacted", "compacted"])
def prepare_data(write_file, request, monkeypatch):
    """Prepare a path, text, rows of cells or a frame. The target is y unless given.

    Each test runs twice, with and without the cell compaction that large files use.
    """
    if request.param == "compacted":
        monkeypatch.setattr(compaction, "MIN_COMPACTION_CELLS", 1)

    def prepare_source(source, split=None, preprocess=None, seed=0, options=None, **settings):
        split, dataset = split or Split(), Dataset(**{"target": "y", **settings})
        if isinstance(source, str | bytes | list):
            source = write_file(source)
        if isinstance(source, Path):
            dataset = dataclasses.replace(dataset, path=source)
            source = load_dataset(dataset, split, seed)
        table = to_table(source)
        return prepare_dataset(
            table, dataset, split, preprocess or Preprocess(), seed, **(options or {})
        )

    return prepare_source


@pytest.fixture
def assert_clean(prepare_data, houses):
    """Check that prepared data equals that of the unmodified `houses` rows."""
    clean = prepare_data(houses)  # before the test edits the rows

    def assert_arrays_equal(data):
        np.testing.assert_array_equal(data.features, clean.features)
        np.testing.assert_array_equal(data.targets, clean.targets)

    return assert_arrays_equal
