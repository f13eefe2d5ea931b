"""Detect the titles, header and captions that precede the data rows."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from nnfs_cli.data.parsing.dates import parse_date
from nnfs_cli.data.parsing.durations import is_duration
from nnfs_cli.data.parsing.normalization import is_missing_marker, to_match_key
from nnfs_cli.data.parsing.units import parse_unit
from nnfs_cli.data.settings import Dataset
from nnfs_cli.data.table import ParseOverrides, Table, make_unique_names
from nnfs_cli.utils.errors import InputError, quote_values, warn

HEAD_ROWS = 60
Row = tuple[int, list[str]]  # a line number and the cells of that line


@dataclasses.dataclass(frozen=True)
class ReadHints:
    """Properties of the training file that guide reading a new file, whose layout may differ."""

    names: Sequence[str] = ()
    """The names of the model's input columns."""
    captions: Sequence[list[str]] = ()
    """See `Encoder.captions`."""
    has_header: bool | None = None
    separator: str | None = None
    sheet: str | None = None
    keeps_rows: bool = False
    """Whether every row requires a prediction, which disables the heuristics that drop rows."""
    is_raw_table: bool = False
    """Whether to read hidden sheets, skip filling merged cells, and treat `.npz` as a table."""
    pixel_scale: int | None = None
    """See `ImageColumn.pixel_scale`."""
    overrides: ParseOverrides | None = None


@dataclasses.dataclass
class Layout:
    names: list[str]
    has_header: bool
    first_line: int
    """The minimum line number of the first data row."""
    min_width: int
    """The minimum cell count of a row, since some programs omit trailing empty cells."""
    caption_count: int
    ambiguous_lines: list[int]

    def build_table(self, frame: pl.DataFrame, name: str, lines: np.ndarray, unit: str) -> Table:
        table = Table(frame, name, lines, unit, self.has_header)
        table.caption_count, table.ambiguous_lines = self.caption_count, self.ambiguous_lines
        return table


def find_layout(
    name: str, rows: list[Row], dataset: Dataset, hints: ReadHints, unit: str
) -> Layout:
    """Infer the layout from `rows`, the first non-blank rows of a file."""
    if not rows:
        raise InputError(f"{name} is empty. Pass a file with at least one row.")
    lines, head = [line for line, _ in rows], [[c.strip() for c in cells] for _, cells in rows]
    start, header = _find_header(name, head, dataset, hints)
    end = caption_end = start
    if header is not None:
        typed, end = _find_typed_columns(head[start + 1 :] or head), header + 1
        caption_end = max(end, _find_header_end(head, start, typed, dataset))
        known = {cell for cells in hints.captions for cell in cells} | {""}
        while end < min(header + 3, len(head)) and known.issuperset(head[end]):
            end += 1
        if not any(hints.captions):  # only the caption count is stored
            end = max(end, min(caption_end, header + 1 + len(hints.captions)))
        if not hints.keeps_rows:
            end = max(end, caption_end)
    if skipped := [index for index in range(end) if index != header]:
        first = skipped[0]
        more = f" and {len(skipped) - 1} more" if skipped[1:] else ""
        location = f"{name} {unit} {lines[first]}"
        cells = quote_values(filter(None, head[first]), 3)
        action = "skipped as a title or caption, not data."
        message = f"{location} ({cells}){more}: {action}"
        warn("non_data_row", message, redacted=f"{location}{more}: {action}")
    names, body = [""] * len(head[start]) if header is None else head[header], head[end:]
    if body and all(len(cells) == len(names) - 1 for cells in body) and not names[-1]:
        names = names[:-1]  # only the header has a trailing separator
    return Layout(
        make_unique_names(names),
        has_header=header is not None,
        first_line=lines[end - 1] + 1 if end else 1,
        min_width=_compute_min_width(body, len(names)),
        caption_count=0 if header is None else end - header - 1,
        ambiguous_lines=lines[end:caption_end],
    )


def _find_header(
    name: str, rows: list[list[str]], dataset: Dataset, hints: ReadHints
) -> tuple[int, int | None]:
    """Return the index of the first non-title row, and of the header row (None if absent)."""
    start = _find_first_full_row(rows, dataset)
    named = None if dataset.header is False else _find_row_by_names(rows, start, hints)
    if named is not None:
        return named, named
    typed = _find_typed_columns(rows[start + 1 :] or rows[start:])
    has_header = dataset.header
    if has_header is None and hints.has_header is not False:
        has_header = _has_header(name, rows[start:], typed, dataset)
    if has_header or rows[start][0] == "column_1":  # written by nnet for a file without a header
        candidates = range(start, _find_header_end(rows, start, typed, dataset))
        return start, max(candidates, key=lambda index: _compute_header_rank(rows[index], dataset))
    if hints.keeps_rows:
        start = _find_first_full_row(rows, dataclasses.replace(dataset, header=False))
    return start, None


def _find_row_by_names(rows: list[list[str]], start: int, hints: ReadHints) -> int | None:
    """Return the index of the row that best matches `hints.names`, or None if at most half do."""
    expected = set(map(to_match_key, hints.names))
    if not expected:
        return None

    def count_matches(index: int) -> int:
        names = zip(make_unique_names(rows[index]), rows[index], strict=True)
        matches = [cell for name, cell in names if cell and to_match_key(name) in expected]
        return len(matches) if index == start or not all(map(_is_typed_value, matches)) else 0

    best = max(range(len(rows)), key=count_matches)
    threshold = min(len(expected), _count_nonempty(rows[best])) / 2
    return best if count_matches(best) > threshold else None


def _find_header_end(rows: list[list[str]], start: int, typed: list[int], dataset: Dataset) -> int:
    end = start + 1
    while end < min(start + 3, len(rows) - 1) and _is_caption(rows[end:], typed, dataset):
        end += 1
    return end


def _compute_min_width(body: list[list[str]], width: int) -> int:
    """Return `width` minus the trailing columns that are empty in most full rows of `body`."""
    full = [cells for cells in body if len(cells) >= width]
    while width > 1 and sum(not cells[width - 1] for cells in full) > len(full) / 2:
        width -= 1
    return width


def _count_nonempty(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _is_typed_value(cell: str) -> bool:
    return parse_unit(cell) is not None or bool(parse_date(cell)) or is_duration(cell)


def _find_first_full_row(rows: list[list[str]], dataset: Dataset) -> int:
    """Return the index of the first of `rows` that is not a title or export metadata.

    Such rows are short, or are mostly empty and start with text.
    """
    body = rows[len(rows) // 2 :]
    width = sorted(map(len, body))[len(body) // 2]
    nonempty_count = sorted(map(_count_nonempty, body))[len(body) // 2]
    first = _find_preamble_end(rows, width, dataset)
    for index, cells in enumerate(rows[first:-1], first):
        if _has_target_name(cells, dataset) and _count_nonempty(cells) > nonempty_count / 2:
            return index
        is_short = len(cells) < width - 1 or len(cells) == 1 < width
        starts_with_text = not _is_typed_value(next(filter(None, cells)))
        is_sparse = _count_nonempty(cells) <= min(2, nonempty_count / 2) and starts_with_text
        is_pandas_header = len(cells) == 2 and not cells[0]
        if not (is_short or (is_sparse and dataset.header is not False)) or is_pandas_header:
            return index
    return first


def _find_preamble_end(rows: list[list[str]], width: int, dataset: Dataset) -> int:
    """Return the index of the first row after leading free text that lacks `width` cells."""
    typed, end = _find_typed_columns(rows), 0
    is_target_named = False
    for index, cells in enumerate(rows[:-1]):
        names_target = _has_target_name(cells, dataset)
        is_target_named |= names_target
        if len(cells) != width:
            continue
        if any(_is_typed_value(cells[column]) for column in typed if column < width):
            break
        follows_prose = index > 0 and len(rows[index - 1]) != width
        if names_target:
            return index if follows_prose else end
        is_all_text = bool(typed) and _count_type_mismatches(cells, typed, dataset) == len(typed)
        if follows_prose and is_all_text and not is_target_named:
            end = index
    return end


def _find_typed_columns(body: list[list[str]]) -> list[int]:
    """Return the indices of the columns that mostly contain numbers or dates."""
    sample = body[-12:]
    typed = []
    for index in range(max(map(len, sample))):
        column = (row[index] for row in sample if index < len(row))
        cells = [cell for cell in column if not is_missing_marker(cell)]
        if sum(map(_is_typed_value, cells)) > len(cells) / 2:
            typed.append(index)
    return typed


def _count_type_mismatches(cells: list[str], typed: list[int], dataset: Dataset) -> int:
    """Count the `cells` that contain text, among the numeric or date column indices `typed`."""
    typed_cells = (cells[index] for index in typed if index < len(cells))
    missing = dataset.missing or []
    present = (cell for cell in typed_cells if not is_missing_marker(cell) and cell not in missing)
    return sum(not _is_typed_value(cell) for cell in present)


def _is_caption(rows: list[list[str]], typed: list[int], dataset: Dataset) -> bool:
    """Return True if `rows[0]` has text in the `typed` columns and no cell of a later row."""
    cells, below = rows[0], _index_cells(rows[2:] or rows[1:])
    has_value = any(_is_typed_value(cells[index]) for index in typed if index < len(cells))
    has_text = _count_type_mismatches(cells, typed, dataset) > 0
    return has_text and not has_value and not _index_cells([cells]) & below


def _index_cells(rows: list[list[str]]) -> set[tuple[int, str]]:
    """Return the distinct (column index, cell) pairs of `rows`, excluding missing values."""
    return {pair for cells in rows for pair in enumerate(cells) if not is_missing_marker(pair[1])}


def _has_target_name(cells: list[str], dataset: Dataset) -> bool:
    return bool({to_match_key(name) for name in dataset.targets} & set(map(to_match_key, cells)))


def _compute_header_rank(cells: list[str], dataset: Dataset) -> tuple[bool, bool, int]:
    is_comment = cells[0].startswith("# ")
    return _has_target_name(cells, dataset), not is_comment, len(set(filter(None, cells)))


def _has_header(name: str, rows: list[list[str]], typed: list[int], dataset: Dataset) -> bool:
    first, body = rows[0], rows[1:]
    mismatches = _count_type_mismatches(first, typed, dataset)
    is_positional = any(re.fullmatch(r"column_\d+", target) for target in dataset.targets)
    if _has_target_name(first, dataset) or mismatches > len(typed) / 2:
        return True
    if len(first) > 2 and first == [str(index) for index in range(len(first))]:
        return True  # pandas' header for a frame with unnamed columns
    if typed and not mismatches:
        return False
    if not typed:
        below = _index_cells(body)
        recurring = len(_index_cells([first]) & below)
        if is_positional or recurring > len(first) / 2:
            return False
        has_duplicates = len(below) < 0.75 * sum(map(_count_nonempty, body))
        if not recurring and (has_duplicates or not body):
            return True
    elif not is_positional:
        return True
    raise InputError(
        f"{name} starts with {quote_values(first)}, which could be column names or data. "
        "Set dataset.header to true or false."
    )
