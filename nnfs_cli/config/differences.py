"""Differences between configs, and abbreviations of dotted keys."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from nnfs_cli.config.sections import Config, Variant, get_default
from nnfs_cli.utils.components import ComponentRegistry, get_setting_names, to_dict
from nnfs_cli.utils.validation_errors import Key, format_key

IGNORED_KEYS = {
    # the same data may be at another path
    *("dataset.path", "split.validation_path", "split.test_path"),
    *("training.print_every", "training.snapshots", "sweep"),
}


def find_differences(configs: list[Config]) -> dict[str, list[Any]]:
    """Map each dotted key on which `configs` differ to its value in each config."""
    differences = _iterate_differences((), configs)
    return {format_key(key): _omit_defaults(values) for key, values in differences}


def _iterate_differences(key: Key, values: list[Any]) -> Iterator[tuple[Key, list[Any]]]:
    """Yield (key, values) for each setting under `key` that differs among `values`. Sections of
    different types or lengths are yielded whole."""
    first = values[0]
    if format_key(key) in IGNORED_KEYS or all(to_dict(v) == to_dict(first) for v in values):
        return
    same_type = all(type(value) is type(first) for value in values)
    if same_type and dataclasses.is_dataclass(first):
        for name in get_setting_names(first):
            yield from _iterate_differences((*key, name), [getattr(v, name) for v in values])
    elif same_type and isinstance(first, dict):
        for name in dict.fromkeys(name for value in values for name in value):
            yield from _iterate_differences((*key, name), [value.get(name) for value in values])
    elif same_type and key[-1] in ("layers", "variants") and len(set(map(len, values))) == 1:
        for index, layers in enumerate(zip(*values, strict=True)):
            yield from _iterate_differences((*key, index), list(layers))
    else:
        yield key, values


def _omit_defaults(value: Any) -> Any:
    """Convert `value` like `to_dict`, omitting settings that equal their default."""
    if isinstance(value, list):
        return list(map(_omit_defaults, value))
    if isinstance(value, Variant) and value.name:
        return value.name
    if not dataclasses.is_dataclass(value):
        return to_dict(value)
    non_default = {
        field.name: _omit_defaults(getattr(value, field.name))
        for field in dataclasses.fields(value)
        if getattr(value, field.name) != get_default(field)
    }
    if isinstance(value, ComponentRegistry):
        return {"type": value.name, **non_default} if non_default else value.name
    return non_default or to_dict(value)


def abbreviate_keys(keys: Iterable[str]) -> dict[str, str]:
    """Map each of `keys` to its last component, such as `learning_rate`, if unambiguous."""
    suffix_by_key = {key: key.rpartition(".")[2] for key in keys}
    suffixes = list(suffix_by_key.values())

    def is_unambiguous(suffix: str) -> bool:
        return suffixes.count(suffix) == 1 and suffix != "type" and not suffix.isdecimal()

    return {
        key: suffix if key.count(".") == 1 and is_unambiguous(suffix) else key
        for key, suffix in suffix_by_key.items()
    }
