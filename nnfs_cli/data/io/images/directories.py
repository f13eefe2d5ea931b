"""Read image files from one directory per class, optionally under one directory per split."""

import contextlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from nnfs_cli.data.io.images import SUFFIXES, pixels
from nnfs_cli.data.io.images.pixels import ImageShape
from nnfs_cli.data.sampling import subsample_by_stride
from nnfs_cli.data.settings import SPLIT_ALIASES, SPLIT_NAMES
from nnfs_cli.engine import count_available_cores
from nnfs_cli.utils.errors import InputError, format_count, quote_values, warn

UNSUPPORTED_SUFFIXES = (".bmp", ".gif", ".webp", ".tif", ".tiff", ".heic", ".heif", ".avif", ".pgm")
_SAMPLE_FILES = 500
_MIN_BYTES_FOR_THREADS = 8000  # decoding smaller files is limited by the GIL
_MAX_REPORTED_ERRORS = 20


def find_image_files(directory: Path) -> list[str]:
    """Return the sorted POSIX paths of all images under `directory`, relative to it."""
    names = list(_walk_files(str(directory), "", (os.path.realpath(directory),)))
    if unsupported := [name for name in names if name.lower().endswith(UNSUPPORTED_SUFFIXES)]:
        summary = f"{format_count(len(unsupported), 'image')}, as only PNG and JPEG are read"
        message = f"{directory}: skipped {summary}: {quote_values(unsupported, 3)}."
        warn("files_skipped", message, redacted=f"Skipped {summary}.")
    return [name for name in names if name.lower().endswith(SUFFIXES)]


def _walk_files(directory: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    with os.scandir(directory) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    if prefix and any(entry.name == "run.json" for entry in entries):  # skip run directories
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir"):
            continue
        if not entry.is_dir():
            yield prefix + entry.name
        elif (real_path := os.path.realpath(entry)) not in ancestors:  # avoid symlink cycles
            yield from _walk_files(entry.path, f"{prefix}{entry.name}/", (*ancestors, real_path))


def group_by_split(directory: Path, names: list[str]) -> dict[str, dict[str, str]]:
    """Map each split to {file name: class}. Without split directories, all files are `train`."""
    paths = [name.split("/") for name in names]
    splits = {root: SPLIT_ALIASES.get(root.lower()) for root in {path[0] for path in paths}}
    train_subdirectories = {path[1] for path in paths if splits[path[0]] == 0 and path[2:]}
    # A directory named `train` may be a class.
    depth = int(len(train_subdirectories) > 1 or None not in splits.values())
    files_by_split: dict[str, dict[str, str]] = {split: {} for split in SPLIT_NAMES}
    skipped_files = []
    for name, path in zip(names, paths, strict=True):
        split = splits[path[0]] if depth else 0
        if split is None or len(path) < depth + 2:
            skipped_files.append(name)
        else:
            files_by_split[SPLIT_NAMES[split]][name] = path[depth]
    if not (nonempty_splits := [split for split, files in files_by_split.items() if files]):
        raise InputError(
            f"{directory}  has images, but no class directories. Arrange the files as "
            f"{directory / 'cat' / '1.png'}, or as {directory / 'train' / 'cat' / '1.png'}."
        )
    if skipped_files:
        summary = f"{format_count(len(skipped_files), 'image')} outside the class directories"
        scope = " under train, validation or test" * depth
        message = f"{directory}: skipped {summary}{scope}: {quote_values(skipped_files, 3)}."
        warn("files_skipped", message, redacted=f"Skipped {summary}.")
    first, *others = nonempty_splits
    return {"train": files_by_split[first]} | {split: files_by_split[split] for split in others}


def sample_shapes(paths: list[str]) -> list[ImageShape]:
    """Return the shapes of a sample of `paths`. Skip corrupt files, which `read_images` reports."""
    shapes = []
    with pixels.ignore_metadata_warnings():
        for path in subsample_by_stride(paths, _SAMPLE_FILES):
            with contextlib.suppress(InputError):
                shapes.append(pixels.read_shape(path))
    return shapes or [ImageShape(1, 1, 1)]


def read_images(paths: list[str], shape: ImageShape) -> np.ndarray:
    """Decode `paths` into one uint8 array. Report unreadable files together in one InputError."""
    images, errors = shape.allocate_images(len(paths)), list[str]()
    buffer, size = images.reshape(-1).data, shape.height * shape.width * shape.channels

    def read_row(row: int) -> None:
        try:
            if len(errors) < _MAX_REPORTED_ERRORS:
                buffer[row * size : (row + 1) * size] = pixels.read_image(paths[row], shape)
        except InputError as error:
            errors.append(str(error))

    sample = filter(os.path.exists, subsample_by_stride(paths, 20))
    uses_threads = np.mean([0, *map(os.path.getsize, sample)]) > _MIN_BYTES_FOR_THREADS
    pool = ThreadPoolExecutor(min(count_available_cores(), 4))
    try:
        with pixels.ignore_metadata_warnings():
            list((pool.map if uses_threads else map)(read_row, range(len(paths))))
    finally:
        pool.shutdown(cancel_futures=True)
    if errors:
        raise InputError("\n".join(sorted(errors)))
    return images
