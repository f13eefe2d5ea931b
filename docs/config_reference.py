"""The config reference, from the schema: `python docs/config_reference.py > docs/config.md`."""

import tempfile
from pathlib import Path
from typing import Any

import yaml

from nnfs_cli.config.loading import MAX_CONFIG_BYTES, dump_config, load_raw_config
from nnfs_cli.config.schema import Schema, build_config_schema
from nnfs_cli.config.yaml_reader import MAX_DEPTH, MAX_VALUES
from nnfs_cli.pipeline.plan import make_plan
from nnfs_cli.pipeline.presets import PRESETS

INTRODUCTION = f"""\
# Config reference

<!-- Generated from the declarations: python docs/config_reference.py > docs/config.md -->

A config is a YAML file. Only `dataset` is required.

```yaml
dataset: {{path: houses.csv, target: price}}
```

- A component is a bare name (`relu`) or a mapping with `type`. Letter case does not matter in
  its name. Input widths are inferred.
- With no `layers`, the [preset's defaults](#preset-defaults) replace those of the Default
  columns. A component given without `type`, such as `optimizer: {{learning_rate: 0.001}}`,
  changes those settings of the default.
- Overrides are dotted: `nnet train iris.yaml optimizer.learning_rate=0.01 layers.0.units=32`.
  They also apply to bare names and absent sections, and take lists: `'dataset.drop=[id]'`.
- Paths in a config are relative to the config file. Paths in overrides are relative to the
  current directory.
- The key decides how its value is read: `1e-3` is a number, and a column called `no` or `010`
  keeps its name. `null`, `~` and an empty value mean absent.
- Unknown and duplicate keys are rejected, each with its line. So is a file over
  {MAX_CONFIG_BYTES:,} bytes, {MAX_VALUES:,} values or {MAX_DEPTH} levels.
- For completion in an editor, run `nnet schema > nnet.schema.json` and start the config with
  `# yaml-language-server: $schema=nnet.schema.json`.
"""

PRESET_INTRODUCTION = """\
## Preset defaults

With no `layers`, the `preset` supplies the settings below. Layers, epochs, folds and batch size
[depend on the data](accuracy.md#presets), so these are the resolved values for two built-in data
sets. `nnet check CONFIG` prints them for your data, with every layer's settings.
"""
EXAMPLE_DATASETS = {"Table": "diabetes", "Image": "{type: digits, channels: 1}"}
PRESET_SECTIONS = ("preprocess", "layers", "loss", "optimizer", "schedule", "training", "ensemble")

_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def reference() -> str:
    schema = build_config_schema()
    definitions = schema["$defs"]
    parts = [INTRODUCTION, "## Top level\n", _keys_table(schema)]
    parts.append(PRESET_INTRODUCTION)
    for data_type, dataset in EXAMPLE_DATASETS.items():
        parts.append(f"### {data_type} presets\n\nFor `dataset: {dataset}`:\n")
        parts.append(_format_preset_table(dataset))
    for name, definition in definitions.items():
        if "." in name:
            continue
        parts.append(f"## {name}\n")
        if "properties" in definition:
            parts += [f"{definition['description']}\n", _keys_table(definition)]
        for member in definition.get("anyOf", [])[1:]:
            component = definitions[_target(member)]
            parts.append(f"### {component['properties']['type']['const']}\n")
            parts += [f"{component['description']}\n", _keys_table(component)]
    return "\n".join(filter(None, parts))


def _format_preset_table(dataset: str) -> str:
    columns = [_resolve_preset(dataset, preset) for preset in PRESETS]
    rows = [["Key", *(f"`{preset}`" for preset in PRESETS)], ["---"] * (len(PRESETS) + 1)]
    for key in dict.fromkeys(key for column in columns for key in column):
        if key != "training.threads":  # its default depends on the machine
            rows.append([f"`{key}`", *(column.get(key, "") for column in columns)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _resolve_preset(dataset: str, preset: str) -> dict[str, str]:
    """Return the settings that `nnet check` resolves, as table cells by dotted key."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "config.yaml")
        path.write_text(f"dataset: {dataset}\npreset: {preset}\n", encoding="utf-8")
        config = yaml.safe_load(dump_config(make_plan(load_raw_config(path)).config))
    return _flatten_settings({section: config.get(section) for section in PRESET_SECTIONS})


def _flatten_settings(settings: dict[str, Any], prefix: str = "") -> dict[str, str]:
    cells = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            cells |= _flatten_settings(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            cells[prefix + key] = ", ".join(map(_format_component, value))
        elif value is not None:
            cells[prefix + key] = f"`{yaml.safe_dump(value).splitlines()[0]}`"
    return cells


def _format_component(component: str | dict[str, Any]) -> str:
    """Return the name of a layer or variant, followed by its `units` or `filters`."""
    if isinstance(component, str):
        return f"`{component}`"
    name = component.get("type") or component["name"]
    width = component.get("units") or component.get("filters")
    return f"`{name}` ({width})" if width else f"`{name}`"


def _keys_table(mapping: Schema) -> str:
    rows = [
        f"| `{name}` | {_kind(entry)} | {_default(entry)} | {_cell(entry['description'])} |\n"
        for name, entry in mapping["properties"].items()
        if "const" not in entry
    ]
    header = "| Key | Value | Default | Meaning |\n|---|---|---|---|\n"
    return header + "".join(rows) if rows else ""


def _kind(entry: Schema) -> str:
    if "$ref" in entry:
        return f"[{_target(entry)}](#{_target(entry).lower()})"
    if "anyOf" in entry:
        return " or ".join(_kind(form) for form in entry["anyOf"] if form.get("type") != "null")
    if "enum" in entry or "const" in entry:
        return ", ".join(f"`{choice}`" for choice in entry.get("enum") or [entry["const"]])
    if entry["type"] == "array":
        return f"list of {_kind(entry['items'])}" if entry["items"] else "list"
    if entry["type"] == "object":
        return f"mapping to {_kind(entry['additionalProperties'])}"
    bounds = [f"{sign} {entry[word]}" for word, sign in _BOUNDS.items() if word in entry]
    return f"{entry['type']} {', '.join(bounds)}".strip()


def _default(entry: Schema) -> str:
    if "default" not in entry:
        return "required"
    default = entry["default"]
    if isinstance(default, dict):
        default = default.get("type")  # a section's defaults stand in its own table
    return "" if default in (None, []) else f"`{yaml.safe_dump(default).splitlines()[0]}`"


def _target(link: Schema) -> str:
    return link["$ref"].rpartition("/")[2]


def _cell(text: str) -> str:
    return text.replace("|", "\\|")


if __name__ == "__main__":
    print(reference(), end="")
