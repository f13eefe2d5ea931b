"""Read a workbook's sheet, with each cell's stored value as text."""

import datetime
import functools
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import python_calamine as calamine

from nnfs_cli.data.io.formats import check_unpacked_size
from nnfs_cli.data.io.header import HEAD_ROWS, ReadHints, find_layout
from nnfs_cli.data.io.non_data_rows import drop_empty_rows, is_empty
from nnfs_cli.data.limits import check_shape
from nnfs_cli.data.parsing.normalization import Vocabulary, format_cell
from nnfs_cli.data.settings import Dataset
from nnfs_cli.data.table import Table, find_typed_numbers
from nnfs_cli.utils.errors import InputError, quote_values, suggest_choice, warn

_EPOCH = datetime.datetime(1899, 12, 31)
_MAX_DURATION = datetime.timedelta(days=31)
_VISIBLE = calamine.SheetVisibleEnum.Visible
_DECLARED_DIMENSION = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')
_NONEMPTY_CELL = re.compile(rb'<c\b[^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>\s*<(?!/)')


def read_workbook(path: Path, dataset: Dataset, hints: ReadHints) -> Table:
    if zipfile.is_zipfile(path):
        check_unpacked_size(path)
        _check_sheet_sizes(path)
    try:
        with path.open("rb") as file, calamine.load_workbook(file) as book:
            sheet = _choose_sheet(path.name, book, dataset, hints)
            rows = sheet.to_python()
            merges = [] if hints.is_raw_table else _get_merged_ranges(sheet)
    except calamine.CalamineError as error:
        raise ValueError(error) from None
    stored = list(zip(*rows, strict=True))
    columns = [[_format_stored_value(cell) for cell in cells] for cells in stored]
    top, left = sheet.start or (0, 0)
    series = [pl.Series(str(index), cells, pl.String) for index, cells in enumerate(columns, left)]
    frame = pl.DataFrame([cells for cells in series if not is_empty(cells).all()])
    if frame.is_empty():
        raise InputError(f"{path.name} has no cells in sheet {quote_values([sheet.name])}.")

    lines = np.arange(frame.height) + top + 1
    nonempty = drop_empty_rows(Table(frame, lines=lines))
    head = [[cell or "" for cell in cells] for cells in nonempty.frame.head(HEAD_ROWS).rows()]
    numbered = list(zip(np.asarray(nonempty.lines).tolist(), head, strict=False))
    layout = find_layout(path.name, numbered, dataset, hints, "row")
    sources = {c.name: _find_source_rows(c, top, merges, layout.first_line) for c in frame}
    frame = pl.DataFrame([cells.gather(sources[cells.name]) for cells in frame])
    unmerged = ([stored[int(name) - left][row] for row in sources[name]] for name in sources)
    frame.columns = layout.names
    start = int(np.searchsorted(lines, layout.first_line))
    table = layout.build_table(frame.slice(start), path.name, lines[start:], "row")
    table.typed_numbers = find_typed_numbers(unmerged, top + 1)
    return table if hints.keeps_rows else drop_empty_rows(table)


def _format_stored_value(cell: Any) -> str | None:
    """Format dates as ISO 8601, and times of day and durations as H:MM:SS."""
    match cell:
        case str():
            return cell or None
        case datetime.time():
            return _format_stored_value(datetime.datetime.combine(_EPOCH, cell))
        case datetime.datetime() if abs(cell - _EPOCH) < _MAX_DURATION:
            return _format_stored_value(cell - _EPOCH)
        case datetime.timedelta():
            minutes, seconds = divmod(round(abs(cell.total_seconds()), 3), 60)
            text = f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
            return "-" * (cell.days < 0) + text
    return format_cell(cell)


def _get_merged_ranges(sheet: Any) -> list:
    try:
        return sheet.merged_cell_ranges
    except (calamine.MergedCellsNotSupported, calamine.MergedCellsNotLoaded):  # in .ods
        return []


def _find_source_rows(cells: pl.Series, top: int, merges: list, first_line: int) -> np.ndarray:
    """Return the row index to read for each of `cells`: the first row of any merged range."""
    sources, column = np.arange(len(cells)), int(cells.name)
    for (first, left), (last, _) in merges:
        if left == column and first >= max(first_line - 1, top):
            sources[first - top : last - top + 1] = first - top
    return sources


def _check_sheet_sizes(path: Path) -> None:
    """Check each sheet's used range, which is allocated in full even if most cells are empty."""

    def check_corners(corners: list[tuple[bytes, bytes]]) -> None:
        rows = max((int(row) for _, row in corners), default=0)
        letters = max((column for column, _ in corners), key=lambda c: (len(c), c), default=b"")
        check_shape(path.name, rows, functools.reduce(lambda n, c: 26 * n + c - 64, letters, 0))

    with zipfile.ZipFile(path) as archive:
        for item in archive.namelist():
            with archive.open(item) as file:
                declared = _DECLARED_DIMENSION.findall(file.read(4096))
            try:
                check_corners(declared)
            except InputError:  # the declared size also counts cells that are only formatted
                check_corners(_NONEMPTY_CELL.findall(archive.read(item)))


def _choose_sheet(name: str, book: Any, dataset: Dataset, hints: ReadHints) -> Any:
    """Return the requested sheet, or else the visible sheet with the most cells."""
    names: list[str] = book.sheet_names
    has_merges = not name.lower().endswith(".ods")
    load_sheet = functools.partial(book.get_sheet_by_name, load_merged_cells=has_merges)
    for requested in filter(None, (dataset.sheet, hints.sheet)):
        if (index := Vocabulary(names).find_index(requested)) is not None:
            return load_sheet(names[index])
        if requested.isdecimal() and 1 <= int(requested) <= len(names):
            return load_sheet(names[int(requested) - 1])
        if dataset.sheet:
            raise InputError(
                f"dataset.sheet is {quote_values([requested])}, but {name} has no such sheet. "
                + suggest_choice(requested, names)
            )
    visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == _VISIBLE]
    sheets = list(map(load_sheet, visible if visible and not hints.is_raw_table else names))
    largest = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    if sum(sheet.height > 0 for sheet in sheets) > 1:
        chosen = quote_values([largest.name])
        message = f"{name}: read the largest sheet, {chosen}. Set dataset.sheet to override."
        warn("sheet_inferred", message)
    return largest
