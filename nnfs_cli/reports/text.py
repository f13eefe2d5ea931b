"""Format numbers and names for display. `TextTable` stores a table for any output format."""

import math
import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

MAX_NAME_LENGTH = 120
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class TextTable:
    """A table of plain text, which the terminal, Markdown and HTML renderers each escape."""

    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # leading, left-aligned; other columns are numeric

    @classmethod
    def from_columns(
        cls, title: str, columns: Mapping[str, Iterable[str]], text_columns: int = 1
    ) -> "TextTable":
        rows = [list(row) for row in zip(*columns.values(), strict=True)]
        return cls(title, list(columns), rows, text_columns)


def format_number(value: float | None) -> str:
    """Format `value` to about 4 significant digits, with an exponent from 1e12 or below 1e-4."""
    if value is None or math.isnan(value):
        return "-"
    if 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    if 0.01 <= abs(value) < 1:
        return f"{value:.4f}"
    return f"{value:#.{3 if abs(value) < 1 else 4}g}" if value else "0"


def format_percent(fraction: float | None) -> str:
    return "-" if fraction is None or math.isnan(fraction) else f"{fraction:.1%}"


def escape_controls(text: str) -> str:
    """Escape the control characters in `text`, to prevent terminal escape injection."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def truncate_name(name: str, length: int = 24) -> str:
    name = escape_controls(name)
    return name if len(name) <= length else f"{name[: length - 1]}…"


def format_name(name: str) -> str:
    """Escape a column name, and truncate it to MAX_NAME_LENGTH characters."""
    return truncate_name(name, MAX_NAME_LENGTH)


def wrap_name(name: str, width: int = 32) -> str:
    """Format a column name as lines of at most `width` characters, for a figure."""
    return textwrap.fill(format_name(name), width)
