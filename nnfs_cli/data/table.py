"""A table of unparsed cells, with the source location of each row."""

import collections
import dataclasses
import functools
import hashlib
import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from nnfs_cli.data.parsing.normalization import Vocabulary, clean_text, to_match_key, to_text
from nnfs_cli.utils.errors import CellError, InputError, quote_values, suggest_choice

FILE, IMAGE = "file", "picture"  # the first two columns of an image table

_FRACTIONAL_TYPES = float, np.floating, Decimal
_is_pattern = re.compile(r"\*|\^.*\$", re.DOTALL).fullmatch


class ParseOverrides(NamedTuple):
    """User-declared parsing settings for a new file. Each non-None value overrides the schema."""

    decimal: str | None
    day_first: bool | None


@dataclasses.dataclass(eq=False)
class Table:
    frame: pl.DataFrame
    """The cells in their source dtypes. Text files and workbooks have only string columns."""
    name: str = "the table"
    lines: np.ndarray | None = None
    """Each row's 1-based number in its file or joined table. None means 1, 2, 3 and so on."""
    unit: str = "row"
    """The unit of `lines`: "line" in a text file, otherwise "row"."""
    has_header: bool = True
    """False when the columns are identified only by position."""
    path: Path | None = None
    parts: dict[str, "Table"] = dataclasses.field(default_factory=dict)
    """If separate files were joined: each file's table, in order, keyed by split name."""
    missing_markers: frozenset[str] = frozenset()
    """The missing-value markers found in text columns that were compacted to floats."""
    caption_count: int = 0
    """The number of rows between the header and the data, such as units."""
    ambiguous_lines: Sequence[int] = ()
    """Numbers of the lines that resemble captions, but were kept as data rows."""
    exact_names: frozenset[str] = frozenset()
    """Column names that `find_name` must match exactly."""
    pixel_scale: int | None = None
    """For images: the value of full intensity in the source array, if its dtype is ambiguous."""
    is_computed: bool = False
    """True when the values come from functions such as sine, whose last bits vary by platform."""
    is_delimited: bool = False
    """True for a delimited text file, in which any float column was cast from text."""
    typed_numbers: dict[int, np.ndarray] = dataclasses.field(default_factory=dict)
    """The `lines` whose cells the source stored as numbers, keyed by text column index."""
    overrides: ParseOverrides | None = None
    """The parsing overrides, or None if the caller cannot set any, as in Python or over HTTP."""

    def __post_init__(self) -> None:
        if any(map(_is_pattern, names := self.frame.columns)):
            self.frame = self.frame.clone()
            self.frame.columns = [_escape_name(name) for name in names]

    def __len__(self) -> int:
        return self.frame.height

    @property
    def effective_width(self) -> int:
        """The column count, excluding an empty last column caused by trailing separators."""
        return self.frame.width - (self.frame[:, -1:].null_count().rows() == [(len(self),)])

    @property
    def has_images(self) -> bool:
        """Whether each row is an image: a uint8 array of height x width x channels."""
        if self.frame.columns[:2] != [FILE, IMAGE]:
            return False
        dtype = self.get_column(IMAGE).dtype
        return isinstance(dtype, pl.Array) and dtype == pl.Array(pl.UInt8, dtype.shape[:3])

    def get_column(self, name: str) -> pl.Series:
        return self.frame.get_column(name)

    def replace_column(self, cells: pl.Series) -> "Table":
        return dataclasses.replace(self, frame=self.frame.with_columns(cells))

    def get_typed_number_mask(self, name: str) -> np.ndarray:
        """Return a mask of the cells in text column `name` that were stored as numbers."""
        typed_lines = self.typed_numbers.get(self.frame.get_column_index(name))
        if typed_lines is None:
            return np.zeros(len(self), bool)
        return np.isin(np.arange(len(self)) + 1 if self.lines is None else self.lines, typed_lines)

    def get_location(self, row: int) -> str:
        """Return the source location of `row`, such as "houses.csv line 7"."""
        if self.has_images:
            return self.get_column(FILE)[int(row)]
        number = row + 1 if self.lines is None else self.lines[row]
        for part in self.parts.values():
            if number <= len(part):
                return part.get_location(number - 1)
            number -= len(part)
        return f"{self.name} {self.unit} {number}"

    def get_redacted_location(self, row: int) -> str:
        """Like `get_location`, but identify an image by number, to keep its file name private."""
        if not self.has_images:
            return self.get_location(row)
        return f"image {row + 1 if self.lines is None else self.lines[row]}"

    def describe_cell(self, name: str, row: int) -> str:
        """Return a message prefix with the cell's location, column and value."""
        value = self.get_column(name)[int(row)]
        quoted = "empty" if value is None else quote_values([value])
        return f"{self.get_location(row)}: column {quote_values([name])} is {quoted}"

    def reject_cells(self, name: str, mask: np.ndarray, problem: str, settings: str = "") -> None:
        """Raise CellError for the first row of column `name` where `mask` is True, if any."""
        if mask.any():
            raise CellError(f"{self.describe_cell(name, int(mask.argmax()))}, {problem}", settings)

    def take_rows(self, rows: np.ndarray) -> "Table":
        """Return the rows at the indices `rows`, keeping their source locations."""
        rows = np.asarray(rows, np.int64)
        lines = rows + 1 if self.lines is None else self.lines[rows]
        return dataclasses.replace(self, frame=self.frame[rows], lines=lines, path=None)

    def to_portable(self, cleared: Collection[str]) -> "Table":
        """Return a copy for another machine, with nulls in the `cleared` columns. It has no
        `path`, which another platform or Python version may be unable to unpickle."""
        nulls = pl.Series(dtype=pl.Boolean).clear(len(self))
        columns = [nulls.alias(c.name) if c.name in cleared else c for c in self.frame]
        parts = {name: part.to_portable(part._names) for name, part in self.parts.items()}
        return dataclasses.replace(self, frame=pl.DataFrame(columns), path=None, parts=parts)

    def find_name(self, name: str) -> str | None:
        """Return the column name that matches `name`, exactly or after normalization, or None."""
        if name in self._names:
            return name
        if (index := self._vocabulary.find_index(name)) is None:
            return None
        match = self.frame.columns[index]
        return None if name in self.exact_names and clean_text(match) != clean_text(name) else match

    def distinguish_names(self, names: Sequence[str]) -> "Table":
        """Require exact matches for `names` that normalize to one key, such as Rate and rate."""
        counts = collections.Counter(keys := [to_match_key(name) for name in names])
        exact = frozenset(name for name, key in zip(names, keys, strict=True) if counts[key] > 1)
        return self if exact == self.exact_names else dataclasses.replace(self, exact_names=exact)

    def require_name(self, name: str, key: str) -> str:
        """Like `find_name`, but raise an InputError that names the setting `key`."""
        if (match := self.find_name(name)) is not None:
            return match
        hint = "" if self.has_header else " No header was found: set dataset.header to override."
        raise InputError(
            f"{key} is {quote_values([name])}, but {self.name} has no such column. "
            f"{suggest_choice(name, self.frame.columns)}{hint}"
        )

    @functools.cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(self.frame.columns)

    @functools.cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary([clean_text(name) for name in self.frame.columns])

    @functools.cached_property
    def fingerprint(self) -> str:
        """The SHA-256 digest of the file, or of the cells if there is no file."""
        return self.compute_digest(rounds=True)

    def compute_digest(self, rounds: bool) -> str:
        """Return the SHA-256 digest. With `rounds`, round computed numbers to six decimals."""
        if self.path:
            return hash_file(self.path)
        if self.parts and self.lines is None:
            joined = " ".join(part.compute_digest(rounds) for part in self.parts.values())
            return hashlib.sha256(joined.encode()).hexdigest()
        digest = hashlib.sha256()
        for cells in self.frame:
            digest.update(cells.name.encode())
            if cells.dtype.is_numeric():
                numbers = cells.cast(pl.Float64).to_numpy()
                if rounds and self.is_computed:
                    numbers = np.rint(numbers * 1e6).astype("<i8")
                digest.update(numbers.tobytes())
            elif has_scalar_dtype(cells):
                digest.update(to_text(cells).fill_null("").str.join("\0").item().encode())
            elif self.has_images:
                digest.update(np.ascontiguousarray(cells.to_numpy()).data)
        return digest.hexdigest()


def find_typed_numbers(columns: Iterable[Iterable], first_line: int = 1) -> dict[int, np.ndarray]:
    """Return `Table.typed_numbers` for columns of Python values. Integers are omitted."""
    typed_lines = {}
    for index, cells in enumerate(columns):
        numbered = enumerate(cells, first_line)
        if lines := [line for line, cell in numbered if isinstance(cell, _FRACTIONAL_TYPES)]:
            typed_lines[index] = np.array(lines)
    return typed_lines


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def has_scalar_dtype(cells: pl.Series) -> bool:
    """Return True unless `cells` has a nested, binary or object dtype."""
    return not (cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object))


def _escape_name(name: str) -> str:
    """Append a space to * and ^...$, which Polars treats as patterns. `find_name` ignores it."""
    return name + " " if _is_pattern(name) else name


def make_unique_names(header: Sequence[str]) -> list[str]:
    """Name empty header cells by position, and add a numeric suffix to duplicates."""
    names: dict[str, None] = {}
    counts: dict[str, int] = {}
    for position, cell in enumerate(header, 1):
        name = stem = _escape_name(clean_text(cell)) or f"column_{position}"
        while name in names:
            counts[stem] = counts.get(stem, 1) + 1
            name = f"{stem}_{counts[stem]}"
        names[name] = None
    return list(names)
