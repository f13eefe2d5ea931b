"""The table as it is pickled for a cluster's workers."""

import pickle
import pickletools

import polars as pl
import pytest

from nnfs_cli.commands.jobs import DataSource
from nnfs_cli.config import load_raw_config
from nnfs_cli.data.parsing.normalization import COMPACT_TEXT
from nnfs_cli.data.settings import Dataset
from nnfs_cli.data.table import Table

pytestmark = pytest.mark.filterwarnings("ignore::nnfs_cli.utils.errors.NnetWarning")


@pytest.fixture
def pickle_source(tmp_path):
    """Return the pickled DataSource, after checking that it yields the same arrays unpickled."""

    def pickle_source(frame, config):
        frame.write_csv(tmp_path / "table.csv")
        (tmp_path / "config.yaml").write_text(config)
        raw_config = load_raw_config(tmp_path / "config.yaml")
        source = DataSource.from_config(raw_config.to_partial_config())
        content = pickle.dumps(source)
        local, remote = (
            source.make_plan(raw_config).data,
            pickle.loads(content).make_plan(raw_config).data,
        )
        assert remote.fingerprint == local.fingerprint
        assert remote.features.tolist() == local.features.tolist()
        assert remote.targets.tolist() == local.targets.tolist()
        assert remote.splits["test"].tolist() == local.splits["test"].tolist()
        return content

    return pickle_source


@pytest.mark.parametrize("split", ["", "split: {test_path: table.csv}"])
def test_payload_omits_dropped_cells_and_paths(pickle_source, houses, split):
    frame = houses.with_columns(owner="Confidential person " + pl.col("id"))
    content = pickle_source(
        frame, f"dataset: {{path: table.csv, target: price, drop: Owner}}\n{split}"
    )
    assert b"Town A" in content and b"Confidential" not in content
    assert not any(
        str(argument).startswith("pathlib") for _, argument, _ in pickletools.genops(content)
    )


def test_payload_keeps_dropped_weight_and_group_columns(pickle_source, houses):
    dataset = "dataset: {path: table.csv, target: price, weight: area, drop: [town, area]}\n"
    pickle_source(houses, dataset + "split: {kind: group, column: town}")


def test_worker_result_does_not_depend_on_a_dropped_column(pickle_source):
    rows = range(60)
    columns = {
        "dropped": ["NA" if row % 9 == 0 else f"{row},5" for row in rows],
        "x": [f"{row + 1}.{row * 7 + 101}" for row in rows],
        "y": [("red", "green", "NA")[row % 3] for row in rows],
    }
    pickle_source(pl.DataFrame(columns), "dataset: {path: table.csv, target: y, drop: dropped}")


def test_worker_result_ignores_missing_values_in_zero_weight_rows(pickle_source):
    rows = range(60)
    columns = {
        "w": [min(row % 9, 1) for row in rows],
        "x": ["NA" if row % 9 == 0 else f"{row}.5" for row in rows],
        "y": [("red", "green", "NA")[row % 3] for row in rows],
    }
    pickle_source(pl.DataFrame(columns), "dataset: {path: table.csv, target: y, weight: w}")


def test_payload_omits_dropped_cells_of_compacted_table(houses):
    frame = houses.with_columns(owner="Confidential " + pl.col("town"))
    table = Table(frame.cast({"owner": COMPACT_TEXT, "town": COMPACT_TEXT}), "houses")
    content = pickle.dumps(
        DataSource(table, Dataset(path="a.csv", target="price", drop=["owner"]), None)
    )
    assert b"Town A" in content and b"Confidential" not in content
