"""Remove absolute paths and quoted cells from the text that a report copies from a run."""

import re
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

import yaml

from nnfs_cli.config import Config
from nnfs_cli.config.loading import PATH_KEYS, YAML_LINE_WIDTH
from nnfs_cli.utils.components import to_dict

_CELL_EXAMPLE = re.compile(r""", as in (?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")


def dump_redacted_config(config: Config) -> str:
    """Return `config` as YAML, with a base name in place of each path."""
    sections = to_dict(config)
    for section_name, key in PATH_KEYS:
        if path := sections[section_name][key]:
            sections[section_name][key] = _get_base_name(path)
    # In the data sections, other strings are column names and labels, which may start with "/".
    for name in sections.keys() - {section_name for section_name, _ in PATH_KEYS}:
        sections[name] = _redact_absolute_paths(sections[name])
    return yaml.safe_dump(
        sections,
        sort_keys=False,
        default_flow_style=None,
        allow_unicode=True,
        width=YAML_LINE_WIDTH,
    )


def redact_column_summary(summary: str) -> str:
    """Remove the example cell value from `summary`, the description of a mixed-type column."""
    return _CELL_EXAMPLE.sub("", summary)


def _redact_absolute_paths(value: Any) -> Any:
    """Replace absolute paths in `value`, such as a custom component's, with base names."""
    if isinstance(value, dict):
        return {key: _redact_absolute_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact_absolute_paths(item) for item in value]
    is_absolute = isinstance(value, str) and (
        PurePosixPath(value).is_absolute() or PureWindowsPath(value).is_absolute()
    )
    return _get_base_name(value) if is_absolute else value


def _get_base_name(path: str) -> str:
    return PureWindowsPath(path).name or "."  # splits at both / and \
