"""File format versions, and migration of earlier formats to the current format.

No other module depends on a format number. Migrations use stored keys, never Python attributes.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnfs_cli.config import Config, RawConfig
from nnfs_cli.data.settings import Dataset
from nnfs_cli.data.table import Table
from nnfs_cli.preprocessing.columns.category import MAX_LEVELS, MAX_ONE_HOT, CategoryColumn
from nnfs_cli.preprocessing.columns.numeric import NumericColumnBase
from nnfs_cli.preprocessing.columns.scaling import Scaler
from nnfs_cli.preprocessing.encoder import Encoder
from nnfs_cli.utils import tensor_file

FORMAT = 3

Description = dict[str, Any]
Tensors = dict[str, np.ndarray]

# Keys that files before format 3 may lack, with the values that reproduce their predictions.
_NUMERIC_DEFAULTS = {"scaler": {"centre": 0.0, "scale": 1.0, "clips": False}, "extent": None}
_COLUMN_DEFAULTS: dict[str, Description] = {
    **dict.fromkeys(("number", "boolean", "duration", "mixed"), _NUMERIC_DEFAULTS),
    "date": _NUMERIC_DEFAULTS | {"last_year": 2068, "zones": ["+00:00"]},
    "picture": {"pixel_scale": None},
    "category": {"rare": [], "spellings": []},
}
_STYLE_DEFAULTS: Description = {
    "currency": None,
    "has_magnitudes": False,
    "omits_unit": False,
    "span": None,
    "sentinels": [],
    "is_binary": False,
}


class RunCapabilities(NamedTuple):
    """The behavior that depends on the format number of a run directory."""

    reads_raw_tables: bool  # see `ReadHints.is_raw_table`
    has_held_out_logits: bool
    has_weighted_scores: bool
    has_current_presets: bool  # if False, the preset has since changed


def get_capabilities(record: Description) -> RunCapabilities:
    """Return the capabilities of the run whose run.json content is `record`."""
    format_number = record["format"]
    return RunCapabilities(
        reads_raw_tables=record.get("raw_tables", format_number == 1),
        has_held_out_logits=format_number >= 2,
        has_weighted_scores=format_number >= 2,
        has_current_presets=format_number >= 3,
    )


def set_format_number(record: Description) -> Description:
    """Return `record` with the current format number, preserving its `reads_raw_tables` value."""
    if "format" in record and get_capabilities(record).reads_raw_tables:
        record = record | {"raw_tables": True}
    return {"format": FORMAT} | record | {"format": FORMAT}  # the first entry sets the key order


def check_record_format(record: Description, path: Path) -> None:
    tensor_file.check_format(path, record["format"], FORMAT)


def migrate_config(raw_config: RawConfig) -> RawConfig:
    """Default `training.snapshots` to 0, since runs without that key have no snapshots."""
    return raw_config.with_defaults({"training": {"snapshots": 0}})


def migrate_dataset(dataset: Dataset, record: Description) -> Dataset:
    """Return `dataset` with the parsing settings of the format in `record`, for a refit."""
    if record["format"] > 1:
        return dataset
    # Format 1 ignored text columns, and merged neither spellings nor sentinel values.
    columns = {
        name: "id" if column_type == "text" else column_type
        for name, column_type in dataset.columns.items()
    }
    return replace(dataset, columns=columns, exact=list(columns), keep_outliers=True)


def migrate_refitted_encoder(
    encoder: Encoder, table: Table, train: np.ndarray, config: Config, record: Description
) -> Encoder:
    """Restore format 1 encoding in `encoder`: exact quartiles, and codes for repeated levels."""
    if record["format"] > 1:
        return encoder
    dataset, columns = migrate_dataset(config.dataset, record), {c.name: c for c in encoder.columns}
    for name in table.frame.columns:
        column = columns.get(name)
        if dataset.columns.get(name) == "category":
            counts = dataset.get_cells(table, name, train).count_labels()[3]
            min_count = 1 if len(counts) <= MAX_ONE_HOT or max(counts.values()) == 1 else 2
            by_count = sorted(counts, key=lambda level: (-counts[level], level))[:MAX_LEVELS]
            levels = sorted(level for level in by_count if counts[level] >= min_count)
            columns[name] = CategoryColumn(name=name, levels=levels)
        elif isinstance(column, NumericColumnBase) and column.scaler.is_clipping:
            values = column.parse_cells(table, name, encoder.missing)[train]
            low, median, high = np.nanquantile(values, [0.25, 0.5, 0.75]).tolist()
            scale = high - low or float(np.nanmax(values) - np.nanmin(values)) / 2 or 1.0
            column.scaler, column.fill_value = Scaler(median, scale, is_clipping=True), median
    ordered = [columns[name] for name in table.frame.columns if name in columns]
    return replace(encoder, columns=ordered)


def follows_disclosure_rule(path: Path) -> bool:
    return tensor_file.read_tensors(path, max_format=FORMAT)[2] >= 3


def pack_file(description: Description, tensors: Tensors) -> bytes:
    return tensor_file.serialize_tensors(description, tensors, FORMAT)


def read_file(path: Path) -> tuple[Description, Tensors]:
    """Read any safetensors file of a run, converted to the current format."""
    description, tensors, format_number = tensor_file.read_tensors(path, max_format=FORMAT)
    is_model, is_checkpoint = "members" in description, "config" in description
    if is_model and format_number < 2:
        _migrate_model_to_2(description)
    if is_model and format_number < 3:
        _migrate_model_to_3(description, tensors)
    if is_checkpoint and format_number < 3:
        # Format 1 stored no encoder, and each member stopped early independently.
        encoder = description.get("encoder")
        description["encoder"] = encoder and migrate_encoder(encoder)
        description["cross_stopping"] = format_number >= 2
    return description, tensors


def migrate_encoder(encoder: Description) -> Description:
    """Add the keys that an encoder stored before format 3 may lack."""
    columns = [
        {"gap_share": 0.0} | _COLUMN_DEFAULTS.get(column["kind"], {}) | column
        for column in encoder["columns"]
    ]
    for column in columns:
        if "style" in column:
            column["style"] = _migrate_style(column["style"])
    task = {"class_weights": None, "threshold": None} | encoder["task"]
    if "styles" in task:
        styles = list(map(_migrate_style, task["styles"]))
        task = {"never_negative": []} | task | {"styles": styles}
    input_type = "image" if columns[0]["kind"] == "picture" else "table"
    return {"captions": [], "input_type": input_type} | encoder | {"columns": columns, "task": task}


def _migrate_style(style: Description) -> Description:
    """Add the missing keys of a NumberStyle, and drop the obsolete `is_firm`."""
    return _STYLE_DEFAULTS | {key: value for key, value in style.items() if key != "is_firm"}


def _migrate_model_to_2(description: Description) -> None:
    encoder, member_count = description["encoder"], len(description["members"])
    target = encoder.pop("target")
    renamed = {"name": target["task"], "columns": target["names"], "spellings": target["answers"]}
    encoder["task"] = target | renamed | {"spread": description["target_spread"]}
    description.update(
        member_weights=[1.0] * member_count,
        temperatures=[description["temperature"]] * member_count,
        kinds=["main"] * member_count,
        stand_ins=[False] * member_count,
        clock=None,
    )


def _migrate_model_to_3(description: Description, tensors: Tensors) -> None:
    description["encoder"] = migrate_encoder(description["encoder"])
    description["reading"] = {"size": None, "channels": None} | description["reading"]
    description.setdefault("fingerprint", None)
    names = [f"{index}.calibration" for index in range(len(description["members"]))]
    if "margins.ranks" in tensors:
        names += ["margins.growth", "margins.near_zero", "margins.exponent"]
    for name in names:
        tensors.setdefault(name, np.zeros(1))
