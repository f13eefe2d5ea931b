"""Read image arrays from IDX files (the MNIST format) and NumPy .npz archives."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from nnfs_cli.data.io.formats import check_unpacked_size
from nnfs_cli.data.io.images import IDX_IMAGES_PATTERN
from nnfs_cli.data.io.images.pixels import is_in_pixel_range, to_channels_last
from nnfs_cli.data.limits import check_memory
from nnfs_cli.data.settings import SPLIT_ALIASES, SPLIT_NAMES
from nnfs_cli.utils.errors import InputError, quote_values

LABEL = "label"
_MIN_SIDE = 8  # unless the dtype is uint8, a narrower array is probably a time series


class ImageSet(NamedTuple):
    """The images of one split, with their labels and other per-image arrays."""

    name: str
    pixels: np.ndarray
    columns: dict[str, np.ndarray]


def find_idx_files(path: Path) -> list[Path]:
    """Return the IDX image files at `path`, preferring an uncompressed file to its .gz copy."""
    files = sorted(path.iterdir(), reverse=True) if path.is_dir() else [path]
    matches = ((IDX_IMAGES_PATTERN.fullmatch(file.name), file) for file in files if file.is_file())
    return sorted({match[1]: file for match, file in matches if match}.values())


def read_idx(files: list[Path]) -> dict[str, ImageSet]:
    image_sets = {}
    for file in files:
        split = "train" if len(files) == 1 else _parse_split_name(file.name)[0]
        if split in image_sets:
            raise InputError(
                f"{file.parent}  contains several IDX datasets: "
                f"{quote_values(f.name for f in files)}. "
                "Move each dataset to its own directory."
            )
        pixels = to_channels_last(array := _read_idx_array(file))
        if pixels is None:
            raise InputError(
                f"{file}  contains no images: expected a 3D or 4D array, got shape {array.shape}."
            )
        stem = re.sub(r"(?i)images(.)idx.(.ubyte).*", r"labels\1idx1\2", file.name)
        labels = list(filter(Path.is_file, map(file.with_name, (stem, f"{stem}.gz"))))
        columns = {LABEL: _read_idx_array(labels[0])} if labels else {}
        if labels and columns[LABEL].shape != (len(pixels),):
            raise InputError(
                f"{labels[0]}  has {columns[LABEL].size:,} labels, but {file.name} has "
                f"{len(pixels):,} images. Download both files again."
            )
        image_sets[split] = ImageSet(file.name, pixels, columns)
    return image_sets


def _read_idx_array(path: Path) -> np.ndarray:
    with path.open("rb") as raw:
        is_gzipped = raw.peek(2).startswith(b"\x1f\x8b")
        file = gzip.GzipFile(fileobj=raw) if is_gzipped else raw
        try:
            magic, rank = struct.unpack(">3sB", file.read(4))
            if magic != b"\0\0\x08":
                raise ValueError(
                    f"expected the uint8 IDX magic number 0x000008, got 0x{magic.hex()}"
                )
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            check_memory(f"{path}, unpacked,", size := math.prod(shape), "Use fewer images.")
            if len(content := file.read(size)) < size or file.read(1):
                actual = f"{len(content):,}" if len(content) < size else "more"
                raise ValueError(f"the header declares {size:,} bytes of data, got {actual}")
        except InputError:
            raise
        except (OSError, ValueError, EOFError, struct.error, zlib.error) as error:
            raise InputError(f"{path}  is corrupt: {error}. Download the file again.") from None
    return np.frombuffer(content, np.uint8).reshape(shape)


def read_npz(path: Path, requires_images: bool) -> dict[str, ImageSet]:
    """Group arrays into splits by name, as in x_train and y_test. Return {} for tabular data."""
    check_unpacked_size(path)
    with np.load(path, allow_pickle=False) as archive:
        ranks = [_read_rank(archive, key) for key in archive.files]
        if not requires_images and max(ranks, default=0) < 3:
            return {}
        arrays = {key: archive[key] for key, rank in zip(archive.files, ranks, strict=True) if rank}
    groups: dict[str, dict[str, np.ndarray]] = {}
    for key, array in arrays.items():
        split, name = _parse_split_name(key)
        groups.setdefault(split, {})[name] = array
    image_sets = {}
    for split, split_arrays in groups.items():
        image_set = _build_image_set(path.name, split if len(groups) > 1 else "", split_arrays)
        if image_set is not None:
            image_sets[split] = image_set
    if requires_images:
        if not image_sets:
            shapes = {key: array.shape for key, array in arrays.items()}
            raise InputError(
                f"{path}  contains no images: expected one array of rows x height x width, "
                "optionally x channels, with values from 0 to 255 or from 0 to 1. Got shapes "
                f"{shapes}."
            )
        return image_sets
    is_wide = any(min(images.pixels.shape[1:3]) >= _MIN_SIDE for images in image_sets.values())
    has_uint8 = any(array.dtype == np.uint8 and array.ndim > 2 for array in arrays.values())
    return image_sets if is_wide or has_uint8 else {}


def _read_rank(archive: Any, key: str) -> int:
    """Read an array's rank from its header, without decompressing its data."""
    if f"{key}.npy" not in archive.zip.namelist():
        return 0
    with archive.zip.open(f"{key}.npy") as file:
        is_version_1 = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        return len(read_header(file)[0])


def _build_image_set(file: str, split: str, arrays: dict[str, np.ndarray]) -> ImageSet | None:
    image_arrays = [array for array in arrays.values() if array.ndim > 2]
    pixels = to_channels_last(image_arrays[0]) if len(image_arrays) == 1 else None
    if pixels is None or not is_in_pixel_range(pixels):
        return None
    columns = {}
    for name, array in arrays.items():
        if array.ndim > 2 or len(array) != len(pixels):  # such as an array of class names
            continue
        if array.ndim == 1 or array.shape[1] == 1:
            columns[name] = array.reshape(-1)
        elif np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all():  # one-hot
            columns[name] = array.argmax(axis=1)
        else:
            columns |= {f"{name}_{index}": values for index, values in enumerate(array.T, 1)}
    return ImageSet(f"{file} {split}".strip(), pixels, columns)


def _parse_split_name(name: str) -> tuple[str, str]:
    """Parse a name such as x_test or t10k-images into its split and the remaining words."""
    words = re.split(r"[-_. ]", name)
    for word in words:
        if (index := (SPLIT_ALIASES | {"t10k": 2}).get(word.lower())) is not None:
            return SPLIT_NAMES[index], "_".join(other for other in words if other != word) or name
    return "train", name
