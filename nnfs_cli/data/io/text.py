"""Read text files, which may be compressed."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from nnfs_cli.data.limits import MAX_LINE_LENGTH
from nnfs_cli.utils.errors import InputError, quote_values


def get_archive_member(path: Path) -> str:
    """Return the name of the only file in a zip archive."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
    names = [name for name in names if not Path(name).name.startswith(".")]  # macOS metadata
    if len(names) != 1:
        raise InputError(
            f"{path.name} must contain one table, got [{quote_values(names)}]. Extract the archive."
        )
    return names[0]


def _open_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        return archive.open(get_archive_member(path))


DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".gzip": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_member,
}


@contextlib.contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    decompress = DECOMPRESSORS.get(path.suffix.lower())
    try:
        binary = decompress(path) if decompress else path.open("rb")
        with io.TextIOWrapper(binary, encoding) as file:
            yield file
    except UnicodeError as error:
        boms = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE
        if isinstance(error, UnicodeDecodeError) and error.object.startswith(boms):
            raise InputError(
                f"{path.name} is UTF-16 text. Set dataset.encoding=utf-16, or save it as UTF-8."
            ) from None
        raise InputError(
            f"Cannot decode {path.name} as {encoding}. Save the file as UTF-8, or set "
            "dataset.encoding, such as cp1252."
        ) from None


def read_lines(name: str, file: IO[str]) -> Iterator[str]:
    while line := file.readline(MAX_LINE_LENGTH):
        if len(line) == MAX_LINE_LENGTH:
            raise InputError(f"{name} has a line over the limit of {MAX_LINE_LENGTH:,} characters.")
        yield line.removeprefix("\ufeff")
