"""Format Pydantic errors as messages that state the rule, the actual value and the fix."""

import dataclasses
import re
import reprlib
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from nnfs_cli.utils import nnfs_book_aliases as book
from nnfs_cli.utils.errors import suggest_choice

Key = tuple[str | int, ...]  # a path into settings, such as ("layers", 0, "units")

_EXPECTED = {
    "int_parsing": "an integer",
    "int_from_float": "an integer",
    "int_type": "an integer",
    "float_parsing": "a number",
    "float_type": "a number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "string_type": "a name",
    "path_type": "a path",
    "list_type": "a list, such as [a, b]",
    "tuple_type": "a list, such as [a, b]",
    "too_short": "a longer list",
    "dict_type": "a mapping, such as {key: value}",
    "dataclass_type": "a mapping, such as {key: value}",
}
_BOUNDS = {"le": "at most", "ge": "at least", "lt": "below", "gt": "above"}


def format_key(key: Key) -> str:
    return ".".join(map(str, key))


def format_key_error(key: Key, message: str) -> str:
    return format_key(key) + (message if message.startswith(":") else f" {message}")


def describe_errors(
    error: ValidationError, data: dict[str, Any], describe_unknown_key: Callable[[Key], str]
) -> dict[Key, str]:
    """Return a message for each invalid key in `error`, to be printed after that key."""
    by_key: dict[Key, list[ErrorDetails]] = {}
    for detail in error.errors():
        by_key.setdefault(_get_error_key(detail, data), []).append(detail)
    return {
        key: _describe_error(key, details, describe_unknown_key) for key, details in by_key.items()
    }


def _get_error_key(detail: ErrorDetails, data: Any) -> Key:
    """Return the location of `detail` in `data`, without the names of union branches."""
    key: Key = ()
    for part in detail["loc"]:
        is_index = isinstance(data, list | tuple) and part in range(len(data))
        if is_index or (isinstance(data, dict) and part in data):
            key, data = (*key, part), data[part]
    return (*key, detail["loc"][-1]) if detail["type"].startswith("missing") else key


def _describe_error(
    key: Key, details: list[ErrorDetails], describe_unknown_key: Callable[[Key], str]
) -> str:
    """Return the message for `key`. A union has one entry in `details` per branch."""
    first = details[0]
    if first["type"].startswith("missing"):
        return "is missing. Add this required setting."
    if first["type"] == "unexpected_keyword_argument":
        return describe_unknown_key(key)
    if first["type"] == "value_error":
        sentence = str(first["ctx"]["error"]).rstrip(".")
        return f": {sentence}" if sentence.endswith("?") else f": {sentence}."
    actual = "empty" if first["input"] is None else reprlib.repr(first["input"])
    expected = " or ".join(dict.fromkeys(map(_describe_expected_value, details)))
    return f"is {actual}, but must be {expected}."


def _describe_expected_value(detail: ErrorDetails) -> str:
    for name, bound in detail.get("ctx", {}).items():
        if name in _BOUNDS:
            return f"{_BOUNDS[name]} {bound:,.15g}"
    return _EXPECTED.get(detail["type"]) or re.sub(r"^\w+ should (be )?", "", detail["msg"])


def describe_unknown_setting(name: str, owner: Any, title: str) -> str:
    names = [field.name for field in dataclasses.fields(owner)]
    if fix := book.ARGUMENTS.get((getattr(owner, "name", ""), name)):
        return f"is not a setting of {title}. {fix}"
    if not names:
        return f"is not a setting of {title}, which has no settings. Remove the key."
    intended = book.SETTINGS[name] if book.SETTINGS.get(name) in names else name
    return f"is not a setting of {title}. {suggest_choice(intended, names)}"


def describe_excess_arguments(owner: Any, values: tuple[Any, ...]) -> str:
    title, positional = owner.__name__, owner.__match_args__
    call = f"{title}({', '.join(map(reprlib.repr, values))})"
    if (getattr(owner, "name", ""), "n_inputs") in book.ARGUMENTS:
        return (
            f"{call}: the input width is inferred, so pass only units by position, and any other "
            f"setting by keyword. Write {title}({reprlib.repr(values[1])})."
        )
    keywords = [f"{f.name}=" for f in dataclasses.fields(owner) if f.name not in positional]
    if not positional and not keywords:
        return f"{call}: {title} has no settings. Write {title}()."
    rule = f"only {', '.join(positional)}" if positional else "nothing"
    fix = f"Pass by keyword: {', '.join(keywords)}." if keywords else "Remove the others."
    return f"{call}: {rule} can be passed by position. {fix}"
