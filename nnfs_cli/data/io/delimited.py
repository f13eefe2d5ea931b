"""Read delimited text in blocks of lines, keeping every cell as a string.

Polars parses regular blocks. The `csv` module parses the rest: it is slower, but supports
every dialect and reports the line number of an error.
"""

import collections
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from nnfs_cli.data.io.header import HEAD_ROWS, Layout, ReadHints, Row, find_layout
from nnfs_cli.data.io.non_data_rows import drop_empty_rows, may_have_empty_rows
from nnfs_cli.data.io.text import open_text, read_lines
from nnfs_cli.data.limits import MAX_LINE_LENGTH, check_shape
from nnfs_cli.data.parsing.units import parse_unit
from nnfs_cli.data.settings import Dataset
from nnfs_cli.data.table import Table
from nnfs_cli.utils.errors import InputError, format_count

BLOCK_CHARACTERS = 6_000_000
SPACES = " "
_SEPARATORS = ("\t", ";", "|", ",")  # commas last: on a tie they are more likely inside cells
_is_comment = re.compile(r"#+\s").match
_is_libsvm = re.compile(r"[-+.\d]+( +\d+:[-+.\deE]+){2,}\s*").fullmatch


def read_delimited(path: Path, dataset: Dataset, hints: ReadHints) -> Iterator[Table]:
    """Yield the file's rows in blocks. There is at least one block, which may be empty."""
    name = path.name
    with open_text(path, dataset.encoding) as file:
        lines = read_lines(name, file)
        head = _read_head(name, lines)
        separator = dataset.separator or _find_separator(head, hints.separator)
        records = _read_records(name, head, lines, separator, 1)
        rows = [row for row in records if _has_content(row[1])]
        check_shape(name, 0, max((len(cells) for _, cells in rows), default=0))
        if dataset.header is not False:
            _align_header(rows, head, separator)
        layout = find_layout(name, rows, dataset, hints, "line")
        if separator == SPACES:  # whitespace cannot delimit an empty cell
            layout.min_width = len(layout.names)

        # With one column, an empty line is the only way to write a row with a missing value.
        keeps_blanks = hints.keeps_rows and len(layout.names) == 1
        first = layout.first_line
        if keeps_blanks:
            first = max(first, rows[0][0])  # skip leading blank lines
        # `head` now includes any continuation lines of its last record.
        text = _read_block(file, lines, "".join(head[first - 1 :]), keeps_blanks)
        while True:
            frame, line_numbers, line_count = _parse_block(
                name, text, lines, separator, first, layout, keeps_blanks
            )
            table = layout.build_table(frame, name, line_numbers, "line")
            yield table if hints.keeps_rows else drop_empty_rows(table)
            first += line_count
            if not (text := _read_block(file, lines, "", keeps_blanks)):
                return


def _read_block(file: IO[str], lines: Iterator[str], prefix: str, keeps_blanks: bool) -> str:
    """Read a block of whole lines. If `keeps_blanks`, extend it to end with a non-blank line."""
    parts = [prefix, file.read(BLOCK_CHARACTERS)]
    for line in lines:
        parts.append(line)
        if line.strip() or not keeps_blanks:
            return "".join(parts)
    return "".join(parts).rstrip() if keeps_blanks else "".join(parts)


def _read_head(name: str, lines: Iterator[str]) -> list[str]:
    """Return the first `lines`. Keep only the last leading comment, which may be the header."""
    head: list[str] = []
    nonblank_count = 0
    for line in lines:
        if nonblank_count == 1 and _is_comment(line) and _is_comment(head[-1]):
            head[-1], nonblank_count = "\n", 0
        head.append(line)
        nonblank_count += bool(line.strip())
        if nonblank_count == HEAD_ROWS:
            break
    if any(line.count("\0") > len(line) / 4 for line in head):
        raise InputError(f"{name} is not text. For UTF-16, set dataset.encoding to utf-16-le.")
    if nonblank_count and all(_is_libsvm(line) for line in head if line.strip()):
        raise InputError(f"{name} is in LIBSVM format. Change its extension to .libsvm.")
    return head


def _align_header(rows: list[Row], head: list[str], separator: str) -> None:
    """Handle R headers, which omit the index column, and NumPy headers, which start with #."""
    if len(rows) < 2 or len({len(cells) for _, cells in rows[1:]}) > 1:
        return
    header, (line, first) = rows[0][1], rows[1]
    if separator == SPACES and header[0] == "#" and len(header) == len(first) + 1:
        del header[0]
    # In unquoted CSV, one extra cell is as likely to come from a decimal comma.
    elif len(header) == len(first) - 1 > 1 and (separator != "," or head[line - 1][0] == '"'):
        are_distinct = len({cells[0] for _, cells in rows[1:]}) == len(rows) - 1
        if are_distinct and any(cells[-1].strip() for _, cells in rows[1:]):
            header.insert(0, "")


def _has_content(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _is_blank(line: str, separator: str) -> bool:
    """Return True if `line` is blank. A line of only separators is a row of missing values."""
    return not line.strip() and (separator == SPACES or separator not in line)


def _find_separator(head: list[str], hint: str | None) -> str:
    """Return the separator of a `sep=;` line, or else the one that splits `head` most evenly."""
    if head and (declared := re.fullmatch(r'"?sep=([\t -~])"?\W*', head[0])):
        head[0] = "\n"
        return declared[1]
    unquoted = re.sub(r'(?<![^\s,;|])"[^"]*"', "x", "".join(head))
    lines = [line for line in unquoted.split("\n") if line.strip()]

    def score_separator(separator: str) -> float:
        widths = [len(line.split(None if separator == SPACES else separator)) for line in lines]
        mode = collections.Counter(widths).most_common(1)[0][0] if widths else 1
        if mode == 1 or (separator == SPACES and widths[0] == 1):
            return 0
        return widths.count(mode) / len(widths)

    extra = [hint] if hint and hint not in _SEPARATORS else []
    scores = {separator: score_separator(separator) for separator in (*extra, *_SEPARATORS)}
    best = max(scores, key=lambda separator: scores[separator])
    if best == "\t" and scores[best] >= 0.7 and score_separator(SPACES) == 1:
        # Columns may be aligned with both spaces and tabs.
        return SPACES if scores[best] < 1 or all("  " in line for line in lines) else best
    if scores[best] < 0.7 * score_separator(SPACES):  # a margin, as cells often contain spaces
        return SPACES
    return best if scores[best] else ","


def _read_records(
    name: str,
    lines: list[str],
    remaining: Iterator[str],
    separator: str,
    first: int,
    keeps_blanks: bool = False,
) -> Iterator[Row]:
    """Yield (line number, cells) per row. A multiline cell extends `lines` from `remaining`."""

    def iterate_lines() -> Iterator[str]:
        yield from lines.copy()
        for line in remaining:
            lines.append(line)
            yield line

    csv.field_size_limit(MAX_LINE_LENGTH)
    reader, consumed = _create_reader(iterate_lines(), separator), 0
    try:
        while consumed < len(lines):
            cells = next(reader)
            if reader.line_num > consumed + 1:  # an unclosed quote would consume the following rows
                spanned = lines[consumed : reader.line_num]
                list(_create_reader(spanned, separator, strict=True))
                if _is_row_sequence(spanned, separator, len(cells)):
                    raise csv.Error
            if keeps_blanks or not _is_blank(lines[consumed], separator):
                yield first + consumed, cells
            consumed = reader.line_num
    except csv.Error:
        raise InputError(
            f'{name} line {first + consumed} opens a quote (") that is not closed at the end of '
            "a cell. Close or remove the quote."
        ) from None


def _is_row_sequence(lines: list[str], separator: str, width: int) -> bool:
    """Return True if the `lines` between two quotes are complete rows, not one multiline cell."""
    rows = [line.split(None if separator == SPACES else separator) for line in lines]
    rows = [cells for cells in rows if _has_content(cells)]
    if width < 2 or len(rows) < 2 or any(len(cells) != width for cells in rows):
        return False
    columns = zip(*rows, strict=True)
    is_numeric = (all(parse_unit(cell.strip()) == "" for cell in cells) for cells in columns)
    return len(rows) > 4 or any(is_numeric)


def _create_reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    if separator == SPACES:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _parse_block(
    name: str,
    text: str,
    remaining: Iterator[str],
    separator: str,
    first: int,
    layout: Layout,
    keeps_blanks: bool,
) -> tuple[pl.DataFrame, np.ndarray, int]:
    """Return a block's rows, their line numbers, and the number of lines consumed."""
    schema = dict.fromkeys(layout.names, pl.String)
    rest = text.lstrip("\n")  # Polars infers the column count from the first line
    frame = None if keeps_blanks and rest != text else _parse_regular_lines(rest, separator, schema)
    if frame is not None:
        line_count = len(text) - len(rest) + frame.height
        line_numbers = first + np.arange(line_count - frame.height, line_count)
        if not keeps_blanks and may_have_empty_rows(frame):
            texts = rest.split("\n")[: frame.height]
            kept = np.array([not _is_blank(line, separator) for line in texts])
            frame, line_numbers = frame.filter(kept), line_numbers[kept]
        return frame, line_numbers, line_count

    lines, width = io.StringIO(text).readlines(), len(schema)
    rows = list(_read_records(name, lines, remaining, separator, first, keeps_blanks))
    for line, cells in rows:
        if (len(cells) < layout.min_width and _has_content(cells)) or _has_content(cells[width:]):
            raise InputError(
                f"{name} line {line} has {format_count(len(cells), 'cell')}, but the table has "
                f"{format_count(width, 'column')}. Correct or remove the line, or check "
                "dataset.separator and dataset.header."
            )
        cells += [""] * (width - len(cells))
    columns = itertools.islice(zip(*(cells for _, cells in rows), strict=False), width)
    values = [[cell or None for cell in cells] for cells in columns]
    frame = pl.DataFrame(values, schema, orient="col")
    return frame, np.array([line for line, _ in rows], np.int64), len(lines)


def _parse_regular_lines(text: str, separator: str, schema: dict) -> pl.DataFrame | None:
    """Parse `text` with Polars. Return None unless each line is one complete, unpadded row."""
    if separator == SPACES or not text:
        return None
    data = text.encode()
    characters = np.frombuffer(data, np.uint8)
    skipped = int(data.startswith(b"x"))  # Polars would detect x^ as a zlib header
    has_quotes = '"' in text
    if has_quotes and _count_character(characters, '"') % 2:
        return None
    if has_quotes and ' "' in text and re.search(f'{re.escape(separator)} +"', text):
        return None
    try:
        source = b"\n" * skipped + data
        frame = pl.read_csv(
            source, has_header=False, separator=separator, schema=schema, skip_lines=skipped
        )
    except pl.exceptions.PolarsError:
        return None
    if frame.height != _count_character(characters, "\n") + (not text.endswith("\n")):
        return None
    if frame.to_series(-1).has_nulls():  # Polars silently pads short rows, so count separators
        empty_lines = np.count_nonzero(np.diff(np.flatnonzero(characters == ord("\n"))) == 1)
        hints = (frame.width - 1) * (frame.height - int(empty_lines))
        if has_quotes:
            within = pl.all().str.count_matches(separator, literal=True).sum()
            hints += sum(frame.select(within).row(0))
        if _count_character(characters, separator) != hints:
            return None
    if separator + " " in text[:10_000]:
        return frame.select(pl.all().str.strip_chars_start(" "))
    return frame


def _count_character(characters: np.ndarray, character: str) -> int:
    return int(np.count_nonzero(characters == ord(character)))
