"""Typed settings classes, from which YAML keys, validation, schema and docs are derived.

The docstring under a field is its description in the config reference.
"""

import dataclasses
import functools
import re
import reprlib
import typing
from collections.abc import Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, TypeVar, dataclass_transform

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.dataclasses import dataclass
from pydantic_core import core_schema

from nnfs_cli.utils.errors import InputError, suggest_choice, warn
from nnfs_cli.utils.nnfs_book_aliases import BookAliasMixin
from nnfs_cli.utils.validation_errors import (
    Key,
    describe_errors,
    describe_excess_arguments,
    describe_unknown_setting,
    format_key_error,
)

Class = TypeVar("Class", bound=type)


def _parse_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, got the boolean {str(value).lower()}")
    if isinstance(value, str) and re.fullmatch(r"[-+]?[\d.]+[eE][-+]?\d+", value):
        return float(value)  # so that `1e3` is also a valid integer
    return value


def _check_int64_range(value: int) -> int:
    if value > 10**18:
        raise ValueError(f"must be at most 1e18, got {reprlib.repr(value)}")
    return value


_NUMBER, _INT64 = BeforeValidator(_parse_number), AfterValidator(_check_int64_range)
NonNegativeInt = Annotated[int, Field(ge=0), _NUMBER, _INT64]
Count = Annotated[int, Field(ge=1), _NUMBER, _INT64]
Real = Annotated[float, _NUMBER]
Positive = Annotated[float, Field(gt=0), _NUMBER]
NonNegative = Annotated[float, Field(ge=0), _NUMBER]
UnitInterval = Annotated[float, Field(ge=0, le=1), _NUMBER]
BelowOne = Annotated[float, Field(ge=0, lt=1), _NUMBER]

# Validators are built on first use, which keeps start-up short.
_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class SettingsError(InputError):
    """Invalid settings. `validation_error` has the details to report by config key and line."""

    validation_error: ValidationError

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError, self.args  # `validation_error` cannot be pickled by a worker


@dataclass_transform(field_specifiers=(dataclasses.field,))
def settings(cls: Class) -> Class:
    """Make `cls` a dataclass that converts and validates its fields, and rejects unknown fields."""
    declared: Any = dataclass(cls, config=_STRICT)
    validate = declared.__init__

    def initialize(self: Any, /, *values: Any, **keywords: Any) -> None:
        arguments = _bind_arguments(declared, values, keywords)
        try:
            return validate(self, **arguments)
        except ValidationError as validation_error:
            error = _make_settings_error(declared, validation_error, arguments)
        finally:
            # building the validator restores Pydantic's __init__
            if declared.__init__ is not initialize:
                declared.__init__ = initialize
        raise error  # outside `except`, or Dask would pickle the ValidationError as its context

    declared.__init__ = initialize
    return declared


def _bind_arguments(cls: Any, values: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    if len(values) > len(cls.__match_args__):
        raise InputError(describe_excess_arguments(cls, values))
    arguments = dict(zip(cls.__match_args__, values, strict=False))
    if duplicates := arguments.keys() & keywords.keys():
        subject = f"{cls.__name__}: {min(duplicates)}"
        raise InputError(f"{subject} is passed both by position and by keyword. Remove one.")
    return arguments | keywords


def _make_settings_error(
    cls: Any, validation_error: ValidationError, arguments: dict[str, Any]
) -> SettingsError:
    def describe_unknown_key(key: Key) -> str:
        owner = find_class_at_key(cls, key[:-1], arguments)
        return describe_unknown_setting(str(key[-1]), owner, owner.__name__)

    messages = describe_errors(validation_error, arguments, describe_unknown_key)
    lines = [format_key_error((cls.__name__, *key), text) for key, text in messages.items()]
    error = SettingsError("\n".join(lines))
    error.validation_error = validation_error
    return error


@dataclass_transform(field_specifiers=(dataclasses.field,))
def component(cls: Class) -> Class:
    """Apply `settings` to `cls`, and register it in its `ComponentRegistry` for use in configs."""
    declared: Any = settings(cls)
    if "name" not in vars(cls):
        declared.name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()
    existing = declared.find_member(declared.name)
    if existing and is_built_in(existing) and existing.__module__ != cls.__module__:
        declared.name = f"custom_{existing.name}"
        message = f"{existing.name} is built in, so {cls.__name__} is renamed to {declared.name}."
        warn("component_renamed", message)
    declared.members[declared.name] = declared
    return declared


@dataclass_transform(field_specifiers=(dataclasses.field,))
def kernel_component(cls: Class) -> Class:
    """Declare `cls` as a `component` that computes only in kernels, and so can be recorded."""
    declared: Any = component(cls)
    declared.recordable = True
    return declared


def is_recordable(*parts: Any) -> bool:
    """Return True if the class of each of `parts` is decorated with `kernel_component`.

    The decorator is not inherited, since a tape cannot record a subclass's NumPy code.
    """
    return all(vars(type(part)).get("recordable", False) for part in parts)


def is_built_in(member: type) -> bool:
    return member.__module__.startswith("nnfs_cli.")


def get_setting_names(value: Any) -> list[str]:
    return [f.name for f in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []


def validate_attribute(owner: Any, name: str, value: Any) -> Any:
    """Return `value` validated for the field `name`. Built-in classes reject unknown names."""
    cls: Any = type(owner)
    if name in get_setting_names(owner):
        return getattr(_make_setting_validator(cls, name)(**{name: value}), name)
    if is_built_in(cls) and not name.startswith("_"):
        message = describe_unknown_setting(name, cls, cls.__name__)
        raise InputError(f"{cls.__name__}.{name} {message}")
    return value


@functools.cache
def _make_setting_validator(cls: Any, name: str) -> Any:
    """Return a settings class that validates only the field `name`, as `cls.__init__` does."""
    field = getattr(cls, "__pydantic_fields__", {}).get(name)
    annotation = field.rebuild_annotation() if field else Any
    return settings(type(cls.__name__, (), {"__annotations__": {name: annotation}}))


class ComponentRegistry(BookAliasMixin):
    """Base of a component type, such as layers or losses. Each direct subclass is a registry."""

    name: ClassVar[str]
    members: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        if ComponentRegistry in cls.__bases__:
            cls.members = {}

    if not TYPE_CHECKING:  # a type checker would otherwise accept any attribute

        def __setattr__(self, name, value):
            super().__setattr__(name, validate_attribute(self, name, value))

    @classmethod
    def find_member(cls, name: str) -> Any:
        """Return the member called `name`, ignoring case and separators, or None."""
        by_normalized_name = {key.replace("_", ""): member for key, member in cls.members.items()}
        return by_normalized_name.get(re.sub(r"[-_ ]", "", name.lower()))

    @classmethod
    def get_member(cls, name: str) -> type[Self]:
        if (member := cls.find_member(name)) and issubclass(member, cls):
            return member
        choices = [key for key, member in cls.members.items() if issubclass(member, cls)]
        raise InputError(
            f"{name!r} is not a known {cls.__name__.lower()}. {suggest_choice(name, choices)} "
            "To use a custom component, pass --code FILE.py."
        )

    @classmethod
    def from_dict(cls, value: Any) -> Self:
        """Build a component from `value`: a name, or a mapping with `type`."""
        if isinstance(value, cls):
            return value
        if isinstance(value, type) and issubclass(value, cls):
            raise InputError(f"{value.__name__} is a class. Instantiate it: {value.__name__}(...).")
        if isinstance(value, ComponentRegistry):
            raise InputError(f"{type(value).__name__} is not a valid {cls.__name__.lower()}.")
        fields = dict(value) if isinstance(value, Mapping) else {"type": value}
        name = fields.pop("type", None)
        if not isinstance(name, str):
            raise ValueError(
                "must be a component name, or a mapping with a `type` key, got "
                f"{reprlib.repr(value)}"
            )
        return cls.get_member(name)(**fields)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        if dataclasses.is_dataclass(cls):
            return handler(source)
        return core_schema.no_info_plain_validator_function(cls._validate_field)

    @classmethod
    def _validate_field(cls, value: Any) -> Self:
        try:
            return cls.from_dict(value)
        except SettingsError as error:
            raise error.validation_error from None  # so that Pydantic prefixes each key


def find_settings_class(annotation: Any) -> Any:
    """Return the settings class or registry nested in `annotation`, or None."""
    if isinstance(annotation, type) and (
        dataclasses.is_dataclass(annotation) or issubclass(annotation, ComponentRegistry)
    ):
        return annotation
    return next(filter(None, map(find_settings_class, typing.get_args(annotation))), None)


def find_class_at_key(owner: Any, key: Key, data: Any) -> Any:
    """Return the settings class for the mapping at `key` in `data`, whose root class is `owner`."""
    for part in key:
        data = data[part]
        if isinstance(part, str):  # a field, or else a key within one
            owner = find_settings_class(typing.get_type_hints(owner).get(part)) or owner
        if issubclass(owner, ComponentRegistry) and isinstance(data, dict):
            owner = owner.get_member(data["type"])
    return owner


def check_component_declared(value: Any) -> None:
    """Reject a subclass without @component, which would be saved and loaded as its parent."""
    if isinstance(value, ComponentRegistry) and type(value) not in value.members.values():
        name = type(value).__name__
        raise InputError(f"{name} cannot be saved until it is declared with @component.")
    for item in value if isinstance(value, list) else get_field_values(value):
        check_component_declared(item)


def to_dict(value: Any) -> Any:
    """Convert `value` to JSON-compatible lists, mappings and scalars, including defaults."""
    if dataclasses.is_dataclass(value):
        data = {name: to_dict(getattr(value, name)) for name in get_setting_names(value)}
        if isinstance(value, ComponentRegistry):
            return {"type": value.name, **data} if data else value.name
        return data
    if isinstance(value, Mapping):
        return {key: to_dict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_dict(item) for item in value]
    return str(value) if isinstance(value, PurePath) else value


def get_field_values(owner: Any, without: str = "") -> list[Any]:
    """Return the field values of `owner` in declaration order, except the field `without`."""
    return [getattr(owner, name) for name in get_setting_names(owner) if name != without]
