"""Load config files with overrides, and dump configs that round-trip."""

import copy
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import yaml

from nnfs_cli.config.raw_config import RawConfig
from nnfs_cli.config.sections import Config
from nnfs_cli.config.yaml_reader import YamlReader
from nnfs_cli.utils.components import to_dict
from nnfs_cli.utils.errors import InputError, quote_argument

MAX_CONFIG_BYTES = 2_000_000
YAML_LINE_WIDTH = 56  # PyYAML wraps at the next comma, which keeps lines within 80 columns
PATH_KEYS = (("dataset", "path"), ("split", "validation_path"), ("split", "test_path"))


def load_raw_config(path: Path, overrides: Iterable[str] = ()) -> RawConfig:
    """Read the config at `path`, apply `KEY=VALUE` `overrides`, and report all errors together."""
    reader = YamlReader(str(path))
    data = reader.read_document(_read_bytes(path))
    if not isinstance(data, dict):
        actual = "no content" if data is None else type(data).__name__
        problem = f"is not a config: expected keys such as `dataset: iris`, got {actual}"
        raise _make_file_error(path, problem)
    _resolve_paths(data, path.parent)
    locations = {key: f"{path}:{line}" for key, line in reader.lines.items() if key}
    raw_config = RawConfig(data, str(path), locations)
    return apply_overrides(raw_config, overrides, reader.duplicate_key_errors)


def apply_overrides(
    raw_config: RawConfig, overrides: Iterable[str], previous_errors: Iterable[str] = ()
) -> RawConfig:
    """Apply `overrides` to `raw_config` and validate it. Errors include `previous_errors`."""
    errors = list(previous_errors)
    for override in overrides:
        try:
            raw_config = _apply_override(raw_config, override)
        except InputError as error:
            errors.append(str(error))
    try:
        raw_config.to_partial_config()
    except InputError as error:
        errors.append(str(error))
    if errors:
        raise InputError("\n".join(errors))
    return raw_config


def dump_config(config: Config) -> str:
    """Return `config` as YAML, with all defaults and absolute paths."""
    data = to_dict(config)
    _resolve_paths(data, Path.cwd())
    return yaml.safe_dump(
        data, sort_keys=False, default_flow_style=None, allow_unicode=True, width=YAML_LINE_WIDTH
    )


def dump_raw_config(raw_config: RawConfig) -> str:
    """Return the explicit settings of `raw_config` as YAML, with absolute paths."""
    data = copy.deepcopy(raw_config.data)
    _resolve_paths(data, Path.cwd())
    return _dump_unquoted_yaml(data, default_flow_style=None)


def format_value(value: Any) -> str:
    """Format `value` in the syntax of an override."""
    if isinstance(value, dict | list):
        return _dump_unquoted_yaml(value, default_flow_style=True, width=math.inf).strip()
    return "null" if value is None else str(value)


def remove_paths(data: dict) -> dict:
    """Return a copy of `data` without dataset paths, since a fingerprint identifies the dataset."""
    data = copy.deepcopy(data)
    for section, name in PATH_KEYS:
        if isinstance(data.get(section), dict):
            data[section].pop(name, None)
    return data


class _UnquotedDumper(yaml.SafeDumper):
    """A dumper without quotes or tags: `YamlReader` reads every non-null scalar as a string."""

    yaml_implicit_resolvers: ClassVar[dict] = {}  # type: ignore[misc]


_UnquotedDumper.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("^(~|null|)$"), None)
for _scalar_type in (bool, int, float):
    _UnquotedDumper.add_representer(
        _scalar_type, lambda dumper, value: dumper.represent_str(str(value).lower())
    )


def _dump_unquoted_yaml(data: Any, **style: Any) -> str:
    return yaml.dump(data, Dumper=_UnquotedDumper, sort_keys=False, allow_unicode=True, **style)


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"{path}  cannot be read: {error.strerror}. `nnet init iris` writes an example config."
        ) from None
    if len(content) > MAX_CONFIG_BYTES:
        raise _make_file_error(
            path, f"exceeds the limit of {MAX_CONFIG_BYTES:,} bytes for a config"
        )
    return content


def _make_file_error(path: Path, message: str) -> InputError:
    command = f"nnet init {quote_argument(path)} --target COLUMN"
    return InputError(f"{path}  {message}. If it is a table, `{command}` writes a config for it.")


def _resolve_paths(data: dict, base_directory: Path) -> None:
    for section_name, name in PATH_KEYS:
        section = data.get(section_name)
        if isinstance(section, dict) and isinstance(section.get(name), str):
            section[name] = str(base_directory / os.path.expanduser(section[name]))


def _apply_override(raw_config: RawConfig, override: str) -> RawConfig:
    name, equals, text = override.partition("=")
    location = f"override {override}"
    if not (name and equals):
        raise InputError(f"{location}  must be KEY=VALUE, such as optimizer.learning_rate=0.01.")
    if not text.startswith(("[", "{", "'", '"')) and text not in ("", "~", "null"):
        return raw_config.with_value(name, text, location)  # verbatim, even `,` or `a #1: b.csv`
    reader = YamlReader(location)
    value = reader.read_document(text)
    if reader.duplicate_key_errors:
        raise InputError("\n".join(reader.duplicate_key_errors))
    return raw_config.with_value(name, value, location)
