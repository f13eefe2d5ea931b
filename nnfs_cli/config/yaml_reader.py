"""Read YAML as lists, mappings and strings, with the line number of each key.

Scalars stay strings until a field converts them. So `1e-3` is a number in a numeric field, while
`no` and `010` remain strings in a string field.
"""

from typing import Any

import yaml

from nnfs_cli.utils.errors import InputError
from nnfs_cli.utils.validation_errors import Key, format_key

MAX_VALUES = 200_000
MAX_DEPTH = 40
_SIZE_MESSAGE = f"exceeds the limit of {MAX_VALUES:,} values. Use fewer aliases."
_DEPTH_MESSAGE = f"exceeds the limit of {MAX_DEPTH} levels. Check for a recursive alias."


class YamlReader:
    """Reads one document, and records its keys' `lines` and its `duplicate_key_errors`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lines: dict[Key, int] = {}
        self.duplicate_key_errors: list[str] = []
        self._value_count = 0

    def read_document(self, source: bytes | str) -> Any:
        try:
            root = yaml.compose(source, Loader=yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            raise InputError(self._format_syntax_error(error)) from None
        except yaml.YAMLError as error:
            reason = str(error).splitlines()[0]
            raise self._make_error(f"is not text ({reason}). Save it as UTF-8.") from None
        except (ValueError, OverflowError):  # raised by PyYAML for "\U99999999"
            raise self._make_error("has an invalid backslash escape. Use single quotes.") from None
        except RecursionError:
            raise self._make_error(_DEPTH_MESSAGE) from None
        return None if root is None or _is_null(root) else self._convert_node(root, ())

    def _convert_node(self, node: yaml.Node, key: Key) -> Any:
        self._value_count += 1
        if self._value_count > MAX_VALUES:
            raise self._make_error(_SIZE_MESSAGE)
        if len(key) > MAX_DEPTH:
            raise self._make_error(_DEPTH_MESSAGE)
        self.lines.setdefault(key, node.start_mark.line + 1)
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, key)
        if isinstance(node, yaml.SequenceNode):
            return [self._convert_node(item, (*key, i)) for i, item in enumerate(node.value)]
        return node.value

    def _convert_mapping(self, node: yaml.MappingNode, key: Key) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for name_node, value in node.value:
            name, line = name_node.value, name_node.start_mark.line + 1
            if not isinstance(name, str):
                raise InputError(
                    f"{self.name}:{line}  a key must be a string, got a {name_node.id}."
                )
            if name in mapping:
                self.duplicate_key_errors.append(
                    f"{self.name}:{line}  {format_key((*key, name))} is set twice, on lines "
                    f"{self.lines[*key, name]} and {line}. Remove the duplicate."
                )
                continue
            self.lines[*key, name] = line
            mapping[name] = None if _is_null(value) else self._convert_node(value, (*key, name))
        if isinstance(mapping.get("<<"), dict):  # YAML merge key
            return mapping.pop("<<") | mapping
        return mapping

    def _make_error(self, message: str) -> InputError:
        return InputError(f"{self.name}  {message}")

    def _format_syntax_error(self, error: yaml.MarkedYAMLError) -> str:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        message = f"{self.name}:{line}  is not valid YAML: {error.problem}"
        if error.context_mark:
            message += f" ({error.context}, from line {error.context_mark.line + 1})"
        return f"{message}. Use spaces, not tabs." if "'\\t'" in message else f"{message}."


def _is_null(node: yaml.Node) -> bool:
    unquoted = isinstance(node, yaml.ScalarNode) and node.style is None
    return unquoted and node.value in ("", "~", "null")
