"""Decide whether a run can be animated, and how many weight snapshots it stores."""

import numpy as np

from nnfs_cli.config import Config, Key
from nnfs_cli.nn.layers.stack import summarize_layers
from nnfs_cli.preprocessing.columns import NumberColumn
from nnfs_cli.preprocessing.encoder import Encoder

DEFAULT_COUNT = 40
MAX_AUTO_BYTES, MAX_BYTES = 8 * 10**6, 64 * 10**6  # every checkpoint also stores the snapshots


def find_animation_problem(config: Config, encoder: Encoder) -> str | None:
    """Return the unmet animation requirement and its fix, or None if all are met."""
    task, columns = encoder.task, encoder.columns
    if not task.class_count and (task.link.outputs_probabilities or len(task.output_names) > 1):
        return "requires a single class or numeric target. Set dataset.target to one column"
    if config.dataset.exposure:
        return "requires a model without an exposure. Remove dataset.exposure"
    if others := [column.name for column in columns if not isinstance(column, NumberColumn)]:
        return f"requires numeric inputs, but {others[0]!r} is not numeric. Add it to dataset.drop"
    if len(columns) > (2 if task.class_count else 1):
        return (
            f"requires one input column, or two for classes, but there are {len(columns)}. "
            "Add the other columns to dataset.drop"
        )
    if config.ensemble:
        return "requires a single network, but this is an ensemble. Set ensemble=null"
    return None


def resolve_snapshot_count(config: Config, encoder: Encoder) -> int:
    """Return `training.snapshots`. "auto" is DEFAULT_COUNT for a small, animatable model."""
    if config.training.snapshots != "auto":
        return config.training.snapshots
    if find_animation_problem(config, encoder):
        return 0
    size = DEFAULT_COUNT * _compute_snapshot_bytes(config, encoder)
    return DEFAULT_COUNT if size <= MAX_AUTO_BYTES else 0


def check_snapshots(config: Config, encoder: Encoder) -> dict[Key, str]:
    key, count = ("training", "snapshots"), config.training.snapshots
    if count == "auto" or not count:
        return {}
    if problem := find_animation_problem(config, encoder):
        return {key: f"enables animation, which {problem}, or set training.snapshots=0."}
    snapshot_bytes = _compute_snapshot_bytes(config, encoder)
    if (size := min(count, config.training.epochs + 1) * snapshot_bytes) > MAX_BYTES:
        return {
            key: f"is {count}, which requires {size / 1e6:,.0f} MB, but the limit is "
            f"{MAX_BYTES / 1e6:.0f} MB. Set it to {MAX_BYTES // snapshot_bytes}, "
            "or use fewer units."
        }
    return {}


def _compute_snapshot_bytes(config: Config, encoder: Encoder) -> int:
    summaries = summarize_layers(config.layers or [], encoder.shape)
    parameters = sum(layer.parameters for layer in summaries)
    return parameters * np.dtype(config.training.precision).itemsize
