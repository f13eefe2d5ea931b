"""Write a minimal config for a user's table or images."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from nnfs_cli.commands.example_configs import check_path_unused, write_new_config
from nnfs_cli.config import RawConfig, apply_overrides
from nnfs_cli.config.loading import PATH_KEYS
from nnfs_cli.data.io.files import load_dataset
from nnfs_cli.diagnostics.missing_codes import suggest_missing_codes
from nnfs_cli.diagnostics.temporal_leakage import find_predictive_date, format_time_split
from nnfs_cli.pipeline.plan import DEFAULT_PRESET, Plan, make_plan, resolve_data_settings
from nnfs_cli.utils.errors import quote_values

_MAX_COLUMNS_SHOWN = 10
_HEADER_COMMENT = """\
# With no `layers`, nnet trains its default model. `nnet check` shows its full config.
"""
_TABLE_COMMENTS = """\
  # drop: [a, b]              # columns that are unavailable at prediction time
  # columns: {zip: category}  # overrides an inferred column type
"""
_IMAGE_COMMENTS = """\
  # size: [{}, {}]  # the height and width to which images are resized
  # channels: {}  # 1 for grayscale, 3 for RGB
"""
_SPLIT_COMMENT = "# {}  # or kind: group, if rows are not independent\n"


class ConfigTemplate(NamedTuple):
    path: Path
    plan: Plan
    suggestions: list[str]  # sentences on settings that the user should review


def write_template(
    data_path: Path, targets: Sequence[str], overrides: Sequence[str], output_path: Path | None
) -> ConfigTemplate:
    """Write a config for `data_path`, after validating it by preprocessing the data."""
    stem = Path(data_path.name.removesuffix(".gz")).stem
    name = data_path.resolve().name if data_path.is_dir() else stem
    path = output_path or Path(f"{name}.yaml")
    check_path_unused(path)
    dataset = {"path": str(data_path), "target": list(targets) or None}
    raw_config = apply_overrides(RawConfig({"dataset": dataset}, str(data_path)), overrides)
    data_config = resolve_data_settings(raw_config)
    table = load_dataset(data_config.dataset, data_config.split, data_config.seed)
    plan = make_plan(raw_config, table)

    settings: dict[str, Any] = raw_config.data
    settings["dataset"] |= {"target": plan.data.dataset.target, "task": plan.data.dataset.task}
    if positive := plan.data.dataset.positive:
        settings["dataset"]["positive"] = positive
    if plan.preset:
        settings.setdefault("preset", DEFAULT_PRESET)
    for section, name in PATH_KEYS:
        if configured_path := (settings.get(section) or {}).get(name):
            settings[section][name] = _make_relative_path(path.parent, Path(configured_path))
    suggestions = []
    if (shape := plan.data.encoder.shape).is_image:
        text = _format_template(settings, _IMAGE_COMMENTS.format(*shape.dimensions))
    else:
        date_column = find_predictive_date(table, plan.data) or "date"
        comments = _TABLE_COMMENTS
        if codes := suggest_missing_codes(table, plan.data):
            setting = _format_missing_setting(plan.data.dataset.missing or [], codes)
            comments += f"  # missing: {setting}  # only if these are codes, in every column\n"
            suggestions = _describe_missing_codes(codes, setting)
        text = _format_template(settings, comments)
        text += "" if "split" in settings else _SPLIT_COMMENT.format(format_time_split(date_column))
    return ConfigTemplate(write_new_config(path, text), plan, suggestions)


def _format_missing_setting(current: list[str], codes: dict[str, list[str]]) -> str:
    """Return a YAML list of the `current` markers and `codes`, for `dataset.missing`."""
    numbers = dict.fromkeys(code for column_codes in codes.values() for code in column_codes)
    return f"[{', '.join([*map(json.dumps, current), *numbers])}]"


def _describe_missing_codes(codes: dict[str, list[str]], setting: str) -> list[str]:
    sentences = [
        f"Column {quote_values([name])} has {' and '.join(values)} in several rows, "
        "far from its other values."
        for name, values in list(codes.items())[:_MAX_COLUMNS_SHOWN]
    ]
    advice = f"These are kept. If they are missing values, set dataset.missing to {setting}."
    return [*sentences, advice]


def _make_relative_path(directory: Path, path: Path) -> str:
    """Rebase a relative `path` on `directory`. Forward slashes keep the result portable."""
    if not path.is_absolute():
        path = path.resolve()
        with suppress(ValueError):  # a path on another Windows drive stays absolute
            path = Path(os.path.relpath(path, directory.resolve()))
    return path.as_posix()


def _format_template(settings: dict[str, Any], dataset_comments: str) -> str:
    parts = [_HEADER_COMMENT]
    for key, value in settings.items():
        text = yaml.safe_dump({key: value}, sort_keys=False, allow_unicode=True)
        if key == "preset":
            text = f"{text.rstrip()}  # fast, balanced or best: more time for less error\n"
        if key == "dataset":
            text = re.sub(r"(?m)^  task: \w+$", r"\g<0>  # classification or regression", text)
        parts.append(text + dataset_comments if key == "dataset" else text)
    return "".join(parts)
