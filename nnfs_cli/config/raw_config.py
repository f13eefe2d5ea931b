"""The unvalidated config, before data-dependent defaults are applied."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any

from nnfs_cli.config.sections import Config
from nnfs_cli.model_selection.search_space import Range
from nnfs_cli.utils.components import ComponentRegistry, SettingsError, find_class_at_key
from nnfs_cli.utils.errors import InputError
from nnfs_cli.utils.validation_errors import (
    Key,
    describe_errors,
    describe_unknown_setting,
    format_key,
    format_key_error,
)

COMPONENT_KEYS = ("loss", "optimizer", "schedule")
DISABLED_BY_NULL = ("schedule", "ensemble")  # for any other top-level key, null means absent
SWEEP_KEY_PREFIX = "sweep.parameters."  # the remainder is one key, dots included


@dataclass(frozen=True)
class RawConfig:
    """The explicit settings as lists and mappings, with each key's location for messages."""

    data: dict[str, Any]
    name: str = "config"
    source_locations: dict[Key, str] = field(default_factory=dict)

    def with_value(self, name: str, value: Any, location: str = "override") -> "RawConfig":
        """Return a copy with the dotted key `name` set to `value`, creating missing sections."""
        data = copy.deepcopy(self.data)
        *parents, last = name.split(".", 2 if name.startswith(SWEEP_KEY_PREFIX) else -1)
        section: Any = data
        key: Key = ()
        for part in parents:
            subscript = _resolve_key_part(section, part, key, location)
            key = (*key, subscript)
            section[subscript] = _expand_section(section[subscript])
            section = section[subscript]
        subscript = _resolve_key_part(section, last, key, location)
        key = (*key, subscript)
        section[subscript] = value

        retained = {k: v for k, v in self.source_locations.items() if k[: len(key)] != key}
        created = {key[:depth]: location for depth in range(1, len(key) + 1)}
        return replace(self, data=data, source_locations=created | retained)

    def with_defaults(self, defaults: dict[str, Any]) -> "RawConfig":
        """Return a copy in which `defaults` supply the settings that are not explicit."""
        explicit = {
            name: value
            for name, value in self.data.items()
            if value is not None or name not in defaults or name in DISABLED_BY_NULL
        }
        return replace(self, data=_merge_settings(defaults, explicit))

    def to_partial_config(self) -> Config:
        """Validate the settings that do not depend on the dataset.

        A component with no `type` is omitted, since a default supplies the type.
        """
        complete = {
            name: value
            for name, value in self.data.items()
            if not (name in COMPONENT_KEYS and isinstance(value, dict) and "type" not in value)
        }
        return replace(self, data=complete).to_config()

    def to_config(self) -> Config:
        """Return the typed config, or raise one `InputError` that lists every error."""
        data = {
            name: value
            for name, value in self.data.items()
            if value is not None or name not in Config.__annotations__  # null means absent
        }
        if isinstance(data.get("dataset"), str):
            data["dataset"] = {"type": data["dataset"]}
        try:
            return Config(**data)
        except SettingsError as error:
            messages = describe_errors(
                error.validation_error, data, lambda key: _describe_unknown_key(key, data)
            )
            raise self.make_error(messages) from None

    def make_error(self, messages: dict[Key, str]) -> InputError:
        """Return an error with one line per entry of `messages`, in source order."""
        order = {key: index for index, key in enumerate(self.source_locations)}
        keys = sorted(messages, key=lambda key: order.get(self._find_located_key(key), -1))
        return InputError("\n".join(self._format_error(key, messages[key]) for key in keys))

    def _format_error(self, key: Key, message: str) -> str:
        location = self.source_locations.get(self._find_located_key(key), self.name)
        return f"{location}  {format_key_error(key, message)}"

    def _find_located_key(self, key: Key) -> Key:
        """Return the longest prefix of `key` that has a source location."""
        while key and key not in self.source_locations:
            key = key[:-1]
        return key


def _describe_unknown_key(key: Key, data: dict[str, Any]) -> str:
    """Describe the unknown `key`, using the YAML name of its section."""
    *section, name = key
    owner = find_class_at_key(Config, key[:-1], data)
    if issubclass(owner, ComponentRegistry):
        title = owner.name
    elif owner is Range:
        title = "a range"
    else:
        title = str(section[-1]) if section else "a config"
    return describe_unknown_setting(str(name), owner, title)


def _expand_section(value: Any) -> Any:
    """Expand a scalar `value` to `{"type": value}`, and None to an empty mapping."""
    if isinstance(value, dict | list):
        return value
    return {} if value is None else {"type": value}


def _resolve_key_part(section: dict | list, part: str, key: Key, location: str) -> Any:
    """Return the index or name in `section` for one `part` of a dotted key."""
    if isinstance(section, list):
        if part not in map(str, range(-len(section), len(section))):
            raise InputError(
                f"{location}  {format_key(key)} has no item {part!r}. "
                f"Use a zero-based index below {len(section)}."
            )
        return int(part) % len(section)
    if key in (("layers",), ("ensemble", "variants")) and not section:
        raise InputError(
            f"{location}  the config declares no {key[-1]} to override. `nnet check` "
            f"prints the preset's {key[-1]}. Copy that section into the config."
        )
    section.setdefault(part, None)
    return part


def _merge_settings(default: Any, explicit: Any) -> Any:
    """Merge `explicit` over `default`. A component with an explicit `type` inherits no settings."""
    if isinstance(explicit, dict) and isinstance(default, str):
        default = {"type": default}
    if not (isinstance(explicit, dict) and isinstance(default, dict)) or "type" in explicit:
        return explicit
    return default | {key: _merge_settings(default.get(key), explicit[key]) for key in explicit}
