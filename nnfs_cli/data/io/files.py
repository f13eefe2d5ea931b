"""Read a file of any supported format, whole or in chunks."""

import contextlib
import functools
import lzma
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from nnfs_cli.data.io import formats
from nnfs_cli.data.io.builtin import load_builtin
from nnfs_cli.data.io.compaction import join_blocks
from nnfs_cli.data.io.delimited import read_delimited
from nnfs_cli.data.io.header import ReadHints
from nnfs_cli.data.io.images import is_image_file_name
from nnfs_cli.data.io.non_data_rows import drop_non_data_rows
from nnfs_cli.data.io.text import DECOMPRESSORS, get_archive_member
from nnfs_cli.data.parsing.normalization import to_text
from nnfs_cli.data.settings import SPLIT_NAMES, Dataset, Split
from nnfs_cli.data.table import IMAGE, Table, has_scalar_dtype
from nnfs_cli.utils.errors import InputError, quote_values

_FORMATS = {
    **dict.fromkeys((".parquet", ".pq"), "Parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "Excel"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "JSON"),
    **dict.fromkeys((".libsvm", ".svmlight", ".svm"), "LIBSVM"),
    ".arff": "ARFF",
    ".npz": "NumPy",
}
_MIN_BLOCK_ROWS = 4
_READ_ERRORS = (
    OSError,
    ValueError,
    EOFError,
    RuntimeError,  # raised by zipfile for an encrypted or unsupported archive
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)


def load_dataset(dataset: Dataset, split: Split, seed: int, is_raw_table: bool = False) -> Table:
    """Load the built-in dataset or the file, followed by any validation and test files."""
    if dataset.type:
        main = load_builtin(dataset, seed)
        main = _convert_digits_to_images(main, dataset) if dataset.requires_images else main
    elif dataset.path:
        hints = ReadHints(is_raw_table=is_raw_table)
        main = _read_file(dataset.path, dataset, hints, compacts=True)
    else:
        raise InputError(
            "dataset requires a `path` to a table or images, or a built-in `type`. Set one of them."
        )
    if not split.paths:
        return main
    inherited = replace(dataset, header=main.has_header)
    if main.has_images:
        height, width, channels = main.get_column(IMAGE).head(1).to_numpy().shape[1:]
        target = dataset.target or main.frame.columns[-1]
        inherited = replace(inherited, size=[height, width], channels=channels, target=target)
    if conflicts := sorted(main.parts.keys() & split.paths):
        raise InputError(
            f"split.{conflicts[0]}_path is set, but {main.name} has that split. Unset the key."
        )
    others = {}
    for name, path in split.paths.items():
        options, hints = _resolve_read_options(path, inherited, None)
        hints = replace(hints, is_raw_table=is_raw_table, pixel_scale=main.pixel_scale)
        others[name] = _read_file(path, options, hints)
    parts = (main.parts or {"train": main}) | others
    return _join_files({name: parts[name] for name in SPLIT_NAMES if name in parts}, dataset)


def _join_files(parts: dict[str, Table], dataset: Dataset) -> Table:
    """Concatenate the rows of `parts`, using the columns of the training part."""
    main, columns = parts["train"], []
    dropped = {main.find_column_name(name) for name in dataset.drop}
    tables = [part.distinguish_names(main.frame.columns) for part in parts.values()]
    typed_numbers = {}
    for index, cells in enumerate(main.frame):
        series_list, is_typed = [], []
        for part in tables:
            if (name := part.find_column_name(cells.name)) is not None:
                series_list.append(series := part.get_column(name))
                is_typed.append(part.get_typed_number_mask(name) | series.dtype.is_numeric())
            elif cells.name in dropped or cells.null_count() == len(cells):
                series_list.append(cells.clear(len(part)))
                is_typed.append(np.zeros(len(part), bool))
            else:
                raise InputError(
                    f"{part.name} lacks the column {quote_values([cells.name])} of {main.name}. "
                    "Add the column, or list it under dataset.drop."
                )
        columns.append(_concatenate_series(series_list).alias(cells.name))
        if columns[-1].dtype == pl.String:
            typed_numbers[index] = np.flatnonzero(np.concatenate(is_typed)) + 1
    return Table(
        pl.DataFrame(columns),
        main.name,
        has_header=main.has_header,
        parts=parts,
        pixel_scale=main.pixel_scale,
        missing_markers=main.missing_markers,
        caption_count=main.caption_count,
        is_delimited=main.is_delimited,
        typed_numbers=typed_numbers,
    )


def _concatenate_series(series_list: list[pl.Series]) -> pl.Series:
    """Concatenate `series_list`, as text if their dtypes differ."""
    if all(series.dtype == series_list[0].dtype for series in series_list):
        return pl.concat(series_list, rechunk=False)
    texts = [to_text(s if has_scalar_dtype(s) else pl.Series([None] * len(s))) for s in series_list]
    return pl.concat(texts, rechunk=False)


def _convert_digits_to_images(table: Table, dataset: Dataset) -> Table:
    """Rescale the digits dataset's 17 gray levels to 0-255, the range that `predict` requires."""
    from nnfs_cli.data.io.images.tables import ImageSet, ImageShape, convert_image_set

    pixels = np.rint(table.frame[:, :-1].to_numpy() * 255 / 16).astype(np.uint8)
    labels = {table.frame.columns[-1]: table.frame[:, -1].to_numpy()}
    image_set = ImageSet(table.name, pixels.reshape(-1, 8, 8, 1), labels)
    return convert_image_set(image_set, ImageShape.from_dataset(dataset, [ImageShape(8, 8, 1)]))


def read_table(
    path: Path | str, dataset: Dataset | None = None, hints: ReadHints | None = None
) -> Table:
    """Read a whole file, whose separator or sheet may differ from that of `dataset.path`."""
    return _read_file(Path(path), *_resolve_read_options(Path(path), dataset, hints))


def read_chunks(
    path: Path | str, dataset: Dataset | None = None, hints: ReadHints | None = None
) -> Iterator[Table]:
    """Yield all rows of `path` in chunks. Memory use is constant for text and Parquet."""
    path = Path(path)
    dataset, hints = _resolve_read_options(path, dataset, hints)
    hints = replace(hints, keeps_rows=True)
    if _may_be_images(path, dataset, hints):
        from nnfs_cli.data.io.images.tables import read_unlabeled_images  # imports Pillow

        with _wrap_read_errors(path, "images"):
            yield from read_unlabeled_images(path, dataset, hints.pixel_scale)
        return
    with _open_format(path) as file_format:
        if file_format == "Parquet":
            chunks = formats.read_parquet_chunks(path)
        elif file_format == "delimited text":
            chunks = _merge_short_blocks(read_delimited(path, dataset, hints))
        else:
            chunks = iter([_read_file(path, dataset, hints)])
        for chunk in chunks:
            yield replace(chunk, overrides=hints.overrides)


@contextlib.contextmanager
def open_input_path(path: Path) -> Iterator[Path]:
    """Yield `path`, or for `-` a temporary copy of stdin: delimited text, JSON or Parquet."""
    if str(path) != "-":
        yield path
        return
    with tempfile.TemporaryDirectory() as directory:
        start = sys.stdin.buffer.read(4096)
        is_json = re.match(rb'\s*(\[\s*)?\{\s*"', start)
        copy = Path(directory, "stdin.json" if is_json else "stdin")
        with copy.open("wb") as file:
            file.write(start)
            shutil.copyfileobj(sys.stdin.buffer, file)
        yield copy


def _merge_short_blocks(blocks: Iterator[Table]) -> Iterator[Table]:
    """Merge each short block into the previous block, whose rows are needed to detect totals."""
    block = next(blocks)
    for next_block in blocks:
        if len(next_block) < _MIN_BLOCK_ROWS:
            lines = np.append(np.asarray(block.lines), np.asarray(next_block.lines))
            block = replace(block, frame=block.frame.vstack(next_block.frame), lines=lines)
        else:
            yield block
            block = next_block
    yield block


def _resolve_read_options(
    path: Path, dataset: Dataset | None, hints: ReadHints | None
) -> tuple[Dataset, ReadHints]:
    """Return the `dataset` and `hints` with which to read `path`.

    If `hints` is None and `path` is not `dataset.path`, the separator and sheet of `dataset` become
    hints, since they describe a different file.
    """
    dataset = dataset or Dataset()
    if hints or (dataset.path and dataset.path.resolve() == path.resolve()):
        return dataset, hints or ReadHints()
    hints = ReadHints(separator=dataset.separator, sheet=dataset.sheet)
    return replace(dataset, separator=None, sheet=None), hints


def _detect_format(path: Path) -> str:
    with path.open("rb") as file:
        if file.read(5) == b"PAR1\x15":  # for any suffix, such as .parquet.gzip
            return "Parquet"
    name = Path(path.name.lower())
    if name.suffix == ".zip" and zipfile.is_zipfile(path):
        name = Path(get_archive_member(path).lower())
    elif name.suffix in DECOMPRESSORS:
        name = Path(name.stem)
    file_format = _FORMATS.get(name.suffix, "delimited text")
    if file_format in ("Parquet", "Excel", "NumPy") and path.suffix.lower() in DECOMPRESSORS:
        raise InputError(f"{path.name} is a compressed {file_format} file. Decompress the file.")
    return file_format


def _may_be_images(path: Path, dataset: Dataset, hints: ReadHints) -> bool:
    """Return True if `path` may contain images. An .npz with configured columns is a table."""
    if dataset.requires_images:
        return True
    is_image = path.is_dir() or (path.exists() and is_image_file_name(path.name))
    if is_image and hints.names:
        raise InputError(
            f"{path}  is {'a directory' if path.is_dir() else 'an image file'}, but this model was "
            f"trained on a table, not on images. Pass a table with {quote_values(hints.names)}."
        )
    is_table = hints.names or hints.is_raw_table or dataset.columns or dataset.drop
    return is_image or (path.suffix.lower() == ".npz" and path.is_file() and not is_table)


def _read_file(path: Path, dataset: Dataset, hints: ReadHints, compacts: bool = False) -> Table:
    if _may_be_images(path, dataset, hints):
        from nnfs_cli.data.io.images.tables import read_labeled_images  # imports Pillow

        with _wrap_read_errors(path, "images" if path.is_dir() else "NumPy"):
            if (images := read_labeled_images(path, dataset, hints)) is not None:
                return images
    with _open_format(path) as file_format:
        match file_format:
            case "Parquet":
                table = formats.read_parquet(path)
            case "JSON":
                table = formats.read_json(path, dataset)
            case "NumPy":
                table = formats.read_npz(path)
            case "ARFF":
                table = formats.read_arff(path, dataset)
            case "LIBSVM":
                table = formats.read_libsvm(path, dataset, hints)
            case "Excel":
                from nnfs_cli.data.io.workbooks import read_workbook  # loads a native library

                table = read_workbook(path, dataset, hints)
                table = table if hints.keeps_rows else drop_non_data_rows(table)
            case _:
                read_blocks = functools.partial(read_delimited, path, dataset, hints)
                table = drop_non_data_rows(join_blocks(path, read_blocks, dataset, compacts))
    table.path, table.overrides = path, hints.overrides
    return table


@contextlib.contextmanager
def _open_format(path: Path) -> Iterator[str]:
    """Yield the format of `path`, and convert read errors to an InputError that names it."""
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Pass the path of a table or of images.")
    with _wrap_read_errors(path, "a table"):
        file_format = _detect_format(path)
    with _wrap_read_errors(path, file_format):
        yield file_format


@contextlib.contextmanager
def _wrap_read_errors(path: Path, file_format: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _READ_ERRORS as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{path} could not be read as {file_format}: {reason}") from None
