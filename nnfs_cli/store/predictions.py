"""Stream chunks of predictions to CSV, JSON Lines or Parquet."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import polars as pl

from nnfs_cli.store.run_directory import guard_write
from nnfs_cli.utils.errors import InputError, quote_values, warn
from nnfs_cli.utils.files import open_file_atomically

Chunks = Iterable[pl.DataFrame]

# A formula needs an operand, so labels such as "+", "--" and "+/-" do not match.
_FORMULA = r"^\s*[=+\-@][\s=+\-@/]*[^\s=+\-@/]"
_NUMBER = r"^[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?%?$"


def write_csv(chunks: Chunks, file: BinaryIO) -> None:
    """Write `chunks` as CSV. Escape spreadsheet formulas, with one warning per column."""
    reported: set[str] = set()
    for index, chunk in enumerate(chunks):
        names, columns = _escape_formulas(pl.Series(chunk.columns)), {}
        for name, cells in zip(names, chunk, strict=True):
            columns[name] = escaped = _escape_formulas(cells)
            if name not in reported and (escaped is not cells or name != cells.name):
                reported.add(name)
                warn(
                    "formula_escaped",
                    f"Column {quote_values([cells.name])} has text that a spreadsheet would "
                    "evaluate as a formula, so the CSV prefixes it with an apostrophe. The "
                    ".parquet and .jsonl formats keep the text unchanged.",
                )
        file.write(pl.DataFrame(columns).write_csv(include_header=index == 0).encode())


def write_json_lines(chunks: Chunks, file: BinaryIO) -> None:
    for chunk in chunks:
        file.write(chunk.write_ndjson().encode())


def write_parquet(chunks: Chunks, file: BinaryIO) -> None:
    """Stream the chunks through temporary files, since Polars cannot append to Parquet."""
    with TemporaryDirectory(prefix=".parts-", dir=Path(file.name).parent) as parts_directory:
        parts = []
        for index, chunk in enumerate(chunks):
            parts.append(Path(parts_directory, f"{index}.parquet"))
            with _convert_to_os_error():
                chunk.write_parquet(parts[-1], compression="lz4")
        with _convert_to_os_error():
            pl.scan_parquet(parts, glob=False).sink_parquet(file)


@contextmanager
def _convert_to_os_error() -> Iterator[None]:
    """Raise OSError for a full disk, which Polars reports as a ComputeError."""
    try:
        yield
    except pl.exceptions.ComputeError as error:
        raise OSError(str(error).rpartition(": ")[2]) from None


WRITERS: dict[str, Callable[[Chunks, BinaryIO], None]] = {
    ".csv": write_csv,
    ".parquet": write_parquet,
    ".jsonl": write_json_lines,
    ".ndjson": write_json_lines,
}


def save_predictions(chunks: Chunks, path: Path) -> None:
    """Write `chunks` atomically to `path`, in the format given by its extension."""
    if path.suffix.lower() not in WRITERS:
        raise InputError(f"{path}  must end in .csv, .parquet or .jsonl, to select the format.")
    with guard_write(path), open_file_atomically(path, keep=True) as file:
        WRITERS[path.suffix.lower()](chunks, file)


def _escape_formulas(cells: pl.Series) -> pl.Series:
    """Prefix each formula with an apostrophe. Return `cells` itself if it has no formula."""
    if not isinstance(cells.dtype, pl.String | pl.Categorical | pl.Enum):
        return cells
    text = cells.cast(pl.String)
    is_formula = (text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)).fill_null(False)
    return ("'" + text).zip_with(is_formula, text) if is_formula.any() else cells
